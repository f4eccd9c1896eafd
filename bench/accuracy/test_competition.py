"""The ATT on the ACIC 2016 competition's data sets, compared with the competition's entries."""

import numpy as np
import pandas as pd

import nnci
from bench.accuracy import panel
from bench.accuracy.cache import measure_draws


def estimate_att(setting):
    data = panel.load_acic2016_competition(setting)
    model = nnci.NNDragonnet(random_state=setting).fit(data.X, data.y, treatment=data.treatment)
    att = model.ate("treated")
    return {
        "true_att": float(data.true_effect[data.treatment == 1].mean()),
        "outcome_sd": float(data.y.std()),
        "estimate": att.value,
        "low": att.interval[0],
        "high": att.interval[1],
    }


def test_att_error_and_coverage_meet_their_targets(data_home, report):
    entries = pd.read_csv(data_home / "acic2016_competition" / "entries.csv")
    settings = entries.setting.unique().tolist()
    results = pd.DataFrame(measure_draws("competition", estimate_att, settings), index=settings)

    entries = entries.join(results, "setting")
    squared_errors = ((entries.satt - entries.true_att) / entries.outcome_sd) ** 2
    entry_rmse = np.sqrt(squared_errors.groupby(entries.method).mean())
    rmse = np.sqrt((((results.estimate - results.true_att) / results.outcome_sd) ** 2).mean())
    coverage = results.true_att.between(results.low, results.high).mean()
    report(
        "RMSE of the ATT, in outcome SDs",
        sets=len(results),
        nnci=f"{rmse:.4f}",
        coverage=f"{coverage:.0%}",
        best_entry=f"{entry_rmse.min():.4f} ({entry_rmse.idxmin()})",
    )
    assert rmse <= 0.0085
    assert coverage >= 0.92
