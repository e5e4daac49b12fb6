"""Small real models behind `transformers serve`, which must be on the PATH."""

import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from matplotlib.cbook import get_sample_data
from openai import OpenAI
from pandas.testing import assert_frame_equal

from fair_mapie.substantive import LLMDecisionMaker, Question, count_requests
from tests.substantive.pets import N_REQUESTS, run, study

pytestmark = pytest.mark.real_server
OPTIONS = {"temperature": 0, "max_tokens": 24}


@pytest.fixture(scope="module")
def client():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["transformers", "serve", "--host", "127.0.0.1", "--port", str(port)]
    with ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(command))
        stack.callback(stop, process)
        wait_until_listening(process, port)
        url = f"http://127.0.0.1:{port}/v1"
        yield stack.enter_context(OpenAI(base_url=url, api_key="unused"))


def wait_until_listening(process, port):
    deadline = time.monotonic() + 300
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)
    pytest.fail("`transformers serve` didn't start.")


def stop(process):
    process.terminate()
    try:
        process.wait(timeout=60)
    finally:
        process.kill()


@pytest.mark.filterwarnings("ignore:.*give no label")
def test_a_study_runs_through_a_language_model(client, tmp_path):
    maker = LLMDecisionMaker(
        client,
        "HuggingFaceTB/SmolLM2-360M-Instruct",
        task="Which animal is this?",
        request_options=OPTIONS,
    )
    items = ["It purrs.", "It barks.", "It swims.", "It meows.", "A puppy.", "A fish."]
    settings = {"items": items, "cache": tmp_path / "replies.sqlite"}
    assert count_requests(**study(maker, **settings)) == N_REQUESTS
    # So small a model answers in sentences, whatever it is told.
    settings["parser"] = lambda reply: reply.rpartition(" ")[2]
    trials = run(maker, **settings, max_concurrency=2)
    assert trials["reply"].str.len().min() > 0
    assert trials["correct"].any()
    assert count_requests(**study(maker, items=items, cache=settings["cache"])) == 0
    assert_frame_equal(run(maker, **settings), trials)


def test_a_vision_model_sees_the_image(client):
    maker = LLMDecisionMaker(
        client,
        "HuggingFaceTB/SmolVLM-256M-Instruct",
        task="What is the main subject of this photo?",
        request_options=OPTIONS,
    )
    portrait = Path(get_sample_data("grace_hopper.jpg", asfileobj=False))
    question = Question(portrait, ("building", "car", "dog", "flower", "person"))
    assert "person" in maker.answer(maker.prepare(question)).lower()
