"""The Display of the gap's decomposition against the number of clusters."""

from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any, Self

from sklearn.base import clone

from fair_mapie._estimators.classifier import FairConformalClassifier
from fair_mapie._inputs.columns import check_aligned
from fair_mapie._plotting import COLORS, MARKERS, get_axes, plain_text
from fair_mapie._typing import Axes, Data
from fair_mapie.inspection._decomposition import GapDecomposition, decompose
from fair_mapie.inspection._rows import AuditRows
from fair_mapie.partitions import LabelClustered

# For each field of a GapDecomposition: its legend entry, line style and colour.
_LINES = {
    "bound": ("Bound: the sum of the three terms", "--", COLORS[0]),
    "within_clusters": ("Spread inside clusters", ":", COLORS[1]),
    "across_clusters": ("Spread across clusters", ":", COLORS[2]),
    "same_label": ("Same-label gap", ":", COLORS[3]),
    "gap": ("Gap in mean set size", "-", "black"),
}


class GapDecompositionDisplay:
    """A gap in set size, its bound and the bound's terms, by number of label clusters.

    Parameters
    ----------
    decompositions : dict of int to GapDecomposition
        For each number of clusters, the result of :func:`decompose_set_size_gap`. The
        plot shows absolute values.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.naive_bayes import MultinomialNB
    >>> from fair_mapie import FairConformalClassifier
    >>> from fair_mapie.inspection import GapDecompositionDisplay
    >>> X, y = load_digits(return_X_y=True)
    >>> clf = FairConformalClassifier(MultinomialNB(), random_state=0)
    >>> display = GapDecompositionDisplay.from_estimator(
    ...     clf.fit(X[:500], y[:500]), X[1300:], y[1300:],
    ...     X_conformalize=X[500:1300], y_conformalize=y[500:1300],
    ...     sensitive_features=X[1300:, 20] > 8, n_clusters=[1, 2, 3],
    ... )
    >>> list(display.decompositions)
    [1, 2, 3]
    """

    def __init__(self, decompositions: Mapping[int, GapDecomposition]) -> None:
        self.decompositions = decompositions

    @classmethod
    def from_estimator(
        cls,
        estimator: FairConformalClassifier,
        X: Data,
        y: Data,
        *,
        X_conformalize: Data,
        y_conformalize: Data,
        sensitive_features: Data,
        n_clusters: Iterable[int] = (1, 2, 3, 4, 5),
        groups: tuple[Any, Any] | None = None,
        sample_weight: Data = None,
        sample_weight_conformalize: Data = None,
        ax: Axes | None = None,
    ) -> Self:
        """Conformalize with each number of label clusters, and plot the gap.

        Parameters
        ----------
        estimator : FairConformalClassifier
            Fitted. Its model and settings are used, and it is left unchanged.
        X : array-like of shape (n_samples, n_features)
            The rows on which to measure the gap.
        y : array-like of shape (n_samples,)
            Their true labels.
        X_conformalize : array-like of shape (n_calibration, n_features)
            Other rows that the model was not trained on.
        y_conformalize : array-like of shape (n_calibration,)
            Their true labels.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            The groups of X.
        n_clusters : list of int, default=(1, 2, 3, 4, 5)
            The numbers of clusters to try.
        groups : tuple of length 2, default=None
            The pair to compare. None takes the extremes at the first number.
        sample_weight : array-like of shape (n_samples,), default=None
            The survey weights of X, with which the gap is measured.
        sample_weight_conformalize : array-like of shape (n_calibration,), default=None
            Those of X_conformalize, with which the thresholds are set.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        display : GapDecompositionDisplay
            The Display, with its numbers.
        """
        if not isinstance(estimator, FairConformalClassifier):
            raise TypeError(
                "estimator must be a fitted FairConformalClassifier, with any Pipeline "
                f"inside it; got {type(estimator).__name__}."
            )
        check_aligned(
            X=X, y=y, sensitive_features=sensitive_features, sample_weight=sample_weight
        )
        template = estimator.partition
        if not isinstance(template, LabelClustered):
            template = LabelClustered()

        # A shallow copy shares the fitted model, and leaves the user's thresholds be.
        clf = copy(estimator)
        decompositions: dict[int, GapDecomposition] = {}
        for count in n_clusters:
            partition = clone(template).set_params(n_clusters=count)
            clf.set_params(partition=partition)
            clf.conformalize(
                X_conformalize, y_conformalize, sample_weight=sample_weight_conformalize
            )
            rows = AuditRows.read(
                y,
                clf.predict_mask(X),
                sensitive_features,
                clf.classes_,
                sample_weight=sample_weight,
                # The labels and the groups are the same each time.
                warn=not decompositions,
            )
            decompositions[count] = decompose(rows, groups, clf.partition_)
            # Keep to the first pair, so that each line is about the same two groups.
            groups = decompositions[count].groups
        return cls(decompositions).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the five lines.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        display : GapDecompositionDisplay
            This Display.
        """
        pairs = {parts.groups for parts in self.decompositions.values()}
        if len(pairs) != 1:
            raise ValueError(
                f"decompositions must all compare one pair of groups; got {pairs}. "
                "Pass the same `groups` to each decompose_set_size_gap."
            )
        ax = get_axes(ax, figsize=(8.5, 4))
        self.ax_ = ax
        self.figure_ = ax.figure

        counts = sorted(self.decompositions)
        decompositions = [self.decompositions[count] for count in counts]
        for field, marker in zip(_LINES, MARKERS, strict=False):
            label, line_style, color = _LINES[field]
            values = [abs(getattr(parts, field)) for parts in decompositions]
            ax.plot(counts, values, line_style, color=color, marker=marker, label=label)

        a, b = pairs.pop()
        title = f"{plain_text(a, 50)}\nagainst {plain_text(b, 50)}"
        ax.set(xlabel="Number of label clusters", ylabel="Labels", ylim=(0, None))
        ax.set_title(title, fontsize="medium")
        ax.locator_params(axis="x", integer=True)
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        return self
