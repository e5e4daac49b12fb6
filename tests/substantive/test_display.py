import matplotlib.pyplot as plt
import numpy as np
import pytest

from fair_mapie.substantive import StudyDisplay
from tests.substantive.simulation import SKILLS, simulate


@pytest.fixture(scope="module")
def trials():
    return simulate([[1], [4]], SKILLS, 80, 0, repeats=2, methods=["m", "n"])


def test_the_plot_shows_the_results_numbers(trials):
    ax = plt.subplots()[1]
    display = StudyDisplay.from_trials(trials, ax=ax, confidence_level=0.9)
    assert display.ax_ is ax
    assert ax.get_title() == "Simulated gain from the sets, with 90% intervals"
    for group, (markers, _, (bars,)) in enumerate(display.errorbars_):
        expected = display.result.odds_ratios.xs(group, level="group")
        np.testing.assert_allclose(list(markers.get_xdata()), expected["odds_ratio"])
        ends = np.array(bars.get_segments())[:, :, 0]
        np.testing.assert_allclose(ends, expected[["low", "high"]])
    second = ax.get_yticklabels()[1].get_text()
    assert second.startswith(f"n\nmaxROR {display.result.max_ror['n']:.2f}")


def test_users_names_stay_text(trials):
    named = trials.assign(
        group=trials["group"].map({0: r"$\oops{$", 1: "_<script>"}),
        arm=trials["arm"].replace("m", "$5^ to $9^"),
    )
    display = StudyDisplay.from_trials(named)
    display.figure_.canvas.draw()
    legend = [text.get_text() for text in display.ax_.get_legend().get_texts()]
    assert legend == [r"\$\oops{\$", " _<script>"]
