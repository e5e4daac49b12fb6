"""Each group's mean set size on some rows, and how well those rows tell it."""

import numpy as np
from scipy import sparse

from fair_mapie._core.calibration import Calibration
from fair_mapie._inputs.people import take
from fair_mapie._typing import Floats, Ints


def memberships(groups: Ints, n_groups: int, values: Floats) -> sparse.csc_array:
    """Return a row for each group, with its members' values in their columns."""
    n_rows, n_attributes = groups.shape
    starts = np.arange(0, groups.size + 1, n_attributes)
    entries = np.repeat(values, n_attributes)
    return sparse.csc_array((entries, groups.ravel(), starts), shape=(n_groups, n_rows))


def to_dense(matrix: Floats | sparse.csc_array) -> Floats:
    """Return a product of matrices as an array, even if both were sparse."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


class GroupMeans:
    """Averages over the groups that have any of `rows`, which `present` lists.

    They are weighted, if the rows are. A row that lacks an attribute is left out of it.
    """

    def __init__(self, calibration: Calibration, rows: Ints) -> None:
        groups = calibration.group_columns[rows]
        n_rows, n_attributes = groups.shape
        n_groups = len(calibration.group_keys)
        weights = take(calibration.weights, rows)
        if weights is None:
            weights = np.ones(n_rows)
        self.row_shares = weights / weights.sum()
        self._members = memberships(groups, n_groups, weights)
        totals = self._members @ np.ones(n_rows)
        totals[calibration.missing_value_groups] = 0
        self.present = np.flatnonzero(totals)
        self._totals = totals[self.present]
        # How many rows of equal weight each group is worth.
        self.counts = self._totals**2 / (self._members @ weights)[self.present]

        attribute_of = np.empty(n_groups, dtype=np.intp)
        attribute_of[groups] = np.arange(n_attributes)
        # For each attribute with any answers, the positions of its groups in `present`.
        attribute_of = attribute_of[self.present]
        self.attributes = [
            np.flatnonzero(attribute_of == a) for a in np.unique(attribute_of)
        ]
        # Each group's share of those who answered its attribute.
        answered = np.bincount(attribute_of, self._totals)
        self.shares = self._totals / answered[attribute_of]

        self._people = None
        if calibration.people is not None:
            _, self._people = np.unique(calibration.people[rows], return_inverse=True)
            by_person = memberships(self._people[:, None], n_rows, np.ones(n_rows))
            # Each person's weight in each group.
            own_weights = self._members @ by_person.T
            squares = own_weights.power(2) @ np.ones(n_rows)
            # The chance that two random rows of a group are of one person.
            self._same_person = squares[self.present] / self._totals**2

    def of(self, values: Floats) -> Floats:
        """Return the groups' means of values of shape (n_rows,) or (n_rows, any)."""
        sums = to_dense(self._members @ values)[self.present]
        return (sums.T / self._totals).T

    def overall(self, values: Floats) -> Floats:
        """Return the mean of all rows, which are on the first axis."""
        return self.row_shares @ values

    def deviations(self, values: Floats) -> Floats:
        """Return each group's mean, less that of all who answered its attribute."""
        return self._centre(self.of(values))

    def standard_errors(self, sizes: Floats) -> Floats:
        """Return the standard errors of the groups' means.

        The variance is that of all rows, since a small group can't tell its own.
        """
        variance = self.overall((sizes - self.overall(sizes)) ** 2)
        if self._people is None:
            return np.sqrt(variance / self.counts)
        # What a person's rows share averages out only over people.
        n_own = np.bincount(self._people)
        own_means = np.bincount(self._people, sizes) / n_own
        squares = ((sizes - own_means[self._people]) ** 2).sum()
        within = min(variance, squares / max(len(sizes) - len(n_own), 1))
        return np.sqrt(within / self.counts + (variance - within) * self._same_person)

    def gap(self, means: Floats) -> Floats:
        """Return the largest of the attributes' gaps. Groups are on the last axis."""
        gaps = [np.ptp(means[..., own], axis=-1) for own in self.attributes]
        return np.max(gaps, axis=0, initial=0)

    def shrinkage(self, sizes: Floats) -> Floats:
        """Return the share of each group's deviation that is put down to chance.

        That is empirical Bayes: the more a group's error outweighs the real spread
        between its attribute's groups, the less of its deviation is believed.
        """
        # A large group is much of the mean that it is compared with.
        noise = self.standard_errors(sizes) ** 2 * (1 - self.shares)
        excess = self.deviations(sizes) ** 2 - noise
        spread = np.zeros(len(noise))
        for own in self.attributes:
            # By plain means, tiny groups could hide a spread that large ones show; by
            # shares, the largest group could hide that of the others.
            spread[own] = max(0, excess[own].mean(), self.shares[own] @ excess[own])
        return noise / np.maximum(spread + noise, np.finfo(np.float64).tiny)

    def chance_deviations(self, sizes: Floats) -> Floats:
        """Return the part of each group's deviation that is put down to chance."""
        return self._centre(self.shrinkage(sizes) * self.deviations(sizes))

    def _centre(self, by_group: Floats) -> Floats:
        """Subtract each attribute's mean, in place."""
        for own in self.attributes:
            by_group[own] -= self.shares[own] @ by_group[own]
        return by_group
