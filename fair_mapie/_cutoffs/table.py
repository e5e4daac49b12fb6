"""The table of cut-offs, and its JSON."""

import json
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from importlib import import_module
from math import isfinite
from typing import Any, Self

import numpy as np
import pandas as pd

from fair_mapie._cutoffs.extract import NEVER, check_is_table, find_cutoffs, list_groups
from fair_mapie._inputs.blocks import read_rows
from fair_mapie._inputs.columns import check_aligned, preview
from fair_mapie._inputs.encoding import encode_groups
from fair_mapie._inputs.groups import Groups
from fair_mapie._inputs.probabilities import read_class_probabilities
from fair_mapie._typing import Bools, Data, Ints
from fair_mapie.model_selection._pipelines import reach
from fair_mapie.partitions import DecideOrDefer
from fair_mapie.partitions._decide.cases import top_labels

FORMAT_VERSION = 1
_OPTIONS = {
    "rule": ["each_label", "top_label"],
    "unseen_groups": ["error", "full_set"],
    "empty_sets": ["keep", "top_label"],
}


@dataclass(frozen=True)
class Cutoffs:
    """A fitted rule as a table: a cut-off probability for each group and label.

    It gives the estimator's very sets from the model's probabilities, holds no rows,
    and is saved as JSON that every later release reads. Make one with
    :meth:`from_estimator` or :meth:`from_json`. :doc:`/in_production` has the format,
    whose fields are this object's attributes.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from fair_mapie import Cutoffs, FairConformalClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> clf = FairConformalClassifier(GaussianNB(), recalibrate=False).fit(X, y)
    >>> saved = Cutoffs.from_json(Cutoffs.from_estimator(clf).to_json())
    >>> bool((saved.predict_mask(clf.predict_proba(X)) == clf.predict_mask(X)).all())
    True
    """

    written_by: str
    date: str
    confidence_level: float | None
    guarantee: str
    rule: str
    unseen_groups: str
    empty_sets: str
    labels: list[Any]
    attributes: list[Any]
    groups: list[list[Any]] = field(repr=False)
    cutoffs: list[list[float]] = field(repr=False)

    def __post_init__(self) -> None:
        for name, options in _OPTIONS.items():
            if getattr(self, name) not in options:
                raise ValueError(f"{name} must be one of {preview(options)}")
        labels = self.labels
        if not isinstance(labels, list) or len(set(labels)) < len(labels):
            raise ValueError("labels must list each label once")
        if len(set(map(tuple, self.groups))) < len(self.groups):
            raise ValueError("groups must list each group once")
        if {len(group) for group in self.groups} != {len(self.attributes)}:
            raise ValueError("each of groups must have a value for each attribute")
        if [len(row) for row in self.cutoffs] != [len(self.labels)] * len(self.groups):
            raise ValueError("cutoffs must have a number for each group and label")
        for row in self.cutoffs:
            are_numbers = set(map(type, row)) <= {int, float}
            if not are_numbers or not all(0 <= value <= NEVER for value in row):
                raise ValueError(
                    f"cutoffs must be numbers from 0 to 2; got {preview(row)}"
                )

    @classmethod
    def from_estimator(cls, estimator: Any) -> Self:
        """Take the rule of a fitted estimator.

        Parameters
        ----------
        estimator : estimator
            A conformal classifier, or a Pipeline or search that ends in one. It needs
            one model, one level, the score ``"lac"`` and no recalibration. It can't
            use ``Backward``, a partition of your own, or a form of ``EqualSetSize``
            that learns an offset for each row.

        Returns
        -------
        cutoffs : Cutoffs
            Its rule.
        """
        predictor, _ = reach(estimator)
        check_is_table(predictor)
        partition, settings = predictor.partition, predictor.settings
        decides = isinstance(partition, DecideOrDefer)
        by_top = decides and len(partition.classes_) > 2
        groups = list_groups(predictor)
        cutoffs = find_cutoffs(predictor, groups, by_top)
        groups = None if groups is None else _as_json_groups(groups)
        return cls(
            written_by=f"fair_mapie {import_module('fair_mapie').__version__}",
            date=datetime.now(UTC).date().isoformat(),
            confidence_level=None if decides else float(settings.levels[0]),
            guarantee=partition.guarantee_,
            rule="top_label" if by_top else "each_label",
            unseen_groups=settings.handle_unknown,
            empty_sets="keep" if settings.allow_empty else "top_label",
            labels=[_as_json(label) for label in partition.classes_],
            attributes=[] if groups is None else list(groups.names),
            groups=[[]] if groups is None else list(map(list, groups.key_tuples)),
            cutoffs=cutoffs.tolist(),
        )

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Read what :meth:`to_json` wrote, in this or any earlier release.

        Parameters
        ----------
        text : str
            The JSON itself, and not the name of a file.

        Returns
        -------
        cutoffs : Cutoffs
            The saved rule.
        """
        try:
            # As bytes, it may start with the mark that Windows editors add.
            fields = dict(json.loads(text.encode() if isinstance(text, str) else text))
            version = fields.pop("format_version", None)
            if type(version) is not int or version < 1:
                raise ValueError("it has no format_version")
            if version <= FORMAT_VERSION:
                return cls(**fields)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"text is damaged, or isn't the JSON of Cutoffs: {error}. Pass the "
                "whole content of the file that to_json wrote."
            ) from error
        raise ValueError(
            f"text has format_version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade fair_mapie."
        )

    def to_json(self) -> str:
        """Write the rule, with every digit of each cut-off.

        Returns
        -------
        text : str
            JSON in ASCII, without infinity or NaN.
        """
        fields = {"format_version": FORMAT_VERSION} | asdict(self)
        return json.dumps(fields, indent=1, allow_nan=False)

    def to_frame(self) -> pd.DataFrame:
        """Show the cut-offs.

        Returns
        -------
        table : DataFrame of shape (n_groups, n_classes)
            The lowest probability at which a label is in the set or, if `rule` is
            ``"top_label"``, is decided. 2 is never. The index has missing values for
            rows that lack an attribute.
        """
        columns = pd.Index(self.labels, name="label")
        return pd.DataFrame(self.cutoffs, self._known().index, columns)

    def predict_mask(self, proba: Data, *, sensitive_features: Data = None) -> Bools:
        """Give the sets that the estimator would.

        Parameters
        ----------
        proba : array-like of shape (n_samples, n_classes)
            The model's probabilities, in the order of `labels` or in named columns.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            The groups, if the rule has `attributes`.

        Returns
        -------
        mask : ndarray of shape (n_samples, n_classes)
            True where the label is in the set. Columns follow `labels`.
        """
        check_aligned(proba=proba, sensitive_features=sensitive_features)
        proba = read_rows(read_class_probabilities(proba, self.labels, "proba"))
        rows = self._locate(sensitive_features, len(proba))
        mask = proba >= np.array(self.cutoffs, dtype=np.float64)[rows]
        if self.rule == "top_label":
            is_top = top_labels(proba)[:, None] == np.arange(len(self.labels))
            is_decided = np.any(mask & is_top, axis=1, keepdims=True)
            mask = is_top | ~is_decided
        mask[rows < 0] = True
        if self.empty_sets == "top_label":
            empty = np.flatnonzero(~mask.any(axis=1))
            mask[empty, proba[empty].argmax(axis=1)] = True
        return mask

    def _known(self) -> Groups:
        if not self.attributes:
            return Groups.of_everyone(0)
        keys = [tuple(key) if len(key) > 1 else key[0] for key in self.groups]
        return Groups(np.arange(len(keys)), keys, tuple(self.attributes))

    def _locate(self, sensitive_features: Data, n_rows: int) -> Ints:
        """Return each row's position in `groups`, or -1 for an unseen group."""
        if not self.attributes:
            return np.zeros(n_rows, dtype=np.intp)
        given = encode_groups(sensitive_features, n_rows, allow_missing=True)
        rows = _as_json_groups(given).codes_in(self._known())
        if self.unseen_groups == "error" and np.any(rows < 0):
            unseen = given.take(np.flatnonzero(rows < 0)).without_empty()
            raise ValueError(
                f"sensitive_features holds {preview(unseen.keys)}, for which there are "
                "no cut-offs. Calibrate on rows of every group, or with "
                "handle_unknown='full_set'."
            )
        return rows


def _as_json(value: Any) -> Any:
    """Keep what JSON has a type for. All else, such as a band of ages, becomes text."""
    is_number = isinstance(value, int | float) and isfinite(value)
    return value if is_number or isinstance(value, str | None) else str(value)


def _as_json_groups(groups: Groups) -> Groups:
    keys = [tuple(map(_as_json, key)) for key in groups.key_tuples]
    return replace(
        groups,
        keys=[key if len(key) > 1 else key[0] for key in keys],
        names=tuple(map(_as_json, groups.names)),
    )
