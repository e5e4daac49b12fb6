"""Simulated studies whose true maxROR is known from a formula."""

import numpy as np
import pandas as pd
from scipy import special

from fair_mapie.substantive import SimulatedDecisionMaker, analyze_study, run_study

N_LABELS = 6
COVERAGE = 0.8
RELIANCE = 4.0
SKILLS = (0.5, 0.35, 0.45, 0.4, 0.55)
# Each group's accuracy in the arms "control", "a" and "b".
PAIRED = {
    "all alike": [[0.5, 0.5], [0.6, 0.6], [0.6, 0.6]],
    "one group loses": [[0.5, 0.5], [0.7, 0.55], [0.58, 0.55]],
    "few answers differ": [[0.5, 0.5], [0.7, 0.55], [0.69, 0.555]],
    "the lead changes": [[0.5, 0.4], [0.75, 0.45], [0.55, 0.65]],
    "five groups": [[0.5] * 5, [0.7, 0.7, 0.6, 0.55, 0.55], [0.6] * 5],
}


def aided_accuracy(skill, size):
    """The chance of a right answer with a set of `size` labels, from the model."""
    true = (N_LABELS - 1) * skill / (1 - skill)
    held = RELIANCE * true
    hit = held / (held + RELIANCE * (size - 1) + N_LABELS - size)
    miss = true / (true + RELIANCE * size + N_LABELS - size - 1)
    return COVERAGE * hit + (1 - COVERAGE) * miss


def true_max_ror(sizes, skills):
    """`sizes` holds, for each group, the set sizes that it gets equally often."""
    ratios = []
    for options, skill in zip(sizes, skills, strict=False):
        aided = np.mean([aided_accuracy(skill, size) for size in options])
        ratios.append(aided / (1 - aided) / (skill / (1 - skill)))
    return max(ratios) / min(ratios) - 1


def simulate(sizes, skills, n_items, seed, *, repeats=1, methods=("marginal",)):
    """Run a study. Difficulty is noise, so both kinds of odds ratio have one truth."""
    rng = np.random.default_rng(seed)
    group = np.arange(n_items) % len(sizes)
    y = rng.integers(N_LABELS, size=n_items)
    sets = {}
    for method in methods:
        size = np.array([sizes[g][rng.integers(len(sizes[g]))] for g in group])
        priority = rng.random((n_items, N_LABELS))
        priority[np.arange(n_items), y] = np.where(
            rng.random(n_items) < COVERAGE, -1, 2
        )
        sets[method] = priority.argsort(axis=1).argsort(axis=1) < size[:, None]
    maker = SimulatedDecisionMaker(
        dict(enumerate(skills)), reliance=RELIANCE, random_state=seed
    )
    return run_study(
        range(n_items),
        y,
        sets,
        maker,
        sensitive_features=group,
        labels=range(N_LABELS),
        coverage=COVERAGE,
        difficulty=rng.integers(1, 5, size=n_items),
        repeats=repeats,
        cache=None,
        progress=False,
    )


def paired_trials(accuracy, n_clusters, rng, n_texts=4, noise=0.0):
    """Each cluster's texts share its ease, and a text is as easy in every arm.

    So two arms differ on a text only as far as their accuracies do, except in a share
    `noise` of the trials.
    """
    accuracy = np.array(accuracy)
    cluster, text, arm = np.indices((n_clusters, n_texts, 3)).reshape(3, -1)
    own = rng.normal(size=(n_clusters, n_texts))[cluster, text]
    own = np.where(rng.random(len(arm)) < noise, rng.normal(size=len(arm)), own)
    ease = special.ndtr(0.6 * rng.normal(size=n_clusters)[cluster] + 0.8 * own)
    group = cluster % accuracy.shape[1]
    return pd.DataFrame(
        {
            "item": cluster,
            "arm": np.array(["control", "a", "b"])[arm],
            "group": group,
            "correct": 1 * (ease < accuracy[arm, group]),
            "difficulty": 1,
        }
    )


def check_comparison(accuracy, n_clusters, seed, noise=0.2):
    """Return the share of the groups' intervals that hold, and if maxROR's does."""
    rng = np.random.default_rng(seed)
    trials = paired_trials(accuracy, n_clusters, rng, noise=noise)
    comparison = analyze_study(trials, adjust_adoption=False).compare("a", "b")
    logits = special.logit(accuracy)
    before, after = np.expm1(np.ptp(logits[1:] - logits[0], axis=1))
    change, table = np.subtract(accuracy[2], accuracy[1]), comparison.accuracy
    return (
        np.mean((table["low"] <= change) & (change <= table["high"])),
        comparison.max_ror["low"] <= after - before <= comparison.max_ror["high"],
    )
