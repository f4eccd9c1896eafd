import numpy as np

from nnci.inference import joint_effects
from nnci.report import analyze
from tests.report.factories import fit_linear_model, make_trial
from tests.report.parsing import ParsedPage, get_page_text, round_trip_summary


def test_each_arm_is_published_against_the_control_alone_and_jointly():
    X, y, arm = make_trial(effects=(1, 0, 3))
    model = fit_linear_model(X, y, arm.replace({"c": "<i>c</i>"}), control="b")
    analysis = analyze(model, level=0.9)
    summary, page = round_trip_summary(analysis), ParsedPage(analysis.to_html())
    assert summary["ate"] is None and "3 arms" in summary["reason"]
    assert list(summary["comparisons"]) == ["<i>c</i>", "a"]
    joint = joint_effects(model.cross_fit(), level=0.9)
    for (label, result), line in zip(
        summary["comparisons"].items(), analysis.sentences(), strict=False
    ):
        assert result["ate"] == model.ate(level=0.9, arm=label).to_json()
        assert result["joint"] == joint[label].to_json()
        pointwise, simultaneous = (
            "{:.3f} to {:.3f}".format(*result[k]["interval"]) for k in ("ate", "joint")
        )
        assert (
            f"({label} against b)" in line
            and f"interval {pointwise}; simultaneous {simultaneous})" in line
        )
        assert pointwise in page.text and simultaneous in page.text
    assert "i" not in page.tags and "details" in page.tags


def test_poor_overlap_affects_only_its_own_comparison():
    X, y, arm = make_trial(3000)
    arm[(arm == "c") & (X.age > 0)] = "a"
    analysis = analyze(fit_linear_model(X.assign(old=X.age > 0), y, arm, control="a"))
    estimable, unsupported = analysis.comparisons.values()
    assert estimable.ate and estimable.joint is None
    assert unsupported.ate is None and "treated" in unsupported.estimates
    assert "(ATT) of drug (c against a) on recovery is" in str(analysis)
    assert "where old is True, none is in arm c." in str(analysis)
    assert "Caution: For c against a: " in str(analysis)
    assert f"The ATE cannot be estimated. {unsupported.reason}" in get_page_text(analysis)


def test_significance_follows_the_simultaneous_interval():
    _, y, arm = make_trial()
    before = analyze(
        fit_linear_model(None, y, arm, control="a", propensity="randomized")
    ).comparisons["b"]
    y -= (arm == "b") * np.mean([before.ate.interval[0], before.joint.interval[0]])
    analysis = analyze(fit_linear_model(None, y, arm, control="a", propensity="randomized"))
    assert analysis.comparisons["b"].ate.interval[0] > 0
    first, second, *_ = analysis.sentences()
    assert "simultaneous interval includes zero" in first and "includes zero" not in second
