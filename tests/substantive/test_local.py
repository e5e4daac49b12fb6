"""Small real models, against the slow definition of a label's probability."""

import os
import pickle
import re
from dataclasses import replace

import numpy as np
import pytest

from fair_mapie.substantive import LocalModelDecisionMaker, Question, count_requests
from fair_mapie.substantive._decision_makers import local, tokens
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

    log_probability = local._ReplyScorer.log_probability
    monkeypatch.setattr(local._ReplyScorer, "log_probability", spy)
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
    monkeypatch.delattr(local, "_load_model")
    with pytest.raises(ValueError, match=f"reads at most {limit}") as caught:
        run(LocalModelDecisionMaker(name), items=[*"abcde", "cat " * limit])
    assert "item 5" in caught.value.__notes__[0]


@pytest.mark.parametrize(("name", "token"), [(T5, "</s>"), (CHAT, "<|im_end|>")])
def test_users_text_is_never_a_control_token(name, token):
    files = tokens.ModelFiles(name, ())
    plain, marked = (tokens.encode(files, f"a {text} b", "xy") for text in ("", token))
    (end,) = plain.endings
    assert marked.prompt.count(end) == plain.prompt.count(end)


@pytest.mark.parametrize(
    ("question", "message"),
    [
        (Question("x", ("猫", "dog")), "can't spell.*'猫'"),
        (Question("这是一只猫", ("cat", "dog")), "can't spell '这是一只猫' in the"),
        (Question({"pet": "A 猫."}, ("cat", "dog")), "can't spell '猫' in the prompt"),
        (Question("x", ("a b", "a\nb")), "can't tell apart"),
        (Question(b"GIF89a", ("cat", "dog")), "text only"),
    ],
)
def test_what_the_model_cant_read_is_refused(question, message):
    with pytest.raises(ValueError, match=message):
        LocalModelDecisionMaker(T5).prepare(question)


def test_a_symbol_that_the_model_cant_read_gives_a_warning():
    with pytest.warns(UserWarning, match="can't spell '<'"):
        LocalModelDecisionMaker(T5).prepare(Question("Aged <3.", ("cat", "dog")))


@pytest.mark.parametrize("name", [GPT2, CHAT])
def test_a_tokenizer_of_bytes_reads_any_script(name):
    request = LocalModelDecisionMaker(name).prepare(Question("猫 <3", ("cat", "dog")))
    assert "猫 <3" in request["prompt"]


def save_tokenizer(folder, chat_template=None):
    """Save a tokenizer with one token for each byte."""
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers import GPT2Tokenizer

    symbols = ["<|endoftext|>", *sorted(ByteLevel.alphabet())]
    vocab = {symbol: position for position, symbol in enumerate(symbols)}
    tokenizer = GPT2Tokenizer(vocab=vocab, merges=[])
    tokenizer.chat_template = chat_template
    tokenizer.save_pretrained(folder)
    return tokenizer


def save_chat_model(folder, opening, finished):
    """Save all but the weights. The template starts and shows a reply as given."""
    from transformers import GPT2Config

    GPT2Config().save_pretrained(folder)
    template = (
        "User: {{ messages[0].content }} Bot:{% if add_generation_prompt %}"
        + opening
        + "{% else %}"
        + finished.replace("ANSWER", "{{ messages[1].content }}")
        + "{% endif %}"
    )
    return save_tokenizer(folder, template)


@pytest.mark.parametrize(
    ("opening", "finished", "expected"),
    [
        ("<think>\n", "ANSWER.", ""),
        ("<think>\n", "<think></think>ANSWER.", "<think></think>"),
        ("[THINK]", "[THINK][/THINK]ANSWER.", "[THINK][/THINK]"),
        ("", "<|channel|>final<|message|>ANSWER.", "<|channel|>final<|message|>"),
        ("<think></think>\n", "ANSWER.", "<think></think>\n"),
        ("", " ANSWER.", ""),
        (">", "", ">"),
    ],
)
def test_labels_are_scored_where_the_template_puts_the_answer(
    tmp_path, opening, finished, expected
):
    tokenizer = save_chat_model(tmp_path, opening, finished)
    encoded = tokens.encode(tokens.find_files(tmp_path), "Say <think>", "xy")
    assert tokenizer.decode(encoded.prompt) == f"User: Say <think> Bot:{expected}"


@pytest.mark.parametrize("finished", ["<think>\nANSWER", ""])
def test_a_template_that_never_closes_its_reasoning_is_refused(tmp_path, finished):
    save_chat_model(tmp_path, "<think>\n", finished)
    with pytest.raises(ValueError, match="opens a reasoning block"):
        LocalModelDecisionMaker(tmp_path).prepare(Question("x", ("cat", "dog")))


ATTENTION = {"num_attention_heads": 2, "num_key_value_heads": 2, "intermediate_size": 8}
TINY_MODELS = {
    "mamba": {},
    "falcon_mamba": {},
    "jamba": {**ATTENTION, "attn_layer_period": 2, "attn_layer_offset": 1},
    "rwkv": {},
    "recurrent_gemma": ATTENTION,
    "openai-gpt": {"num_attention_heads": 2},
    "llama": ATTENTION,
    "mistral": {**ATTENTION, "sliding_window": 4},
}


@pytest.mark.parametrize("kind", TINY_MODELS)
def test_any_architecture_gives_the_scores_of_a_plain_forward_pass(tmp_path, kind):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"vocab_size": 257, "hidden_size": 16, "num_hidden_layers": 3}
    config = AutoConfig.for_model(kind, **sizes, **TINY_MODELS[kind], eos_token_id=0)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config)
    # A new model's weights are so small that it would hardly heed the prompt.
    for weights in model.parameters():
        torch.nn.init.normal_(weights, std=0.5)
    model.save_pretrained(tmp_path)
    save_tokenizer(tmp_path)

    maker = LocalModelDecisionMaker(tmp_path, control_template="{item}:")
    request = maker.prepare(Question("A city", LABELS))
    encoded = tokens.encode(request["model"], request["prompt"], LABELS)
    plain = AutoModelForCausalLM.from_pretrained(tmp_path)

    def score(reply):
        ids = torch.tensor([encoded.prompt + reply])
        scores = plain(input_ids=ids, use_cache=False).logits[0].log_softmax(-1)
        return float(scores[len(encoded.prompt) - 1 :][range(len(reply)), reply].sum())

    with torch.inference_mode():
        expected = [
            np.logaddexp.reduce([score([*label, end]) for end in encoded.endings])
            for label in encoded.labels
        ]
        loaded = local._load_model(request["model"], "float32", "cpu")
        scorer = local._ReplyScorer(loaded, encoded)
        scores = [scorer.log_probability(label) for label in encoded.labels]
    assert scores == pytest.approx(expected, abs=1e-3)
    assert maker.answer(request) == LABELS[np.argmax(expected)]


@pytest.mark.parametrize("name", [T5, GPT2, CHAT])
def test_a_model_of_attention_alone_reads_the_prompt_once(name):
    import torch

    files = tokens.find_files(name)
    model = local._load_model(files, "float32", "cpu")
    with torch.inference_mode():
        scorer = local._ReplyScorer(model, tokens.encode(files, "a b", "xy"))
    assert scorer._prefix_cache is not None


def save_bart(folder, **first_tokens):
    """Save a tiny sequence-to-sequence model with random weights."""
    import torch
    from transformers import BartConfig, BartForConditionalGeneration

    sizes = {"vocab_size": 257, "d_model": 16, "encoder_layers": 1, "decoder_layers": 1}
    config = BartConfig(**sizes, **first_tokens, init_std=1.0, forced_eos_token_id=None)
    torch.manual_seed(0)
    BartForConditionalGeneration(config).save_pretrained(folder)
    save_tokenizer(folder)


@pytest.mark.parametrize(("start", "bos"), [(None, 7), (None, 0), (0, 7), (5, None)])
def test_a_decoder_starts_from_the_token_that_generate_takes(tmp_path, start, bos):
    import torch

    save_bart(tmp_path, decoder_start_token_id=start, bos_token_id=bos)
    maker = LocalModelDecisionMaker(tmp_path)
    request = maker.prepare(Question("A city", LABELS))
    assert maker.answer(request) in LABELS

    encoded = tokens.encode(request["model"], request["prompt"], LABELS)
    model = local._load_model(request["model"], "float32", "cpu")
    with torch.inference_mode():
        scorer = local._ReplyScorer(model, encoded)
        generated = model.generate(
            torch.tensor([encoded.prompt]),
            max_new_tokens=1,
            output_logits=True,
            return_dict_in_generate=True,
        )
    assert generated.sequences[0, 0] == (bos if start is None else start)
    expected = generated.logits[0][0].log_softmax(-1).numpy()
    np.testing.assert_allclose(scorer.first_token_scores, expected, atol=1e-4)


def test_a_decoder_without_any_first_token_is_refused(tmp_path):
    save_bart(tmp_path, decoder_start_token_id=None, bos_token_id=None)
    with pytest.raises(ValueError, match="Set decoder_start_token_id"):
        run(LocalModelDecisionMaker(tmp_path))


def test_an_encoder_is_refused(tmp_path):
    from transformers import BertConfig

    BertConfig().save_pretrained(tmp_path)
    save_tokenizer(tmp_path)
    with pytest.raises(ValueError, match="is an encoder"):
        LocalModelDecisionMaker(tmp_path).prepare(Question("x", ("cat", "dog")))


def test_new_weights_behind_a_name_are_asked_anew(monkeypatch):
    maker, question = LocalModelDecisionMaker(T5), Question("x", ("cat", "dog"))
    before = maker.prepare(question)
    assert re.fullmatch("[0-9a-f]{40}", *before["model"].version)
    monkeypatch.setattr(tokens, "_find_commit", lambda name: "later")
    assert maker.prepare(question) != before
