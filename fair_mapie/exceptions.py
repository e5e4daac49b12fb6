"""Warnings that fair_mapie raises."""

__all__ = ["SizeCapWarning", "SmallCellWarning"]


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
