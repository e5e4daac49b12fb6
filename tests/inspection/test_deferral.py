import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fair_mapie.inspection import DeferralDisplay
from tests.helpers import draw

PROBA, Y, GROUPS = draw(np.random.default_rng(0), 900, n_classes=3, n_groups=2)


@pytest.mark.parametrize("proba", [PROBA, PROBA.round(2)], ids=["distinct", "tied"])
def test_each_point_is_what_its_threshold_would_decide(proba):
    curves = DeferralDisplay.from_predictions(
        Y, proba, sensitive_features=GROUPS
    ).curves
    expected = []
    for (label, group), threshold in curves["threshold"].items():
        reaches = (proba.argmax(axis=1) == label) & (proba[:, label] >= threshold)
        decided = reaches & (group == GROUPS)
        rate = decided.sum() / np.sum(group == GROUPS)
        expected.append([decided.sum(), rate, np.mean(Y[decided] != label)])
    assert_allclose(curves[["count", "decision_rate", "decision_error"]], expected)
    # At the lowest thresholds, every case is decided.
    ends = curves["decision_rate"].groupby(["group", "decision"]).last()
    assert_allclose(ends.groupby("group").sum(), [1, 1])


def test_the_lines_are_the_curves_and_names_stay_text():
    names = np.array([r"$\no{maths$", "_b"])
    display = DeferralDisplay.from_predictions(
        Y, PROBA, sensitive_features=names[GROUPS]
    )
    display.figure_.canvas.draw()
    assert len(display.figure_.legends[0].texts) == 2
    steady = display.curves.query("count >= 20")
    for label, ax in enumerate(display.ax_):
        for line, name in zip(ax.lines, names, strict=True):
            curve = steady.loc[label].loc[name]
            assert_allclose(
                line.get_xydata(), curve[["decision_error", "decision_rate"]]
            )

    figure, axes = plt.subplots(3)
    assert display.plot(axes).figure_ is figure
    with pytest.raises(ValueError, match="3 axes"):
        display.plot(axes[:2])


def test_a_frames_columns_are_matched_by_name():
    names = np.array(["a", "b", "c"])
    frame = pd.DataFrame(PROBA, columns=names)[["c", "a", "b"]]
    params = {"sensitive_features": GROUPS, "labels": names}
    by_name = DeferralDisplay.from_predictions(names[Y], frame, **params)
    by_position = DeferralDisplay.from_predictions(names[Y], PROBA, **params)
    pd.testing.assert_frame_equal(by_name.curves, by_position.curves)


def test_of_many_labels_the_most_decided_are_drawn():
    y = np.repeat(np.arange(30), np.arange(30) + 1)
    display = DeferralDisplay.from_predictions(
        y, np.eye(30)[y], sensitive_features=y * 0
    )
    titles = [ax.get_title() for ax in display.ax_]
    assert titles == [f'Decided as "{label}"' for label in range(6, 30)]
    assert "24 of 30" in display.figure_.get_suptitle()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"proba": PROBA[:, 1]}, "a column for each class"),
        ({"proba": np.log(PROBA)}, "apply a softmax"),
        ({"labels": [0, 1]}, "each of the 2 classes"),
        ({"y_true": None}, "needs y_true"),
        (
            {"y_true": pd.Series(Y), "proba": pd.DataFrame(PROBA)[::-1]},
            "different orders",
        ),
    ],
)
def test_bad_input_is_refused(changes, message):
    arguments = {"y_true": Y, "proba": PROBA, "sensitive_features": GROUPS} | changes
    with pytest.raises(ValueError, match=message):
        DeferralDisplay.from_predictions(**arguments)
