"""The data set that ships with the package."""

from importlib.resources import files

import pandas as pd
from sklearn.utils import Bunch


def load_adult_occupation() -> Bunch:
    """Load the Adult census data, with occupation as the target.

    The data is by Becker and Kohavi (1996), under CC BY 4.0, and needs no download.

    Returns
    -------
    adult : Bunch
        With these fields:

        data : DataFrame of shape (45222, 13)
            The features, `sex` and `race` among them. Text columns are categorical.
        target : Series of shape (45222,)
            The occupation, one of 14.
        sensitive_features : DataFrame of shape (45222, 2)
            The columns `sex` and `race`.
        DESCR : str
            The description and the credit.

    Examples
    --------
    >>> from fair_mapie.datasets import load_adult_occupation
    >>> adult = load_adult_occupation()
    >>> adult.data.shape, adult.target.nunique(), list(adult.sensitive_features)
    ((45222, 13), 14, ['sex', 'race'])
    """
    folder = files(__package__) / "data"
    with (folder / "adult.csv.gz").open("rb") as file:
        table = pd.read_csv(file, compression="gzip")
    target = table.pop("occupation")
    text_columns = table.select_dtypes(exclude="number").columns
    return Bunch(
        data=table.astype(dict.fromkeys(text_columns, "category")),
        target=target,
        sensitive_features=table[["sex", "race"]].copy(),
        DESCR=(folder / "adult.txt").read_text(encoding="utf-8"),
    )
