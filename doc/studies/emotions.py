"""Let flan-t5-base name the emotion in ISEAR texts, with and without sets.

    python doc/studies/emotions.py isear_emotions.csv.gz --cache replies.sqlite

It resumes where it stopped. The manual's benchmarks describe the file that it reads.
"""

import argparse

import pandas as pd

from fair_mapie import FairConformalClassifier, PrecomputedProbabilities
from fair_mapie.partitions import Backward, ByGroup, EqualSetSize, Marginal
from fair_mapie.substantive import (
    LocalModelDecisionMaker,
    analyze_study,
    run_study,
)

LEVEL = 0.9
METHODS = {
    "marginal": {"partition": Marginal()},
    "by_group": {"partition": ByGroup()},
    "equal_size": {"partition": EqualSetSize()},
    "equal_size_marginal": {"partition": EqualSetSize("marginal", max_gap=0)},
    "equal_size_blind": {"partition": EqualSetSize("marginal", blind=True, max_gap=0)},
    "backward": {"partition": Backward()},
    "singleton": {"conformity_score": "singleton"},
    "recalibrated": {"recalibrate": True},
    "budget": {"partition": Marginal(mean_size=2)},
    "equal_budget": {"partition": EqualSetSize("marginal", max_gap=0, mean_size=2)},
}
# Fixed before the model was asked, as were the texts, the prompts and the analysis.
COMPARISONS = [
    ("marginal", "by_group"),
    ("by_group", "equal_size"),
    ("marginal", "equal_size_marginal"),
    ("marginal", "equal_size_blind"),
    ("marginal", "backward"),
    ("marginal", "singleton"),
    ("marginal", "recalibrated"),
    ("marginal", "budget"),
    ("budget", "equal_budget"),
]
QUESTION = "Situation: {item}\nWhich emotion did the writer feel? Options: {labels}.\n"
HINT = (
    "The following shorter list contains emotions that are more likely to be "
    "correct: {prediction_set}.\n"
)
MAKER = LocalModelDecisionMaker(
    "google/flan-t5-base",
    control_template=QUESTION + "Answer:",
    set_template=QUESTION + HINT + "Answer:",
    dtype="bfloat16",
)


def ask(data, cache, progress=True):
    """Calibrate each method, and return the trials of all the test texts."""
    labels = sorted(data["label"].unique())
    proba = data[[f"p_{label}" for label in labels]].set_axis(labels, axis=1)
    calibration, test = (data[data["part"] == p] for p in ("calibration", "test"))
    sets = {}
    for name, settings in METHODS.items():
        clf = FairConformalClassifier(
            PrecomputedProbabilities(labels),
            confidence_level=LEVEL,
            allow_empty=False,
            random_state=0,
            **settings,
        )
        clf.fit(
            proba.loc[calibration.index],
            calibration["label"],
            sensitive_features=calibration["sex"],
        )
        sets[name] = clf.predict_mask(
            proba.loc[test.index], sensitive_features=test["sex"]
        )
    trials = run_study(
        test["text"],
        test["label"],
        sets,
        MAKER,
        sensitive_features=test["sex"],
        labels=labels,
        coverage=LEVEL,
        cache=cache,
        progress=progress,
    )
    return trials.assign(respondent=test["respondent"].to_numpy()[trials["item"]])


def describe_sets(trials):
    """Return each method's mean size, share of one-label sets and coverage, by sex."""
    aided = trials.query("arm != 'control'").assign(one_label=lambda t: t.set_size == 1)
    columns = ["set_size", "one_label", "covered"]
    return aided.pivot_table(columns, "arm", "group", sort=False).astype(float).round(3)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", help="the texts, with a classifier's probabilities")
    parser.add_argument("--cache", required=True, help="the file that keeps replies")
    arguments = parser.parse_args()
    trials = ask(pd.read_csv(arguments.data), arguments.cache)
    result = analyze_study(trials, cluster="respondent")
    print(describe_sets(trials).to_string(), result, sep="\n\n")
    for before, after in COMPARISONS:
        print(f"\n{result.compare(before, after)}")


if __name__ == "__main__":
    main()
