"""Let a language model guess occupations in the Adult data, with and without sets.

Start a server, then run this file from the root of the repository:

    transformers serve --host 127.0.0.1 --port 8000 &
    python doc/studies/language_model_study.py adult --cache replies.sqlite
    python doc/studies/language_model_study.py images --cache replies.sqlite

Either command resumes where it stopped. The first rewrites the trials in results/.
"""

import argparse
from pathlib import Path

from matplotlib.cbook import get_sample_data
from openai import OpenAI
from sklearn.datasets import load_sample_images
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import train_test_split

from fair_mapie import FairConformalClassifier
from fair_mapie.datasets import load_adult_occupation
from fair_mapie.partitions import ByGroup, EqualSetSize, LabelClustered, Marginal
from fair_mapie.substantive import (
    LLMDecisionMaker,
    analyze_study,
    count_requests,
    run_study,
)

RESULTS = Path(__file__).parent / "results" / "language_model_trials.csv.gz"
ROWS_PER_GROUP = 150
REQUEST_OPTIONS = {"temperature": 0, "max_tokens": 32}
PARTITIONS = {
    "marginal": Marginal(),
    "by_group": ByGroup(),
    "label_clustered": LabelClustered(2),
    "equal_set_size": EqualSetSize(),
}


def study_adult(client, model, cache):
    adult = load_adult_occupation()
    X, y = adult.data, adult.target
    X_train, X_rest = train_test_split(X, test_size=0.5, stratify=y, random_state=0)
    X_cal, X_test = train_test_split(X_rest, test_size=0.5, random_state=0)
    items = X_test.groupby("sex", observed=True).sample(ROWS_PER_GROUP, random_state=0)
    classifier = HistGradientBoostingClassifier(
        learning_rate=0.05, l2_regularization=10, random_state=0
    ).fit(X_train, y[X_train.index])

    sets, coverage = {}, {}
    for name, partition in PARTITIONS.items():
        conformal = FairConformalClassifier(
            FrozenEstimator(classifier),
            partition,
            confidence_level=0.9,
            sensitive_columns="sex",
            random_state=0,
        ).fit(X_cal, y[X_cal.index])
        sets[name] = conformal.predict_mask(items)
        coverage[name] = conformal.partition_.coverage_

    study = {
        "items": items,
        "y_true": y[items.index],
        "sets": sets,
        "decision_maker": LLMDecisionMaker(
            client,
            model or "HuggingFaceTB/SmolLM2-360M-Instruct",
            task="Guess the occupation of this person in the 1994 US census.",
            request_options=REQUEST_OPTIONS,
        ),
        "sensitive_features": items["sex"],
        "labels": classifier.classes_,
        "coverage": coverage,
        "cache": cache,
    }
    print(f"{count_requests(**study)} requests to send", flush=True)
    trials = run_study(**study)
    trials.to_csv(RESULTS, index=False, compression={"method": "gzip", "mtime": 0})
    print(analyze_study(trials, adjust_adoption=False))


def study_images(client, model, cache):
    """Send three photos with made-up sets, as a check of the path."""
    temple, flower = sorted(load_sample_images().filenames)
    portrait = get_sample_data("grace_hopper.jpg", asfileobj=False)
    y_true = ["building", "flower", "person"]
    trials = run_study(
        [Path(temple), Path(flower), Path(portrait)],
        y_true,
        {"marginal": [{label, "car"} for label in y_true]},
        LLMDecisionMaker(
            client,
            model or "HuggingFaceTB/SmolVLM-256M-Instruct",
            task="What is the main subject of this photo?",
            request_options=REQUEST_OPTIONS,
        ),
        sensitive_features=["all"] * 3,
        labels=["building", "car", "dog", "flower", "person"],
        coverage=0.9,
        cache=cache,
    )
    print(trials[["label", "arm", "reply", "answer", "correct"]].to_string())


def main():
    studies = {"adult": study_adult, "images": study_images}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("study", choices=studies)
    parser.add_argument("--cache", required=True, help="the file that keeps replies")
    parser.add_argument("--server", default="http://127.0.0.1:8000/v1")
    parser.add_argument("--model", help="another model than the study's own")
    arguments = parser.parse_args()
    with OpenAI(base_url=arguments.server, api_key="unused") as client:
        studies[arguments.study](client, arguments.model, arguments.cache)


if __name__ == "__main__":
    main()
