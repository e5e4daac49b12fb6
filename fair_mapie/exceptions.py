"""Warnings that fair_mapie raises."""

__all__ = [
    "CoarseProbabilitiesWarning",
    "DeferralWarning",
    "MissingAttributeWarning",
    "NewLabelWarning",
    "SizeCapWarning",
    "SizeGapWarning",
    "SmallCellWarning",
    "UnevenRowsWarning",
]


class SmallCellWarning(UserWarning):
    """A cell has too few calibration rows for a finite threshold.

    Coverage still holds: every label of such a cell is in the set.

    Examples
    --------
    >>> import warnings
    >>> from fair_mapie.exceptions import SmallCellWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", SmallCellWarning)
    """


class SizeCapWarning(UserWarning):
    """A fixed cap on the set size covers less than the confidence level.

    Examples
    --------
    >>> import warnings
    >>> from fair_mapie.exceptions import SizeCapWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", SizeCapWarning)
    """


class SizeGapWarning(UserWarning):
    """``EqualSetSize`` leaves most of the size gap, or helps nobody. Coverage holds.

    Examples
    --------
    >>> import warnings
    >>> from fair_mapie.exceptions import SizeGapWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", SizeGapWarning)
    """


class CoarseProbabilitiesWarning(UserWarning):
    """The model's probabilities are too often 0, or too often the same.

    Coverage still holds, but the sets are full, or depend on the seed.

    Examples
    --------
    >>> import warnings
    >>> from fair_mapie.exceptions import CoarseProbabilitiesWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", CoarseProbabilitiesWarning)
    """


class UnevenRowsWarning(UserWarning):
    """A few of the people in `groups` have most of the calibration rows.

    New people are still covered, but the average row may be covered far less.

    Examples
    --------
    >>> import warnings
    >>> from fair_mapie.exceptions import UnevenRowsWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", UnevenRowsWarning)
    """


class DeferralWarning(UserWarning):
    """``DecideOrDefer`` can't show that a label keeps its caps, and never decides it.

    Examples
    --------
    >>> import warnings
    >>> from fair_mapie.exceptions import DeferralWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", DeferralWarning)
    """


class MissingAttributeWarning(UserWarning):
    """Some rows lack an attribute. Promises and gaps concern the people who answered.

    It also names groups such as "N/A", which may have been meant as missing.

    Examples
    --------
    >>> import warnings
    >>> from fair_mapie.exceptions import MissingAttributeWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", MissingAttributeWarning)
    """


class NewLabelWarning(UserWarning):
    """Some true labels are unknown to the model. Their rows count as missed.

    Examples
    --------
    >>> import warnings
    >>> from fair_mapie.exceptions import NewLabelWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", NewLabelWarning)
    """
