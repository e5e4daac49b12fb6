"""The ISEAR texts, with flan-t5-base's stored answer to every top-k set."""

import numpy as np
import pandas as pd

from fair_mapie import FairConformalClassifier, PrecomputedProbabilities

LABELS = ["anger", "disgust", "fear", "guilt", "joy", "sadness", "shame"]
PROBABILITIES = [f"p_{label}" for label in LABELS]


def read_emotions(folder):
    return pd.read_csv(folder / "isear_emotions.csv.gz")


def probabilities(rows):
    return rows[PROBABILITIES].set_axis(LABELS, axis=1)


def classifier(partition="marginal"):
    model = PrecomputedProbabilities(LABELS)
    return FairConformalClassifier(model, partition, allow_empty=False, random_state=0)


def stored_answers(rows, sizes):
    return rows[[f"answer_{k}" for k in range(8)]].to_numpy()[
        np.arange(len(rows)), sizes
    ]


class StoredAnswers:
    """An item is a row's number. The request holds all that a real prompt would."""

    def __init__(self, data):
        self.answers = data[[f"answer_{k}" for k in range(8)]].to_numpy()
        self.asked = []

    def prepare(self, question):
        return [question.item, question.prediction_set, question.coverage]

    def answer(self, request):
        self.asked.append(request[0])
        return self.answers[request[0], len(request[1] or ())]
