"""Sets with a known baseline or a planted subgroup, and how the audit fares on them."""

import numpy as np
import pandas as pd

from fair_mapie.inspection import audit


def as_sets(y, covered, extra, n_labels=4):
    """Return sets of 1 + `extra` labels, which hold the true one where `covered`."""
    ranks = (np.arange(n_labels) - (y + ~covered)[:, None]) % n_labels
    return ranks <= np.reshape(extra, (-1, 1))


def draw_features(rng, n_rows, n_columns):
    """Return numbers, with every third column a text of four values."""
    table = pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")
    for name in table.columns[1::3]:
        table[name] = np.array(list("abcd"), object)[rng.integers(4, size=n_rows)]
    return table


def planted(
    rng, n_rows=10_000, n_columns=10, coverage=0.8, repeats=1, spread=0, pair=True
):
    """Return an audit's arguments, and the 6% of its rows that have this coverage.

    Each person has `repeats` equal rows. `spread` is that of the log weights. It takes
    a `pair` of conditions to describe the subgroup, or else one.
    """
    n_people = n_rows // repeats
    people = np.arange(n_people).repeat(repeats)
    features = draw_features(rng, n_people, n_columns).iloc[people]
    members = features["x0"].to_numpy() > 1.555
    if pair:
        members = ((features["x0"] > 0.706) & (features["x1"] == "b")).to_numpy()
    y = rng.integers(4, size=n_people)[people]
    covered = rng.random(n_people)[people] < np.where(members, coverage, 0.9)
    arguments = {
        "y_true": y,
        "y_pred": as_sets(y, covered, 1),
        "sensitive_features": rng.integers(2, size=n_people)[people],
        "features": features,
        "groups": people if repeats > 1 else None,
        "sample_weight": rng.lognormal(0, spread, n_people)[people],
    }
    return arguments, members


def finds_planted(rng, **settings):
    """Tell whether any subgroup is reported, and one that is mostly the planted one."""
    arguments, members = planted(rng, **settings)
    masks = audit(**arguments).subgroup_masks(arguments["features"]).to_numpy(bool).T
    shared = (masks & members).sum(axis=1)
    return {
        "any": len(masks) > 0,
        "holds half of it": np.any(shared > members.sum() / 2),
        "is half within it": np.any(shared > masks.sum(axis=1) / 2),
    }


def finds_falsely(rng, with_baseline=False, **settings):
    """Tell whether a subgroup is reported where all rows fare alike."""
    arguments, _ = planted(rng, coverage=0.9, **settings)
    if with_baseline:
        repeats = settings.get("repeats", 1)
        y = arguments["y_true"]
        covered = rng.random(len(y) // repeats).repeat(repeats) < 0.93
        arguments["baseline"] = as_sets(y, covered, 1)
    return len(audit(**arguments).subgroups) > 0


def changes_hold(rng, n_rows, lost, gained, repeats=1, spread=0):
    """Tell for each row of `changes` whether its two intervals hold the truth.

    The shares `lost` and `gained` change their coverage. The first also lose two
    labels, and the others gain one.
    """
    n_people = n_rows // repeats
    people = np.arange(n_people).repeat(repeats)
    y = rng.integers(4, size=n_people)[people]
    draws = rng.random(n_people)[people]
    loses, gains = draws < lost, draws > 1 - gained
    changes = audit(
        y,
        as_sets(y, ~loses, np.where(loses, 0, 1 + gains)),
        baseline=as_sets(y, ~gains, 1 + loses),
        labels=range(4),
        sensitive_features=people % 2,
        groups=people if repeats > 1 else None,
        sample_weight=rng.lognormal(0, spread, n_people)[people],
    ).changes
    truth = {"coverage_change": gained - lost, "size_change": gained - 2 * lost}
    return pd.DataFrame(
        {
            name: changes[f"{name}_ci_low"].le(own) & changes[f"{name}_ci_high"].ge(own)
            for name, own in truth.items()
        }
    )
