"""From a row's probabilities to each label's cells and transformed score, z."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.table import ScoreTable
from fair_mapie._core.transform import ROUNDING, Identity, Invertible, Transform
from fair_mapie._inputs.blocks import check_row_by_row, read_rows, row_blocks
from fair_mapie._inputs.columns import preview
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.conformity_scores import BaseScore
from fair_mapie.conformity_scores._base import TOLERANCE, check_scores


@dataclass(frozen=True)
class CellScorer:
    """All that a partition fixes before it sets thresholds."""

    score: BaseScore
    transform: Transform
    assign_cells: Callable[[Floats, Ints], Ints]
    n_cells: int
    blind: bool
    # The partition's name, for errors.
    name: str

    def cells(self, proba: Floats, groups: Ints) -> list[Ints]:
        """Return the labels' cells. Attributes that are taken apart give one each."""
        by_attribute: list[Ints] = []
        for column in [groups] if groups.ndim == 1 else groups.T:
            given = np.asarray(self.assign_cells(proba, column))
            if not _are_cells(given, proba.shape, self.n_cells):
                raise ValueError(
                    f"{self.name}.assign_cells must return integers from 0 to "
                    f"{self.n_cells - 1}, of shape (n_samples or 1, n_classes or 1); "
                    f"got {given.dtype} of shape {given.shape}: "
                    f"{preview(np.unique(given))}."
                )
            by_attribute.append(given.astype(np.intp, copy=False))
        return by_attribute

    def z(self, proba: Floats, groups: Ints) -> Floats:
        """Return the z of new rows, which get the benefit of any rounding."""
        scores = self.score.checked_scores(proba) - TOLERANCE
        if isinstance(self.transform, Identity):
            return scores
        return self._transform(scores, proba, groups) - ROUNDING

    def select(
        self, proba: Floats, groups: Ints, thresholds: Floats, out: Bools
    ) -> None:
        """Mark the labels whose z is within `thresholds`. Levels come first."""
        if isinstance(self.transform, Invertible):
            on_scores = self.transform.invert(thresholds, proba, groups)
            if on_scores is not None:
                self.score.select(proba, on_scores, out)
                return
        np.less_equal(self.z(proba, groups), thresholds, out=out)

    def tabulate(self, calibration: Calibration, rows: Ints) -> ScoreTable:
        """Sort the z of some rows' true labels into their cells."""
        if isinstance(self.transform, Identity):
            z = calibration.scores[rows]
        else:
            z = self._true_z(calibration, rows)
        cells = self.transform.count_in(rows, self._true_cells(calibration, rows))
        return calibration.tabulate(rows, z, cells, self.n_cells)

    def _transform(self, scores: Floats, proba: Floats, groups: Ints) -> Floats:
        z = self.transform.apply(scores, proba, groups)
        z = check_scores(z, scores, f"{type(self.transform).__name__}.apply")
        # A label within its floor is in every set.
        return np.where(scores == -np.inf, -np.inf, z)

    def _true_z(self, calibration: Calibration, rows: Ints) -> Floats:
        # The transform must treat these rows as it will treat new ones.
        groups = np.zeros_like(rows) if self.blind else calibration.groups[rows]
        z = np.empty(len(rows))
        for part, proba in row_blocks(calibration.proba, rows, checked=True):
            scores = self.score.checked_scores(proba)
            y = calibration.y[rows[part]]
            true_labels = np.arange(len(proba)), y
            if calibration.floors is not None:
                scores[true_labels] = self.score.score_true_labels(proba, y)
            if self.transform.same_for_all_labels:
                scores = scores[true_labels][:, None]
                true_labels = true_labels[0], np.zeros_like(y)
            z[part] = self._transform(scores, proba, groups[part])[true_labels]

        if len(rows):
            head = read_rows(calibration.proba, rows[:8])
            name = type(self.transform).__name__
            check_row_by_row(lambda i: self.z(head[i], groups[i]), len(head), name)
        return z

    def _true_cells(self, calibration: Calibration, rows: Ints) -> Ints:
        """Return the cells of the true labels, of shape (n_rows, n_attributes)."""
        head = read_rows(calibration.proba[:8])
        check_row_by_row(
            lambda i: self.cells(head[i], calibration.groups[i])[0] + 0 * head[i],
            len(head),
            f"partition {self.name}",
        )
        # Reading all rows needs no copy, which reading just these would.
        cells = np.empty(calibration.group_columns.shape, dtype=np.intp)
        for part, proba in row_blocks(calibration.proba, checked=True, scale=16):
            true_labels = np.arange(len(proba)), calibration.y[part]
            by_attribute = self.cells(proba, calibration.groups[part])
            for own, column in zip(by_attribute, cells[part].T, strict=True):
                column[:] = np.broadcast_to(own, proba.shape)[true_labels]
                if calibration.is_new is not None:
                    # A new label is in its row's cell, but in no known label's.
                    by_label = (own != own[:, :1]).any(axis=1)
                    column[calibration.is_new[part] & by_label] = -1

        # A row counts once in a cell, even if several attributes put it there.
        cells = cells.take(rows, axis=0)
        for earlier, later in combinations(cells.T, 2):
            later[later == earlier] = -1
        return cells


def _are_cells(cells: Ints, shape: tuple[int, ...], n_cells: int) -> bool:
    if cells.dtype.kind not in "iub" or cells.ndim != 2:
        return False
    if cells.shape[0] not in (1, shape[0]) or cells.shape[1] not in (1, shape[1]):
        return False
    # As unsigned, a negative cell is too large, so one pass checks both ends.
    unsigned = cells.astype(np.intp, copy=False).view(np.uintp)
    return bool(unsigned.max() < n_cells)
