"""Small real models, against the slow definition of a label's probability."""

import os
import pickle
import re
from dataclasses import replace

import numpy as np
import pytest

from fair_mapie.substantive import LocalModelDecisionMaker, Question, count_requests
from fair_mapie.substantive._decision_makers import label_scoring, model_files, tokens
from tests.substantive.pets import N_REQUESTS, run, study

pytestmark = pytest.mark.local_model
T5, GPT2 = "google/flan-t5-small", "distilbert/distilgpt2"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
# They share first tokens, and some are the start of others.
LABELS = ("New", "New York", "New Zealand", "Paris", "1", "10")
ITEMS = [
    "Wellington is its capital.",
    "The Big Apple.",
    "The Louvre is there.",
    "5 + 5",
]


def slow_scores(name, prompt):
    """Run the whole prompt and reply through the model, once for each label."""
    import torch
    from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    kind = AutoModelForSeq2SeqLM if name == T5 else AutoModelForCausalLM
    model = kind.from_pretrained(name, dtype="float32")
    if name == CHAT:
        message = [{"role": "user", "content": prompt}]
        prompt = tokenizer.apply_chat_template(
            message, add_generation_prompt=True, tokenize=False
        )
    start = tokenizer(prompt, return_tensors="pt").input_ids

    def score(reply):
        if name == T5:
            ids, target = start, tokenizer(reply, return_tensors="pt").input_ids
        else:
            ids = tokenizer(prompt + reply, return_tensors="pt").input_ids
            target = ids.clone()
            target[:, : start.shape[1]] = -100
        with torch.inference_mode():
            return -float(
                model(input_ids=ids, labels=target).loss * (target >= 0).sum()
            )

    forms = {
        T5: ["{}"],
        CHAT: ["{}<|im_end|>"],
        GPT2: [" {}\n", " {}.", " {}<|endoftext|>"],
    }
    return [
        np.logaddexp.reduce([score(f.format(v)) for f in forms[name]]) for v in LABELS
    ]


@pytest.mark.parametrize("name", [T5, GPT2, CHAT])
def test_the_answer_is_the_most_probable_whole_label(name, monkeypatch):
    def spy(self, label):
        scored.append(log_probability(self, label))
        return scored[-1]

    log_probability = label_scoring._ReplyScorer.log_probability
    monkeypatch.setattr(label_scoring._ReplyScorer, "log_probability", spy)
    maker = LocalModelDecisionMaker(name, task="What is it?")
    for item in ITEMS:
        request, scored = maker.prepare(Question(item, LABELS, LABELS[1:], 0.9)), []
        expected = slow_scores(name, request["prompt"])
        assert maker.answer(request) == LABELS[np.argmax(expected)]
        assert np.abs(np.subtract.outer(scored, expected)).min(axis=1).max() < 1e-3


def test_a_study_runs_from_a_folder_and_new_weights_are_asked_anew(tmp_path):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    folder = tmp_path / "model"
    for kind in AutoModelForSeq2SeqLM, AutoTokenizer:
        kind.from_pretrained(T5).save_pretrained(folder)
    maker = LocalModelDecisionMaker(folder, task="Which animal is this?")
    items = [
        "A kitten.",
        "A puppy.",
        "A long fish.",
        "It meows.",
        "It barks.",
        "A moray.",
    ]
    settings = {"items": items, "cache": tmp_path / "replies"}
    trials = run(maker, **settings, max_concurrency=2)
    assert not trials["invalid"].any()
    assert trials["reply"].equals(run(replace(maker, model=T5), items=items)["reply"])
    assert count_requests(**study(pickle.loads(pickle.dumps(maker)), **settings)) == 0
    os.utime(folder / "model.safetensors", ns=(0, 0))
    assert count_requests(**study(maker, **settings)) == N_REQUESTS


@pytest.mark.parametrize(("name", "limit"), [(T5, 512), (GPT2, 1024)])
def test_a_prompt_that_is_too_long_stops_the_study_first(name, limit, monkeypatch):
    monkeypatch.delattr(label_scoring, "load_model")
    with pytest.raises(ValueError, match=f"reads at most {limit}") as caught:
        run(LocalModelDecisionMaker(name), items=[*"abcde", "cat " * limit])
    assert "item 5" in caught.value.__notes__[0]


@pytest.mark.parametrize(("name", "token"), [(T5, "</s>"), (CHAT, "<|im_end|>")])
def test_users_text_is_never_a_control_token(name, token):
    files = model_files.ModelFiles(name, ())
    plain, marked = (tokens.encode(files, f"a {text} b", "xy") for text in ("", token))
    (end,) = plain.endings
    assert marked.prompt.count(end) == plain.prompt.count(end)


@pytest.mark.parametrize(
    ("question", "message"),
    [
        (Question("x", ("猫", "dog")), "can't spell.*'猫'"),
        (Question("x", ("a b", "a\nb")), "can't tell apart"),
        (Question(b"GIF89a", ("cat", "dog")), "text only"),
    ],
)
def test_what_the_model_cant_read_is_refused(question, message):
    with pytest.raises(ValueError, match=message):
        LocalModelDecisionMaker(T5).prepare(question)


def test_new_weights_behind_a_name_are_asked_anew(monkeypatch):
    maker, question = LocalModelDecisionMaker(T5), Question("x", ("cat", "dog"))
    before = maker.prepare(question)
    assert re.fullmatch("[0-9a-f]{40}", *before["model"].version)
    monkeypatch.setattr(model_files, "_find_commit", lambda name: "later")
    assert maker.prepare(question) != before
