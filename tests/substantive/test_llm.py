import base64
import io
import wave
from collections import Counter
from pathlib import Path

import numpy as np
import openai
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from openai.types.chat import ChatCompletionContentPartParam
from PIL import ExifTags, Image
from pydantic import TypeAdapter

from fair_mapie.substantive import LLMDecisionMaker, Question
from tests.substantive.pets import LABELS, run
from tests.substantive.server import prompt_of


def prompt(client, question, **settings):
    return prompt_of(LLMDecisionMaker(client, "model", **settings).prepare(question))


def encode_image(kind):
    buffer = io.BytesIO()
    Image.new("RGB", (4, 4), "red").save(buffer, format=kind)
    return buffer.getvalue()


def encode_wav():
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(range(200)))
    return buffer.getvalue()


def test_prompts_hold_the_task_the_labels_and_only_when_treated_the_set(client):
    settings = {"task": "Which pet?", "shuffle": False}
    unaided = prompt(client, Question("It purrs.", tuple(LABELS)), **settings)
    question = Question("It purrs.", tuple(LABELS), ("cat", "eel"), 0.9)
    aided = prompt(client, question, **settings)
    for text in unaided, aided:
        assert text.startswith("Which pet?\n\nIt purrs.\n")
        assert ":\ncat\ndog\neel\n" in text
    assert "shortlist" not in unaided
    assert "90% of the time" in aided
    assert "shortlist is:\ncat\neel\n" in aided
    assert "is:\n(empty)\n" in prompt(client, Question("x", tuple(LABELS), (), 0.9))


@pytest.mark.parametrize(
    ("coverage", "text"),
    [(0.29, "29%"), (np.float32(0.9), "90%"), (0.8967, "89.6%"), (0.9999, "99.9%")],
)
def test_coverage_is_never_overstated(client, coverage, text):
    question = Question("x", tuple(LABELS), ("cat",), float(coverage))
    assert f" {text} " in prompt(client, question)


def test_requests_are_the_same_whatever_the_true_labels_and_groups(server, client):
    maker = LLMDecisionMaker(client, "model")
    run(maker)
    first, server.received = server.received, []
    run(maker, y_true=LABELS[::-1] * 2, sensitive_features=list("uuuvvv"))
    assert server.received == first


def test_every_order_of_the_options_is_as_likely_and_shared_by_the_arms(client):
    templates = {
        "control_template": "{labels}|{item}",
        "set_template": "{labels}|{item}|{prediction_set}",
    }
    orders, n = Counter(), 600
    for item, repeat in np.ndindex(n // 2, 2):
        common = {"item": str(item), "labels": tuple(LABELS), "repeat": repeat}
        order = prompt(client, Question(**common), **templates).split("|")[0]
        question = Question(**common, prediction_set=("cat", "eel"), coverage=0.9)
        listed, _, shown = prompt(client, question, **templates).split("|")
        assert listed == order
        assert shown.split() == [label for label in order.split() if label != "dog"]
        orders[order] += 1
    four_errors = 4 * np.sqrt(n * (1 / 6) * (5 / 6))
    assert list(orders.values()) == pytest.approx([n / 6] * 6, abs=four_errors)


def test_users_text_stays_text(client):
    text = "{labels} {0} $item <script> \"' \\1 %s"
    question = Question({text: text}, (text, "b"), (text,), 0.9)
    assert prompt(client, question, task=text).count(text) == 5


ROWS = {"age": [37, None] * 3, "rate": [0.1, 2.5] * 3, "job": ["x", None] * 3}


@pytest.mark.parametrize(
    "table",
    [
        ROWS,
        pd.DataFrame(ROWS),
        pd.DataFrame(ROWS).convert_dtypes(),
        pd.DataFrame(ROWS).astype({"rate": "float32", "job": "category"}),
        pd.DataFrame(ROWS).to_dict("records"),
        pl.DataFrame(ROWS, schema_overrides={"rate": pl.Float32}),
        pa.table(ROWS),
        pa.record_batch(ROWS),
        {name: pa.array(values) for name, values in ROWS.items()},
    ],
)
def test_rows_read_the_same_from_any_table(server, client, table):
    run(LLMDecisionMaker(client, "model"), items=table)
    assert {prompt_of(body).split("\n\n")[1] for body in server.received} == {
        "age: 37\nrate: 0.1\njob: x",
        "age: (missing)\nrate: 2.5\njob: (missing)",
    }


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        *[(encode_image(kind), kind) for kind in ["png", "jpeg", "gif", "webp"]],
        (encode_wav(), "wav"),
        (b"ID3\x04" + bytes(20), "mp3"),
        (b"\xff\xfb\x90\x00" + bytes(20), "mp3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_media_arrive_in_openais_types_without_their_names(
    server, client, tmp_path, content, kind
):
    path = tmp_path / "telltale.bin"
    path.write_bytes(content)
    maker = LLMDecisionMaker(client, "model")
    for item in path, content, {"note": "Listen.", "file": path}:
        assert maker.answer(maker.prepare(Question(item, tuple(LABELS)))) in LABELS
    assert "telltale" not in str(server.received)
    data = base64.b64encode(content).decode()
    schema = TypeAdapter(list[ChatCompletionContentPartParam])
    for body in server.received:
        parts = body["messages"][0]["content"]
        # Validation drops unknown keys, so equality also shows that there are none.
        assert schema.validate_python(parts, strict=True) == parts
        if kind in ("wav", "mp3"):
            assert parts[0]["input_audio"] == {"data": data, "format": kind}
        else:
            assert parts[0]["image_url"] == {"url": f"data:image/{kind};base64,{data}"}


def as_sent(client, image):
    request = LLMDecisionMaker(client, "model").prepare(Question(image, ("a", "b")))
    url = request["messages"][0]["content"][0]["image_url"]["url"]
    return Image.open(io.BytesIO(base64.b64decode(url.split(",")[1])))


@pytest.mark.parametrize(
    "pixels",
    [np.arange(48, dtype="uint8").reshape(4, 4, 3), np.uint16([[0, 300, 65535]])],
)
def test_a_pil_image_keeps_its_pixels(client, pixels):
    np.testing.assert_array_equal(as_sent(client, Image.fromarray(pixels)), pixels)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_an_8_bit_picture_in_a_wider_type_arrives_with_255_as_white(client, dtype):
    pixels = np.array([[0, 100, 255]], dtype=dtype)
    sent = as_sent(client, Image.fromarray(pixels))
    assert sent.mode == "RGB"
    np.testing.assert_array_equal(sent.convert("L"), pixels)


@pytest.mark.parametrize(
    "image",
    [
        Image.fromarray(np.float32([[0, 0.4, 0.9]])),
        Image.fromarray(np.float32([[0, 100, np.nan]])),
        Image.fromarray(np.int32([[0, 1, 1]])),
        Image.fromarray(np.int32([[-1000, 0, 200]])),
        Image.fromarray(np.int32([[0, 2000, 4095]])),
        Image.new("I;16L", (2, 2), 4095),
    ],
)
def test_an_image_with_no_known_white_is_refused(client, image):
    with pytest.raises(ValueError, match=f"mode '{image.mode}'.*from 0 to 255"):
        as_sent(client, image)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_pil_photo_arrives_upright_and_in_its_colours(client, mode):
    photo, file = Image.new("RGB", (32, 16), "red"), io.BytesIO()
    photo.paste("blue", (16, 0, 32, 16))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # To view it, turn it clockwise.
    photo.convert(mode).save(file, format="JPEG", exif=exif)
    sent = np.array(as_sent(client, Image.open(file)))
    assert sent.shape == (32, 16, 3)
    np.testing.assert_allclose(sent[[0, -1], 0], [[255, 0, 0], [0, 0, 255]], atol=8)


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("photos/cat/1.JPG", "Pass a pathlib.Path"),
        ({"file": "cat.wav"}, "Pass a pathlib.Path"),
        ({"photos": [Path("cat/1"), Path("cat/2")]}, "a column of its own"),
        ({"image": {"bytes": b"GIF89a", "path": "cat/1"}}, "a column of its own"),
        ({"photos": np.array(["cat/1.png"])}, "Pass a pathlib.Path"),
        (b"fLaC" + bytes(20), "not PNG, JPEG"),
        (np.zeros(4), "Wrap features in a DataFrame"),
    ],
)
def test_a_last_item_that_cant_be_shown_stops_the_study_first(
    server, client, item, message
):
    with pytest.raises((ValueError, TypeError), match=message) as caught:
        run(LLMDecisionMaker(client, "model"), items=[*"abcde", item])
    assert "item 5" in caught.value.__notes__[0]
    assert server.received == []


def test_only_the_given_options_reach_the_server_and_none_the_repr(server, client):
    options = {"temperature": 0, "extra_headers": {"Key": "secret"}}
    maker = LLMDecisionMaker(client, "tiny", request_options=options)
    maker.answer(maker.prepare(Question("x", tuple(LABELS))))
    (body,) = server.received
    assert body == {"model": "tiny", "temperature": 0, "messages": body["messages"]}
    assert "secret" not in repr(maker)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"control_template": "{task}"}, "control_template must have the fields"),
        ({"control_template": "{item} {prediction_set}"}, "may have only"),
        ({"control_template": "{item} {label}"}, "may have only"),
        ({"control_template": "{item} {"}, "Double any brace"),
        ({"set_template": "{item} {coverage}"}, "set_template must have the fields"),
        ({"request_options": {"stream": True}}, "can't set 'stream'"),
        (
            {"constrain": True, "request_options": {"response_format": {}}},
            "can't set 'response_format'",
        ),
        ({"random_state": None}, "random_state"),
    ],
)
def test_bad_settings_are_refused(client, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        LLMDecisionMaker(client, "model", **settings)


def test_an_asynchronous_client_is_refused(server):
    client = openai.AsyncOpenAI(base_url=server.url, api_key="unused")
    with pytest.raises(TypeError, match="got AsyncOpenAI"):
        LLMDecisionMaker(client, "model")
