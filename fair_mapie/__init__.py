"""Conformal prediction sets that are fair in their effects."""

__version__ = "0.1.0"
