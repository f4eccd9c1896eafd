from functools import partial

import numpy as np
import pytest

import nnci
from nnci.exceptions import InputError, NNCIWarning
from nnci.integrations import doubleml_predictions
from tests.integrations.support import make_model, make_table, run_example, split_table

doubleml = pytest.importorskip("doubleml")

TABLE = make_table()
INDICES = np.arange(len(TABLE))


def fit_model(table, **options):
    """Return a fitted model and its DoubleMLData. ``options`` are for the constructor or fit."""
    model, (X, y, treatment) = make_model(), split_table(table)
    model.set_params(**{name: options.pop(name) for name in options.keys() & model.get_params()})
    data = model.fit(X, y, treatment=treatment, **options).data_
    return model, doubleml.DoubleMLData.from_arrays(data.x, data.y, data.arm.astype(int))


def fit_irm(model, data, **options):
    learners = doubleml.utils.DMLDummyRegressor(), doubleml.utils.DMLDummyClassifier()
    irm = doubleml.DoubleMLIRM(data, *learners, **options)
    return irm.fit(external_predictions=doubleml_predictions(model, data))


def test_doubleml_reproduces_model_estimates(monkeypatch):
    monkeypatch.setattr(nnci, "NNDragonnet", partial(nnci.StackedLearner, n_folds=2))
    example = run_example("with_doubleml")
    for result, population in ((example["irm"], "all"), (example["plr"], "overlap")):
        expected = example["model"].ate(population)
        assert (result.coef[0], result.se[0]) == pytest.approx((expected.value, expected.std_error))
    data = example["doubleml_data"]
    reversed_data = type(data).from_arrays(data.x[::-1], data.y[::-1], data.d[::-1])
    with pytest.raises(InputError, match="same order"):
        doubleml_predictions(example["model"], reversed_data)


@pytest.mark.filterwarnings("ignore::nnci.exceptions.DuplicateRowsWarning")
@pytest.mark.parametrize(
    ("table", "options", "reason"),
    [
        (make_table([0, 1, 2]), {"control": 0}, "3 arms"),
        (TABLE.assign(clinic=[f"c{i % 150}" for i in INDICES]), {}, "fixed effects"),
        (TABLE.assign(severity=TABLE.severity.mask(INDICES % 3 == 0)), {}, "missing covariates"),
        (
            TABLE.assign(recovery=TABLE.recovery.mask(INDICES < 99)),
            {"drop_missing": True},
            "missing outcomes",
        ),
        (TABLE.iloc[INDICES % 1000], {"duplicates": "drop"}, "duplicate rows"),
        (TABLE, {"sample_weight": INDICES % 3}, "sample_weight="),
        (TABLE[:300], {"frequency": np.full(300, 2)}, "frequency="),
        (TABLE, {"groups": INDICES // 5}, "cluster-robust"),
    ],
)
def test_estimate_that_doubleml_cannot_reproduce_raises(table, options, reason):
    model, data = fit_model(table, **options)
    with pytest.raises(InputError, match=reason):
        doubleml_predictions(model, data)


def test_groups_are_accepted_with_clustered_data():
    model, data = fit_model(TABLE, groups=INDICES // 5)
    data = doubleml.DoubleMLData.from_arrays(data.x, data.y, data.d, cluster_vars=INDICES // 5)
    irm, expected = fit_irm(model, data), model.ate()
    assert (irm.coef[0], irm.se[0]) == pytest.approx((expected.value, expected.std_error), rel=0.01)


def test_small_propensities_warn_with_required_clipping_threshold():
    propensity = np.where(INDICES < 1000, 0.005, 0.5)
    is_treated = np.random.default_rng(0).random(len(TABLE)) < propensity
    model, data = fit_model(TABLE.assign(therapy=is_treated), propensity=propensity)
    config = doubleml.utils.PSProcessorConfig(clipping_threshold=1e-12)
    with pytest.warns(NNCIWarning, match="clipping threshold of 1e-12"):
        default, advised = fit_irm(model, data), fit_irm(model, data, ps_processor_config=config)
    assert advised.coef[0] == pytest.approx(model.ate().value)
    assert default.coef[0] != pytest.approx(model.ate().value)
