"""Simulated studies whose true maxROR is known from a formula."""

import numpy as np

from fair_mapie.substantive import SimulatedDecisionMaker, run_study

N_LABELS = 6
COVERAGE = 0.8
RELIANCE = 4.0
SKILLS = (0.5, 0.35, 0.45, 0.4, 0.55)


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
