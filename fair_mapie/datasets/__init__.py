"""Tasks on which prediction sets differ between groups."""

from fair_mapie.datasets._acs import fetch_acs_income_brackets
from fair_mapie.datasets._adult import load_adult_occupation

__all__ = ["fetch_acs_income_brackets", "load_adult_occupation"]
