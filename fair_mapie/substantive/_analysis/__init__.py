"""Who gained, from a table of trials by models or by people.

Start from `analyze.py`: trials -> odds, by a GEE -> contrasts -> result.
Nothing here knows how the trials were run.
"""
