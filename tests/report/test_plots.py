import io
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure

from nnci import NeighborOutcomes, report
from nnci.exceptions import InputError
from tests.report.factories import fit_linear_model, make_observational_study, make_trial


def test_labels_are_not_parsed_as_mathtext():
    names = [r"cost $\frac$", "a $ b $", "x" * 200, "two\nlines"]
    diagnostics = report.analyze(
        fit_linear_model(*make_observational_study(names=names))
    ).diagnostics
    for figure in (
        report.plot_balance(diagnostics.balance),
        report.plot_drivers(diagnostics.drivers),
    ):
        figure.savefig(io.BytesIO(), format="png")  # Parsing these labels would raise here.
        labels = {label.get_text() for label in figure.axes[0].get_yticklabels()}
        assert labels == {*names[:2], "x" * 14 + "…" + "x" * 13, "two lines"}


def test_plots_draw_on_the_given_axes(model):
    analysis = report.analyze(model)
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert report.plot_estimates(analysis.estimates, left) is figure
    assert left.containers[0][2][0].get_segments()[0][:, 0] == pytest.approx(analysis.ate.interval)
    report.plot_overlap(analysis.diagnostics.overlap, right)
    heights = [bar.get_height() for bar in right.containers[0]]
    assert heights == pytest.approx(analysis.diagnostics.overlap.shares[:, 1])


def test_neighbor_plot_draws_the_mean_outcomes():
    X, y, treatment = make_observational_study(200)
    features = NeighborOutcomes().fit(X, y, treatment=treatment)
    neighbors = features.neighbors(X[:3])
    ax = report.plot_neighbors(neighbors, query=2).axes[0]
    assert [line.get_ydata()[0] for line in ax.lines] == pytest.approx(features.transform(X)[2])
    assert np.shape([scatter.get_offsets() for scatter in ax.collections]) == (2, 11, 2)
    with pytest.raises(InputError, match="query"):
        report.plot_neighbors(neighbors, query=3)


def test_neighbor_plot_accepts_any_number_of_arms():
    X, y, arm = make_trial(200, effects=(0, 1, 2, 3))
    features = NeighborOutcomes(arms=list("abcd")).fit(X, y, treatment=arm)
    names = ["_a", r"$\frac$", "c", "d"]
    figure = report.plot_neighbors(features.neighbors(X[:1]), arms=names)
    figure.savefig(io.BytesIO(), format="png")
    ax = figure.axes[0]
    assert [line.get_ydata()[0] for line in ax.lines] == pytest.approx(features.transform(X)[0])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == names


def test_page_does_not_change_matplotlib_state():
    code = """
import sys
from nnci.report import analyze
from tests.report.factories import fit_linear_model, make_observational_study
analysis = analyze(fit_linear_model(*make_observational_study()))
analysis.summary(), analysis.sentences()
assert "matplotlib" not in sys.modules
import matplotlib
before = repr(dict.items(matplotlib.rcParams))
analysis.to_html()
assert repr(dict.items(matplotlib.rcParams)) == before
assert not {"matplotlib.pyplot", "tensorflow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
