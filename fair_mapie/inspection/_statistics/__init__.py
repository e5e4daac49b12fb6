"""The audit's numbers. Nothing here words a finding or draws.

The modules build on each other in this order:

- `rows` reads the inputs.
- `intervals` gives one cell's mean an interval.
- `breakdown` divides the rows into cells, and estimates each cell's means.
- `pairs` finds the two cells that differ most, and `gaps` bounds that difference.
- `targets` holds the estimates and the gaps to what the user accepts.
- `tables` puts all of these into frames.

`decomposition` needs only the rows.
"""
