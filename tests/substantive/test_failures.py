"""Whatever goes wrong, no answer is lost and no finished request is sent again."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import openai
import pytest
from pandas.testing import assert_frame_equal

from fair_mapie.substantive import LLMDecisionMaker, count_requests
from tests.substantive.pets import N_REQUESTS, FirstOption, run, study
from tests.substantive.server import HANG, completion


@pytest.fixture
def maker(client):
    return LLMDecisionMaker(client, "model")


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "replies.sqlite"


def assert_resumes(server, maker, cache):
    left = N_REQUESTS - len(server.answered)
    assert count_requests(**study(maker, cache=cache)) == left
    server.fault = lambda n: None
    resumed = run(maker, cache=cache)
    assert len(server.answered) == len(set(server.answered)) == N_REQUESTS
    assert_frame_equal(resumed, run(maker))


@pytest.mark.parametrize("max_concurrency", [1, 3])
@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (429, openai.RateLimitError),
        (500, openai.InternalServerError),
        (b"", RuntimeError),
        (completion(""), RuntimeError),
        ({"choices": []}, RuntimeError),
        ({"error": {"message": "Overloaded."}}, RuntimeError),
        (completion(None, finish_reason=None), RuntimeError),
        (completion("cat", finish_reason="error"), RuntimeError),
    ],
)
def test_a_failed_request_is_an_error_and_the_study_resumes(
    server, maker, cache, fault, error, max_concurrency
):
    server.fault = lambda n: fault if n >= 7 else None
    with pytest.raises(error) as caught:
        run(maker, cache=cache, max_concurrency=max_concurrency)
    assert "The study stopped at item" in caught.value.__notes__[0]
    assert len(server.received) <= 7 + max_concurrency
    assert_resumes(server, maker, cache)


BLOCKED = "Your resource is blocked for behavior that may violate our content policy."


@pytest.mark.parametrize(
    ("status", "code", "error"),
    [
        (403, "Forbidden", openai.PermissionDeniedError),
        (403, "content_policy_violation", openai.PermissionDeniedError),
        (200, 403, RuntimeError),
    ],
)
def test_a_blocked_account_stops_the_study_which_resumes_later(
    server, maker, cache, status, code, error
):
    block = status, {"error": {"code": code, "message": BLOCKED}}
    server.fault = lambda n: block if n >= 7 else None
    with pytest.raises(error, match="content policy"):
        run(maker, cache=cache)
    assert len(server.received) == 8
    assert_resumes(server, maker, cache)


def test_replies_under_way_when_another_request_fails_are_kept(server, maker, cache):
    server.fault = lambda n: 500 if n == 4 else None
    with pytest.raises(openai.InternalServerError):
        run(maker, cache=cache, max_concurrency=4)
    assert_resumes(server, maker, cache)


def test_the_clients_retries_carry_a_study_through(server, maker, cache):
    server.fault = lambda n: [429, 500, None][n % 3]
    with server.client(max_retries=2) as patient:
        run(LLMDecisionMaker(patient, "model"), cache=cache)
    assert len(server.received) == 3 * N_REQUESTS
    assert_resumes(server, maker, cache)


def test_a_time_out_is_an_error_and_the_study_resumes(server, maker, cache):
    # One arm goes first, so that no healthy request has to beat the short time-out.
    run(maker, cache=cache, sets={"marginal": study(None)["sets"]["marginal"]})
    server.fault = lambda n: HANG
    with server.client(timeout=0.2) as hasty, pytest.raises(openai.APITimeoutError):
        run(LLMDecisionMaker(hasty, "model"), cache=cache)
    assert server.hanging.acquire(timeout=60)
    assert_resumes(server, maker, cache)


def test_a_killed_study_resumes(server, maker, cache):
    server.fault = lambda n: HANG if n >= 8 else None
    command = [sys.executable, "-m", "tests.substantive.pets", server.url, cache]
    with ExitStack() as stack:
        root = Path(__file__).parents[2]
        process = stack.enter_context(subprocess.Popen(command, cwd=root))
        stack.callback(process.kill)
        assert all(server.hanging.acquire(timeout=120) for _ in range(3))
    assert len(server.answered) == 8
    assert_resumes(server, maker, cache)


@pytest.mark.parametrize("max_concurrency", [1, 3])
def test_an_interrupted_study_resumes(cache, max_concurrency):
    class Interrupted(FirstOption):
        def answer(self, request):
            if interrupt and request[0] == "Pet number 3":
                raise KeyboardInterrupt
            return super().answer(request)

    maker, interrupt = Interrupted(), True
    with pytest.raises(KeyboardInterrupt):
        run(maker, cache=cache, max_concurrency=max_concurrency)
    interrupt = False
    run(maker, cache=cache)
    assert len(maker.asked) == N_REQUESTS
