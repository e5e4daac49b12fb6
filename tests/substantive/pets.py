"""A small study for the tests. Run as a module, it is the study that gets killed."""

import sys

from openai import OpenAI

from fair_mapie.substantive import LLMDecisionMaker, run_study

LABELS = ["cat", "dog", "eel"]
# Six items in three arms, less the three to which both methods give one set.
N_REQUESTS = 15
ONE_ITEM = {
    "items": ["Café"],
    "y_true": ["eel"],
    "sets": {"marginal": [{"cat"}]},
    "sensitive_features": ["a"],
}


class FirstOption:
    def __init__(self):
        self.asked = []

    def prepare(self, question):
        return [question.item, question.prediction_set, question.coverage]

    def answer(self, request):
        self.asked.append(request)
        return (request[1] or ["cat"])[0]


def study(decision_maker, **changes):
    return {
        "items": [f"Pet number {i}" for i in range(6)],
        "y_true": LABELS * 2,
        "sets": {
            "marginal": [{"cat"}, {"cat", "dog"}, {"eel"}, {"dog"}, set(), set(LABELS)],
            "by_group": [{"cat"}, {"cat", "dog"}, {"eel"}, {"cat"}, {"dog"}, {"eel"}],
        },
        "decision_maker": decision_maker,
        "sensitive_features": ["a", "b"] * 3,
        "labels": LABELS,
        "coverage": 0.9,
        "cache": None,
        **changes,
    }


def run(decision_maker, **changes):
    return run_study(**{"progress": False, **study(decision_maker, **changes)})


if __name__ == "__main__":
    url, cache = sys.argv[1:]
    client = OpenAI(base_url=url, api_key="unused")
    run(LLMDecisionMaker(client, "model"), cache=cache, max_concurrency=3)
