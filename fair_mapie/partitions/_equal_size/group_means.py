"""Each group's mean set size on some rows, and how well those rows tell it."""

import numpy as np
from scipy import sparse

from fair_mapie._core.calibration import Calibration
from fair_mapie._typing import Floats, Ints


class GroupMeans:
    """Averages over the groups that have any of `rows`, which `present` lists."""

    def __init__(self, calibration: Calibration, rows: Ints) -> None:
        groups = calibration.group_columns[rows]
        n_rows, n_attributes = groups.shape
        n_groups = len(calibration.group_keys)
        # A row for each group, with a 1 in the columns of its members.
        starts = n_attributes * np.arange(n_rows + 1)
        members = sparse.csc_array(
            (np.ones(groups.size), groups.ravel(), starts), shape=(n_groups, n_rows)
        )
        self._members = members
        counts = np.bincount(groups.ravel(), minlength=n_groups)
        self.present = np.flatnonzero(counts)
        self.counts = counts[self.present]
        self.shares = self.counts / n_rows

        attribute_of = np.empty(n_groups, dtype=np.intp)
        attribute_of[groups] = np.arange(n_attributes)
        # For each attribute, the positions of its groups in `present`.
        self.attributes = [
            np.flatnonzero(attribute_of[self.present] == a) for a in range(n_attributes)
        ]

        self._people = None
        if calibration.people is not None:
            _, self._people = np.unique(calibration.people[rows], return_inverse=True)
            pairs = self._people[:, None].astype(np.int64) * n_groups + groups
            pairs, n_own = np.unique(pairs, return_counts=True)
            squares = np.bincount(pairs % n_groups, n_own**2.0, n_groups)
            # The chance that two random rows of a group are of one person.
            self._same_person = squares[self.present] / self.counts**2.0

    def of(self, values: Floats) -> Floats:
        """Return the groups' means of values of shape (n_rows,) or (n_rows, any)."""
        sums = (self._members @ values)[self.present]
        return (sums.T / self.counts).T

    def deviations(self, values: Floats) -> Floats:
        """Return each group's mean, less that of all rows."""
        return self.of(values) - values.mean(axis=0)

    def errors(self, sizes: Floats) -> Floats:
        """Return the standard errors of the groups' means.

        The variance is that of all rows, since a small group can't tell its own.
        """
        variance = sizes.var()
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
        return np.max(gaps, axis=0)

    def doubts(self, sizes: Floats) -> Floats:
        """Return the share of each group's deviation that is put down to chance.

        That is empirical Bayes: the more a group's error outweighs the real spread
        between its attribute's groups, the less of its deviation is believed.
        """
        # A large group is much of the mean that it is compared with.
        noise = self.errors(sizes) ** 2 * (1 - self.shares)
        excess = self.deviations(sizes) ** 2 - noise
        spread = np.zeros(len(noise))
        for own in self.attributes:
            # By plain means, tiny groups could hide a spread that large ones show; by
            # shares, the largest group could hide that of the others.
            spread[own] = max(0, excess[own].mean(), self.shares[own] @ excess[own])
        return noise / np.maximum(spread + noise, np.finfo(np.float64).tiny)

    def chance_deviations(self, sizes: Floats) -> Floats:
        """Return the part of each group's deviation that is put down to chance."""
        chance = self.doubts(sizes) * self.deviations(sizes)
        for own in self.attributes:
            # Deviations from the mean of all rows add up to 0.
            chance[own] -= self.shares[own] @ chance[own]
        return chance
