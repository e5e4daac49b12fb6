"""An audit for a reader.

- `reading` orders the sentences. `findings` words those on gaps, `verdicts` those on
  targets, and `naming` the groups in both.
- `tables` turns the frames into text, for the rows that `selection` picks.
- `rendering` prints the sentences and the tables. `page` adds the plots, for a file.
"""
