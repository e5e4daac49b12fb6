import hashlib
import io
import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from openai import OpenAI, Timeout
from PIL import ExifTags, Image

from fair_mapie.substantive import LLMDecisionMaker, Question, count_requests, run_study
from tests.substantive import saved_studies
from tests.substantive.pets import N_REQUESTS, ONE_ITEM, FirstOption, run, study
from tests.substantive.server import API_KEY

# Users keep files of this form. Add tests for later formats; never edit this one.
VERSION_1 = """
PRAGMA application_id = 1179468112;
PRAGMA user_version = 1;
CREATE TABLE replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL);
"""
VERSION_1_REPLIES = {
    '["FirstOption", 0, ["Caf\\u00e9", null, null]]': "eel",
    '["FirstOption", 0, ["Caf\\u00e9", ["cat"], 0.9]]': "dog [cut off]",
}
STORED = Path(__file__).parent / "data" / "replies_format_1.sqlite"
STORED_CONSTRAINED = STORED.with_name("replies_constrained_0.2.0.sqlite")
STORED_OPTIONS = {
    "temperature": 0,
    "timeout": 30,
    "extra_headers": {"Authorization": "Bearer first"},
    "extra_body": {"top_k": 1, "min_p": 0.1},
}


def write(path, script, replies=()):
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(script)
        for request, reply in dict(replies).items():
            key = hashlib.sha256(request.encode()).hexdigest()
            database.execute("INSERT INTO replies VALUES (?, ?)", (key, reply))
    return path


def test_a_cache_of_format_version_1_opens_and_answers(tmp_path):
    maker, cache = FirstOption(), write(tmp_path / "v1", VERSION_1, VERSION_1_REPLIES)
    with pytest.warns(UserWarning, match="1 in 'marginal'"):
        trials = run(maker, cache=cache, **ONE_ITEM)
    assert trials["reply"].tolist() == list(VERSION_1_REPLIES.values())
    assert maker.asked == []


def test_a_language_models_requests_keep_their_version_1_keys(tmp_path, server, client):
    head = f'["LLMDecisionMaker", 0, {{"server": "{server.url}/", "model": "m", '
    head += '"messages": [{"role": "user", "content": "Caf\\u00e9|cat\\neel\\ndog'
    tail = '"}], "options": {"seed": 1, "temperature": 0}}]'
    replies = {head + tail: "eel", head + "|cat 90%" + tail: "dog"}
    maker = LLMDecisionMaker(
        client,
        "m",
        control_template="{item}|{labels}",
        set_template="{item}|{labels}|{prediction_set} {coverage}",
        random_state=1,
        request_options={"temperature": 0, "seed": 1},
    )
    cache = write(tmp_path / "v1", VERSION_1, replies)
    assert count_requests(**study(maker, cache=cache, **ONE_ITEM)) == 0


@pytest.fixture
def stored(tmp_path):
    """The studies of `pets`, as the first release cached them."""
    return Path(shutil.copy(STORED, tmp_path))


@pytest.fixture
def stored_client(monkeypatch):
    """A client with the stored address, which can send nothing."""
    monkeypatch.setattr(LLMDecisionMaker, "answer", lambda *_: pytest.fail("Asked."))
    with OpenAI(base_url="http://127.0.0.1:8000/v1", api_key="unused") as client:
        yield client


def make_read_only(path):
    """Raise the header's write version. Unlike a file's mode, that binds root too."""
    with path.open("r+b") as file:
        file.seek(18)
        file.write(b"\x03")


@pytest.mark.parametrize("read_only", [False, True])
def test_a_cache_of_the_first_release_resumes_with_no_request(
    stored, stored_client, read_only
):
    if read_only:
        make_read_only(stored)
    routed = stored_client.with_options(default_headers={"X-Deployment": "one"})
    for maker in 2 * [
        LLMDecisionMaker(stored_client, "plain"),
        LLMDecisionMaker(stored_client, "options", request_options=STORED_OPTIONS),
        LLMDecisionMaker(routed, "headers"),
    ]:
        assert count_requests(**study(maker, cache=stored)) == 0
        replies = run(maker, cache=stored)["reply"].tolist()
        assert replies == ["eel"] * 3 + ["cat"] * 12 + ["eel"] * 3
    assert count_requests(**study(FirstOption(), cache=stored)) == 0


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("shuffle", [True, False])
def test_a_constrained_study_of_the_second_release_resumes_with_no_request(
    tmp_path, stored_client, shuffle, read_only
):
    cache = Path(shutil.copy(STORED_CONSTRAINED, tmp_path))
    if read_only:
        make_read_only(cache)
    maker = LLMDecisionMaker(stored_client, "m", constrain=True, shuffle=shuffle)
    settings = {"cache": cache, "labels": ["eel", "cat", "dog"], "repeats": 2}
    for _ in range(2):
        assert count_requests(**study(maker, **settings)) == 0
        trials = run(maker, **settings)
        # Each stored reply is its item's true label, so a mix-up would show.
        assert trials["correct"].all()


@pytest.mark.filterwarnings("ignore:Of 6 replies in each arm")
@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("release", ["0.1.0", "0.2.0", "0.3.0"])
def test_every_study_that_a_release_saved_resumes_with_its_own_replies(
    tmp_path, stored_client, release, read_only
):
    saved = STORED.with_name(f"studies_{release}.sqlite")
    expected = json.loads(saved.with_suffix(".json").read_text())
    cache = Path(shutil.copy(saved, tmp_path))
    if read_only:
        make_read_only(cache)
    url = f"http://127.0.0.1:{saved_studies.PORT}/v1"
    studies = saved_studies.make_studies(stored_client.copy(base_url=url), release)
    assert list(studies) == list(expected)
    for name, settings in 2 * list(studies.items()):
        assert count_requests(**settings, cache=cache) == 0, name
        trials = run_study(**settings, cache=cache, progress=False)
        assert " ".join(trials["reply"]) == expected[name], name
    assert count_replies(cache) == count_replies(saved)


def count_replies(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT count(*) FROM replies").fetchone()[0]


def test_a_shuffled_study_takes_no_reply_from_one_in_a_fixed_order(tmp_path, client):
    # Where the shuffle happens to give this order, both have one key of 0.2.0.
    settings = {"cache": tmp_path / "c", "labels": ["eel", "dog", "cat"], "repeats": 5}
    fixed = LLMDecisionMaker(client, "m", constrain=True, shuffle=False)
    shuffled = replace(fixed, shuffle=True)
    run(fixed, **settings)
    assert count_requests(**study(shuffled, **settings)) < 5 * N_REQUESTS
    run(shuffled, **settings)
    assert count_requests(**study(fixed, **settings)) == 0


def sideways_photo():
    """Return a photo with an EXIF orientation, and the file that 0.1.0 made of it."""
    exif, jpeg, png = Image.Exif(), io.BytesIO(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    Image.linear_gradient("L").save(jpeg, format="JPEG", exif=exif)
    photo = Image.open(jpeg)
    photo.save(png, format="PNG")
    return photo, png.getvalue()


def dark_image():
    """Return an image of mode I, and the 16-bit one that 0.1.0 and 0.2.0 sent."""
    pixels = np.array([[0, 100, 255]])
    return Image.fromarray(np.int32(pixels)), Image.fromarray(np.uint16(pixels))


@pytest.mark.parametrize("in_a_row", [False, True])
@pytest.mark.parametrize(
    ("release", "make_images"),
    [("0.1.0", sideways_photo), ("0.1.0", dark_image), ("0.2.0", dark_image)],
)
def test_replies_to_images_that_were_sent_wrongly_resume_with_a_warning(
    tmp_path, stored_client, release, make_images, in_a_row
):
    # A PNG's bytes depend on Pillow's version, so these caches can't be stored files.
    item, sent = ({"scan": image} if in_a_row else image for image in make_images())
    maker, replies = LLMDecisionMaker(stored_client, "m"), {}
    for shown, coverage, reply in (None, None, "eel"), (("cat",), 0.9, "dog"):
        request = maker.prepare(Question(sent, ("cat", "dog", "eel"), shown, coverage))
        keyed = request if release == "0.1.0" else maker.identify(request)
        replies[json.dumps(["LLMDecisionMaker", 0, keyed])] = reply
    cache = write(tmp_path / "old", VERSION_1, replies)
    for _ in range(2):
        with pytest.warns(UserWarning, match=f"{release}, which sent some of these"):
            trials = run(maker, cache=cache, **{**ONE_ITEM, "items": [item]})
        assert trials["reply"].tolist() == ["eel", "dog"]


def test_an_old_cache_resumes_with_a_time_out_that_it_lacked(stored, stored_client):
    maker = LLMDecisionMaker(stored_client, "plain", request_options={"timeout": 99})
    assert len(run(maker, cache=stored)) == 18
    assert (
        count_requests(**study(replace(maker, request_options={}), cache=stored)) == 0
    )


def test_once_resumed_an_old_cache_follows_todays_keys(stored, stored_client):
    maker = LLMDecisionMaker(stored_client, "options", request_options=STORED_OPTIONS)
    run(maker, cache=stored)
    patient = replace(maker, request_options={**STORED_OPTIONS, "timeout": 99})
    assert count_requests(**study(patient, cache=stored)) == 0
    other = stored_client.with_options(default_headers={"X-Deployment": "two"})
    assert (
        count_requests(**study(replace(maker, client=other), cache=stored))
        == N_REQUESTS
    )


def test_what_cant_affect_an_answer_is_not_in_its_key(tmp_path, client):
    maker, cache = (
        LLMDecisionMaker(client, "m", request_options=STORED_OPTIONS),
        tmp_path / "c",
    )
    run(maker, cache=cache)
    rotated = client.with_options(default_headers={"X-Api-Key": "new"}, timeout=5)
    for change in [
        {"timeout": Timeout(5, connect=1)},
        {"extra_headers": {"authorization": "Bearer second", "X-Auth-Token": "new"}},
        {"extra_body": {"min_p": 0.1, "top_k": 1}},
    ]:
        changed = replace(
            maker, client=rotated, request_options=STORED_OPTIONS | change
        )
        assert count_requests(**study(changed, cache=cache)) == 0


def damage_the_table(path):
    with path.open("r+b") as file:
        file.seek(4096)
        file.write(b"\xff" * 64)


def damage_the_index(path):
    with path.open("r+b") as file:
        file.seek(2 * 4096)
        file.write(b"\xff" * 64)


@pytest.mark.parametrize("spoil", [make_read_only, damage_the_table, damage_the_index])
def test_a_cache_that_would_lose_replies_is_refused_before_any_request(stored, spoil):
    spoil(stored)
    maker = FirstOption()
    with pytest.raises(ValueError, match=f"{stored.name}' can't be used"):
        run(maker, cache=stored, items=list("uvwxyz"))
    assert maker.asked == []


def test_all_that_affects_an_answer_is_in_its_key(tmp_path, server, client):
    maker, cache = LLMDecisionMaker(client, "model"), tmp_path / "replies"
    run(maker, cache=cache)

    def count(maker, **changes):
        return count_requests(**study(maker, cache=cache, **changes))

    assert count(replace(maker, client=client.with_options(api_key="new"))) == 0
    for change in [
        {"client": client.with_options(base_url=f"{server.url}/other")},
        {"client": client.with_options(default_headers={"X-Deployment": "two"})},
        {"client": client.with_options(default_headers={"X-Routing-Key": "two"})},
        {"client": client.with_options(default_query={"deployment": "two"})},
        {"request_options": {"extra_headers": {"X-Deployment": "two"}}},
        {"constrain": True},
        {"model": "other"},
        {"task": "Another task."},
        {"request_options": {"temperature": 1}},
    ]:
        assert count(replace(maker, **change)) == N_REQUESTS
    assert count(maker, repeats=2) == N_REQUESTS
    assert count(maker, coverage=0.8) == N_REQUESTS - 6
    backwards = study(None)
    sets = {arm: rows[::-1] for arm, rows in backwards["sets"].items()}
    assert count(maker, items=backwards["items"][::-1], sets=sets) == 0


def test_an_image_is_keyed_by_its_content(tmp_path, client):
    image = tmp_path / "image"
    maker = LLMDecisionMaker(client, "model")
    settings = {**ONE_ITEM, "items": [image], "cache": tmp_path / "replies"}
    image.write_bytes(b"GIF89a one")
    run(maker, **settings)
    assert count_requests(**study(maker, **settings)) == 0
    image.write_bytes(b"GIF89a two")
    assert count_requests(**study(maker, **settings)) == 2


def test_the_cache_holds_no_api_key_and_no_item(tmp_path, client):
    options = {"extra_headers": {"Api-Key": API_KEY}}
    run(LLMDecisionMaker(client, "m", request_options=options), cache=tmp_path / "c")
    (file,) = tmp_path.iterdir()
    assert b"eel" in file.read_bytes()
    assert API_KEY.encode() not in file.read_bytes()
    assert b"Pet number" not in file.read_bytes()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (VERSION_1 + "PRAGMA user_version = 2;", "format version is 2"),
        ("CREATE TABLE patients (name TEXT);", "another program's database"),
        (None, "not a database"),
    ],
)
def test_other_files_are_refused_and_left_alone(tmp_path, script, message):
    path = tmp_path / "file"
    if script is None:
        path.write_text("item,answer\n" * 20)
    else:
        write(path, script)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        run(FirstOption(), cache=path)
    assert path.read_bytes() == before


def test_a_cache_in_a_missing_folder_is_refused(tmp_path):
    with pytest.raises(ValueError, match="a folder that exists"):
        run(FirstOption(), cache=tmp_path / "missing" / "replies")
