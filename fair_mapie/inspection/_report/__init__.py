"""An audit for a reader.

- `reading` orders the sentences. `findings` words those on gaps, `verdicts` those on
  targets, `overall` those on all rows, and `naming` the groups in all of them.
- `tables` turns the frames into text, for the rows that `selection` picks.
- `rendering` prints the sentences and the tables.
- `page` is the file for a committee. It adds the plots of `figures`, what `record` kept
  of the audit, and what `method` reads from the estimator.
"""
