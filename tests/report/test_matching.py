"""The report of a matched design: its order, escaping and small-count suppression."""

import numpy as np
import pandas as pd
import pytest

import nnci
from nnci.report.matching import analyze_matches
from tests.matching.synthetic import make_study
from tests.report.parsing import ParsedPage, collect_all_text, round_trip_summary

X, T, Y = make_study(n=600)
FRAME = pd.DataFrame(X, columns=["site", "a", "b", "c"])


def test_imbalance_precedes_the_estimate_and_names_are_escaped():
    name = "<script>{{ 7 * 7 }}</script>"
    matches = nnci.match(FRAME.assign(**{name: np.sin(np.arange(600)) + T}), treatment=T)
    analysis = analyze_matches(matches, pd.Series(Y, name="<b>y"))
    page = ParsedPage(analysis.to_html())
    assert analysis.sentences()[0].startswith("Balance is poor")
    assert page.text.index("Balance is poor") < page.text.index("Average effect on <b>y")
    assert name in page.text and "script" not in page.tags and not page.links
    assert round_trip_summary(analysis)["ate"]["value"] == analysis.ate.value


def test_an_imbalanced_rare_category_is_suppressed():
    kind = np.where(np.arange(600) % 2, "north", "south").astype(object)
    kind[np.flatnonzero(T)[:4]] = "secret"
    matches = nnci.match(pd.DataFrame({"kind": kind, "site": X[:, 0]}), treatment=T)
    assert "secret" in matches.cautions[0]
    analysis = analyze_matches(matches, Y)
    assert "secret" not in collect_all_text(analysis)
    assert analysis.cautions[0].startswith("Balance is poor on a covariate or category")


def test_small_counts_and_their_complements_are_suppressed():
    farthest = np.sort(nnci.match(X, treatment=T).pairs.distance)[-4:-2].mean()
    matches = nnci.match(X, treatment=T, caliper=farthest)
    assert len(matches.unmatched) == 3
    analysis = analyze_matches(matches, incomplete_count=2)
    text = collect_all_text(analysis)
    assert f"fewer than 5 of the {T.sum()} treated rows" in text
    assert "before matching: fewer than 5." in text and "all but fewer than 5" in text
    assert f" {T.sum() - 3}" not in text


@pytest.mark.parametrize("options", [{}, {"replace": False}, {"replace": False, "k": 2}])
def test_no_statistic_discloses_a_small_unmatched_count(options):
    X, t, y = make_study(n=600, treated_fraction=0.1)
    published = []
    for n_unmatched in (1, 2, 3, 4):
        site = np.zeros(600)
        site[np.flatnonzero(t)[:n_unmatched]] = 1
        table = np.column_stack([site, X[:, 1].round(), X[:, 0]])
        matches = nnci.match(table, treatment=t, exact=0, drop_unmatched=True, **options)
        analysis = analyze_matches(matches, y)
        assert len(matches.unmatched) == n_unmatched
        assert analysis.ate.degrees_of_freedom <= matches.sample.degrees_of_freedom
        published.append(
            (analysis.ate.degrees_of_freedom, analysis.arms[1], options and analysis.arms)
        )
    assert published == published[:1] * 4


def test_a_small_arm_has_no_label_balance_or_estimate():
    arm = np.where(np.arange(600) < 3, "secret", "usual")
    analysis = analyze_matches(nnci.match(X, treatment=arm, control="usual"), Y)
    assert (analysis.ate, analysis.balance) == (None, None)
    assert "Cannot be estimated" in collect_all_text(analysis) and "secret" not in collect_all_text(
        analysis
    )


def test_a_binary_outcome_is_in_percentage_points():
    analysis = analyze_matches(nnci.match(X, treatment=T), Y > 1)
    assert f"is {100 * analysis.ate.value:.1f} percentage points" in str(analysis)
