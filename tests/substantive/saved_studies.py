"""Studies of every kind of item and key, whose caches each release saved in `data/`.

To add a release, run this file with that release on the path, from `tests/`:

    PYTHONPATH=<release> python -m substantive.saved_studies substantive/data

Never change a study, or a saved file. Add new ones.
"""

import json
import sys
import threading
import warnings
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import fair_mapie
from fair_mapie.substantive import LLMDecisionMaker, SimulatedDecisionMaker, run_study

from .server import ChatServer, completion

# The server's address is a part of each key.
PORT = 8731
LABELS = ["eel", "cat", "dog"]
TABLE = {"age": [37, None, 2**40], "rate": [0.1, 2.5, None], "job": ["é", None, "x"]}
OPTIONS = {
    "temperature": 0,
    "timeout": 30,
    "extra_headers": {"Authorization": "Bearer first", "X-Region": "north"},
    "extra_query": {"api-version": "1"},
    "extra_body": {"top_k": 1, "min_p": 0.1},
}


class Echo:
    def prepare(self, question):
        return [question.item, question.prediction_set, question.coverage]

    def answer(self, request):
        return (request[1] or LABELS)[0]


def make_studies(client, version):
    """Return the settings of each study that this release could run."""

    def study(name, client=client, items=("It purrs.", "Café", "{x}"), **settings):
        return {
            "decision_maker": LLMDecisionMaker(client, name, **settings),
            "items": items,
        }

    routed = client.with_options(default_headers={"X-Deployment": "one"})
    typed = pd.DataFrame(TABLE).astype({"rate": "float32", "job": "category"})
    typed["seen"] = pd.to_datetime(["2020-01-01", None, "2021-02-03"])
    cells = [[1, 2], np.array([0.5, 2]), {"on": date(2020, 1, 1)}]
    media = [b"GIF89a one", b"ID3 two", {"note": "x", "file": b"\x89PNG three"}]
    studies = {
        "text": study("text"),
        "in_order": study("in_order", shuffle=False),
        "template": study("template", set_template="{item} {prediction_set}", task="?"),
        "options": study("options", request_options=OPTIONS, random_state=3),
        "headers": study("headers", client=routed),
        "pandas": study("pandas", items=typed),
        "polars": study("polars", items=pl.DataFrame(TABLE)),
        "columns": study("columns", items=TABLE),
        "cells": study("cells", items=[{"cell": cell} for cell in cells]),
        "media": study("media", items=media),
        "numbers": study("numbers") | {"labels": np.array([10.0, 1.0, 2.5])},
        "custom": study("custom") | {"decision_maker": Echo()},
        "simulated": study("simulated")
        | {"decision_maker": SimulatedDecisionMaker(random_state=0)},
    }
    if version != "0.1.0":
        studies |= {
            "arrow": study("arrow", items=pa.table(TABLE)),
            "constrained": study("constrained", constrain=True),
            "constrained_in_order": study("order", constrain=True, shuffle=False),
            "constrained_media": study(
                "media", routed, media, constrain=True, request_options=OPTIONS
            ),
        }
    return {name: complete(**settings) for name, settings in studies.items()}


def complete(decision_maker, items, labels=LABELS):
    masks = np.array([[1, 1, 0], [0, 0, 0], [0, 1, 1]], dtype=bool)
    return {
        "items": items,
        "y_true": labels,
        "sets": {"marginal": masks},
        "decision_maker": decision_maker,
        "sensitive_features": ["a", "b", "a"],
        "labels": labels,
        "coverage": 0.9,
        "repeats": 2,
    }


def save(folder, make_studies=make_studies):
    """Run the studies, with a reply of its own for each request, and list those."""
    version = fair_mapie.__version__
    cache = Path(folder) / f"studies_{version}.sqlite"
    replies = {}
    with ChatServer(PORT) as server, server.client() as client:
        server.fault = lambda n: completion(f"#{n}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name, study in make_studies(client, version).items():
            trials = run_study(**study, cache=cache, progress=False)
            replies[name] = " ".join(trials["reply"])
        server.shutdown()
    cache.with_suffix(".json").write_text(json.dumps(replies, indent=0) + "\n")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Of .* replies")
    save(sys.argv[1])
