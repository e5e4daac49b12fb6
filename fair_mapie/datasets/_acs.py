"""Incomes in the brackets of Liu et al., from Fairlearn's download."""

import numpy as np
import pandas as pd
from fairlearn.datasets import fetch_acs_income
from sklearn.utils import Bunch

# The data's lowest income, which only names the first bracket.
_LOWEST_INCOME = 104
# The highest income in each bracket but the last, which has no limit.
_UPPER_EDGES = (9_000, 20_000, 30_000, 38_800, 48_450, 60_000, 75_000, 96_900, 140_000)
# The survey's codes in the column RAC1P. All the others form one group.
_RACES = {1: "White", 2: "Black", 6: "Asian", 9: "Two or more"}


def fetch_acs_income_brackets(
    *, states: list[str] | None = None, cache: bool = True, data_home: str | None = None
) -> Bunch:
    """Download US incomes, as ten brackets and five racial groups.

    The rows are those of :func:`fairlearn.datasets.fetch_acs_income`: the American
    Community Survey of 2018, as prepared by Ding et al. (2021). It needs a network the
    first time.

    The brackets and groups are those of Liu et al. (2026, arXiv 2602.16794). Their code
    takes the survey of 2023, with two more features, so results will differ from
    theirs.

    Parameters
    ----------
    states : list of str, default=None
        Two-letter codes, such as ``["CA"]``. None gives all 1,664,500 rows.
    cache : bool, default=True
        Whether to keep the download.
    data_home : str, default=None
        Where to keep it. None is Fairlearn's folder.

    Returns
    -------
    acs : Bunch
        With these fields:

        data : DataFrame of shape (n_samples, 10)
            Fairlearn's features, `RAC1P` among them.
        target : Series of shape (n_samples,)
            The income bracket, from 0 to 9. Brackets are closed on the right.
        target_names : list of length 10
            The brackets in dollars.
        sensitive_features : Series of shape (n_samples,)
            White, Black, Asian, Two or more, or Other.

    Examples
    --------
    >>> from fair_mapie.datasets import fetch_acs_income_brackets
    >>> acs = fetch_acs_income_brackets(states=["RI"])  # doctest: +SKIP
    >>> acs.target_names[1]  # doctest: +SKIP
    '9,001 to 20,000'
    """
    acs = fetch_acs_income(
        cache=cache, data_home=data_home, as_frame=True, states=states
    )
    edges = [-np.inf, *_UPPER_EDGES, np.inf]
    brackets = pd.cut(acs.target, edges, labels=False)
    # By way of float, which also reads a code that is text, such as "1.0".
    race_codes = acs.data["RAC1P"].astype(float).astype(int)
    races = race_codes.map(_RACES).fillna("Other")
    return Bunch(
        data=acs.data,
        target=brackets.astype(int).rename("income_bracket"),
        target_names=_bracket_names(),
        sensitive_features=races.rename("race_group"),
    )


def _bracket_names() -> list[str]:
    names = []
    lowest = _LOWEST_INCOME
    for highest in _UPPER_EDGES:
        names.append(f"{lowest:,} to {highest:,}")
        lowest = highest + 1
    names.append(f"{lowest:,} or more")
    return names
