"""Asking a decision maker, from items and sets to a table of trials.

Start from `study.py`: design -> requests and their cache -> matching -> trials.
`benefit.py` takes the same steps for each candidate of a search.
"""
