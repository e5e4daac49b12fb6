"""What servers send back, and what a study makes of it."""

import json
from pathlib import Path

import openai
import pytest

from fair_mapie.substantive import LLMDecisionMaker, count_requests
from fair_mapie.substantive._decision_makers import llm
from tests.substantive.pets import LABELS, ONE_ITEM, run, study
from tests.substantive.server import completion, prompt_of

FILTERS = [
    (400, {"code": "content_filter", "message": "Café"}),
    (403, {"code": 403, "metadata": {"reasons": ["x"], "flagged_input": "Café"}}),
    (200, {"code": 403, "metadata": {"reasons": ["x"], "flagged_input": "Café"}}),
]


@pytest.fixture
def settings(tmp_path):
    return {**ONE_ITEM, "cache": tmp_path / "replies.sqlite"}


@pytest.mark.parametrize(
    "response",
    [
        completion("<think>A cat?</think>eel"),
        completion("eel", finish_reason="eos"),
        completion("eel", finish_reason="STOP"),
        completion(
            [
                {"type": "thinking", "thinking": [{"type": "text", "text": "A cat?"}]},
                {"type": "text", "text": "Answer: "},
                {"type": "text", "text": "eel"},
            ]
        ),
        completion(None, reasoning_content="eel"),
        completion("eel", reasoning_content="cat"),
    ],
)
def test_the_answer_is_read_wherever_the_server_puts_it(server, client, response):
    server.fault = lambda n: response
    assert run(LLMDecisionMaker(client, "m"), **ONE_ITEM)["correct"].all()


@pytest.mark.parametrize(
    ("response", "kept"),
    [
        *[
            (completion("eel", finish_reason=reason), "eel [cut off]")
            for reason in ["length", "model_length", "repetition"]
        ],
        (completion("eel", finish_reason="content_filter"), "eel [refused]"),
        (completion("eel", finish_reason="SAFETY"), "eel [refused]"),
        (completion(None, finish_reason="content_filter"), " [refused]"),
        (completion(None, refusal="I won't."), "I won't. [refused]"),
        (completion([{"type": "refusal", "refusal": "eel"}]), "eel [refused]"),
        (completion("Half \ud83d"), r"Half \ud83d"),
        *[
            ((status, {"error": error}), "The server filtered the prompt. [refused]")
            for status, error in FILTERS
        ],
    ],
)
def test_a_reply_that_is_no_answer_is_invalid_and_is_kept(
    server, client, settings, response, kept
):
    server.fault = lambda n: response if n == 0 else None
    for _ in range(2):
        with pytest.warns(UserWarning, match="1 in 'control', 0 in 'marginal'"):
            trials = run(LLMDecisionMaker(client, "m"), **settings)
        assert trials.loc[0, ["reply", "invalid", "correct"]].tolist() == [kept, 1, 0]
    assert len(server.received) == 2


@pytest.mark.parametrize(
    "response",
    [
        (400, {"error": {"code": "invalid_prompt", "message": "See our usage policy"}}),
        (400, {"error": {"code": 400, "message": "Invalid prompt: usage policy"}}),
        (200, {"error": {"code": "invalid_prompt", "message": "For safety reasons"}}),
        (400, {"error": {"code": "400", "message": "ContentPolicyViolationError: x"}}),
        completion("eel", finish_reason="never_seen_before"),
        completion("Half \ud83d", finish_reason="never_seen_before"),
    ],
)
def test_what_may_pass_is_invalid_for_now_and_is_asked_again(
    server, client, settings, response
):
    server.fault = lambda n: response if n == 0 else completion("eel")
    maker = LLMDecisionMaker(client, "m")
    with pytest.warns(UserWarning, match="1 in 'control', 0 in 'marginal'"):
        trials = run(maker, **settings, parser=lambda reply: "eel")
    assert trials.loc[0, "reply"].endswith(" [not kept]")
    assert count_requests(**study(maker, **settings)) == 1
    assert run(maker, **settings)["correct"].all()
    assert len(server.received) == 3


@pytest.mark.parametrize("status", [400, 403])
@pytest.mark.parametrize(
    "body",
    [{"error": {"code": "invalid_prompt", "message": "No such model."}}, b"Forbidden"],
)
def test_other_errors_of_a_filters_status_stop_the_study(
    server, client, settings, status, body
):
    server.fault = lambda n: (status, body)
    maker = LLMDecisionMaker(client, "m")
    with pytest.raises(openai.APIStatusError):
        run(maker, **settings)
    assert count_requests(**study(maker, **settings)) == 2


@pytest.mark.parametrize(
    "fault",
    [
        {"error": {"message": "Overloaded."}},
        {**completion("cat"), "error": {"message": "The upstream server hung up."}},
        completion("cat", finish_reason="aborted"),
        completion("cat", finish_reason="insufficient_system_resource"),
        completion("cat", finish_reason=None),
        *[completion(empty) for empty in [None, "", " \n", []]],
        *[b"", b"\n \n", b'{"choices": [', b"null"],
    ],
)
def test_a_fault_inside_a_200_response_is_retried_and_never_kept(
    server, settings, monkeypatch, fault
):
    monkeypatch.setattr(llm, "_FIRST_PAUSE", 0)
    server.fault = lambda n: fault if n < 5 else completion("eel")
    with server.client(max_retries=2) as client:
        maker = LLMDecisionMaker(client, "m")
        with pytest.raises(RuntimeError, match="no finished reply"):
            run(maker, **settings)
        assert len(server.received) == 3
        assert run(maker, **settings)["correct"].all()


def test_a_parser_rereads_the_cache_without_a_request(server, client, settings):
    server.fault = lambda n: completion("It must be an eel")
    maker = LLMDecisionMaker(client, "m")
    with pytest.warns(UserWarning, match="pass `parser`"):
        assert run(maker, **settings)["invalid"].all()
    trials = run(maker, **settings, parser=lambda reply: reply.split()[-1])
    assert trials["correct"].all()
    assert len(server.received) == 2


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_constrained_study_has_one_schema_that_allows_any_label(
    server, client, shuffle
):
    server.fault = lambda n: completion(json.dumps({"label": "eel"}))
    trials = run(LLMDecisionMaker(client, "m", constrain=True, shuffle=shuffle))
    assert (trials["answer"] == "eel").all()
    (sent,) = {json.dumps(body["response_format"]) for body in server.received}
    schema = json.loads(sent)["json_schema"]["schema"]
    assert schema["properties"]["label"]["enum"] == LABELS
    in_order = ["are:\ncat\ndog\neel" in prompt_of(body) for body in server.received]
    assert all(in_order) != shuffle


def test_the_manual_says_how_to_keep_a_server_from_cutting_prompts():
    page = Path(__file__).parents[2] / "doc" / "substantive_fairness.md"
    assert "OLLAMA_CONTEXT_LENGTH=" in page.read_text(encoding="utf-8")
