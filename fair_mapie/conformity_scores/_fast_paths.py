"""A fast path serves only the class that wrote it."""

from collections.abc import Iterable


def drop_inherited(subclass: type, base: type, fast_paths: Iterable[str]) -> None:
    """Give `subclass` the general methods of `base`, where it has none of its own.

    A fast path restates what its class computes. A subclass may compute something
    else, and calibration and prediction would then follow two different rules.
    """
    for name in fast_paths:
        if name not in vars(subclass):
            setattr(subclass, name, getattr(base, name))
