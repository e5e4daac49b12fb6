"""What a row's offset is linear in: its groups, known or predicted, and difficulty."""

import numpy as np
from scipy import linalg, sparse
from sklearn.linear_model import RidgeCV

from fair_mapie._core.calibration import Calibration
from fair_mapie._inputs.blocks import read_rows, row_slices
from fair_mapie._typing import Floats, Ints
from fair_mapie.partitions._equal_size.group_means import memberships

# The main directions of the probabilities, whose products help to predict the groups.
_N_DIRECTIONS = 10
# The ridge regression holds several copies of its rows, so it reads at most this many.
_MAX_RIDGE_ROWS = 2**15
# Keeps the logarithm of a probability of 0 finite.
_FLOOR = 1e-6
# A group that stands out by fewer standard errors than this may do so by chance.
_CHANCE = 2


def _difficulty(roots: Floats) -> Floats:
    """Return an entropy of each row, from the square roots of its probabilities."""
    # Several times faster than `sum` along short rows.
    return np.log(np.einsum("ij->i", roots))[:, None]


class KnownGroups:
    """Features for a rule that reads the groups: their indicators, and difficulty."""

    def fit_transform(self, calibration: Calibration, rows: Ints) -> sparse.csr_array:
        """Return the rows' features. `reliability` is 1, as they tell each group."""
        n_groups = len(calibration.group_keys)
        groups = calibration.group_columns[rows]
        indicators = memberships(groups, n_groups, np.ones(len(rows))).T
        difficulty = _difficulty(np.sqrt(read_rows(calibration.proba, rows)))
        centred = sparse.csr_array(difficulty - difficulty.mean())
        self.reliability = np.ones(n_groups)
        # In SciPy 1.11, `hstack` gives a matrix, whose `*` is another product.
        return sparse.csr_array(sparse.hstack([indicators, centred]))

    def set_coefficients(self, coefficients: Floats) -> None:
        """Take the solver's result, of shape (n_features, n_levels)."""
        self._by_group = coefficients[:-1]
        self._by_difficulty = coefficients[-1]

    def offsets(self, proba: Floats, groups: Ints) -> Floats:
        """Return any rows' offsets, of shape (n_samples, n_levels)."""
        offsets = _difficulty(np.sqrt(proba)) * self._by_difficulty
        for column in groups.reshape(len(groups), -1).T:
            offsets += self._by_group.take(column, axis=0)
        return offsets


class PredictedGroups:
    """Features for a blind rule: each group's predicted indicator, and difficulty.

    A ridge regression predicts the indicators from the probabilities. The methods are
    as in `KnownGroups`.
    """

    def fit_transform(self, calibration: Calibration, rows: Ints) -> Floats:
        """Return the rows' features, each from a regression that left that row out.

        Otherwise small groups would seem far easier to tell apart than on new rows.
        """
        proba = read_rows(calibration.proba, rows)
        roots = np.sqrt(proba)
        self._directions = _main_directions(roots)
        self._centre = roots.mean(axis=0) @ self._directions
        self._pairs = np.triu_indices(len(self._centre))
        difficulty = _difficulty(roots)
        del roots

        indicators = np.zeros((len(rows), len(calibration.group_keys)), dtype=bool)
        np.put_along_axis(indicators, calibration.group_columns[rows], True, axis=1)
        sample = calibration.rng.permutation(len(rows))[:_MAX_RIDGE_ROWS]
        shares = indicators[sample].mean(axis=0)
        coefficients, left_out = leave_one_out_ridge(
            self._predictors(proba[sample]), indicators[sample] - shares
        )
        predictions = np.empty(indicators.shape)
        for part in row_slices(len(rows), len(coefficients), at_least=64):
            predictions[part] = self._predictors(proba[part]) @ coefficients
        predictions -= predictions[sample].mean(axis=0)
        predictions[sample] = left_out

        self.reliability = _reliability(predictions, indicators - shares)
        kept = self.reliability > 0
        self._ridge = coefficients[:, kept]
        return np.hstack([predictions[:, kept], difficulty - difficulty.mean()])

    def set_coefficients(self, coefficients: Floats) -> None:
        n_classes, n_directions = self._directions.shape
        self._by_root, self._by_log, by_product, by_difficulty = np.split(
            self._ridge @ coefficients[:-1], [n_classes, 2 * n_classes, -1]
        )
        # As a quadratic form for each level, prediction needs none of the products.
        self._forms = np.zeros((coefficients.shape[1], n_directions, n_directions))
        self._forms[:, self._pairs[0], self._pairs[1]] = by_product.T
        self._by_difficulty = by_difficulty[0] + coefficients[-1]

    def offsets(self, proba: Floats, groups: Ints) -> Floats:
        roots = np.sqrt(proba)
        offsets = roots @ self._by_root
        offsets += np.log(proba + _FLOOR) @ self._by_log
        offsets += _difficulty(roots) * self._by_difficulty
        along = roots @ self._directions - self._centre
        for level, form in enumerate(self._forms):
            offsets[:, level] += np.einsum("ij,ij->i", along @ form, along)
        return offsets

    def _predictors(self, proba: Floats) -> Floats:
        roots = np.sqrt(proba)
        along = roots @ self._directions - self._centre
        products = along[:, self._pairs[0]] * along[:, self._pairs[1]]
        return np.hstack([roots, np.log(proba + _FLOOR), products, _difficulty(roots)])


def leave_one_out_ridge(predictors: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Return the coefficients, and each row's predictions from all other rows.

    The targets must be centred. The predictors are standardized in place.
    """
    spread = predictors.std(axis=0) + 1e-6
    predictors -= predictors.mean(axis=0)
    predictors /= spread
    ridge = RidgeCV(
        # Directions with under a hundredth of a predictor's variance are shrunk away.
        alphas=[1 + len(predictors) / 100],
        fit_intercept=False,
        # With any scoring, `cv_results_` holds the predictions and not their errors.
        scoring="neg_mean_squared_error",
        store_cv_results=True,
    ).fit(predictors, targets)
    coefficients = np.atleast_2d(ridge.coef_) / spread
    return coefficients.T, ridge.cv_results_.reshape(targets.shape)


def _main_directions(roots: Floats) -> Floats:
    """Return the leading right singular vectors, as columns."""
    n_classes = roots.shape[1]
    leading = n_classes - min(_N_DIRECTIONS, *roots.shape), n_classes - 1
    _, directions = linalg.eigh(roots.T @ roots, subset_by_index=leading)
    # Pickling would reorder a strided view, and so change the last bit of a product.
    return np.ascontiguousarray(directions)


def _reliability(predictions: Floats, indicators: Floats) -> Floats:
    """Return how far each group's members stand out by its predictions, from 0 to 1.

    Offsets that chase a group which stands out by chance only add noise to all sets.
    """
    covariances = (predictions * indicators).mean(axis=0)
    errors = predictions.std(axis=0) * indicators.std(axis=0) / len(indicators) ** 0.5
    z = np.divide(covariances, errors, out=np.zeros(len(errors)), where=errors > 0)
    return 1 - (_CHANCE / np.maximum(z, _CHANCE)) ** 2
