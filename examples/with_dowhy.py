"""Identify the effect with DoWhy, estimate it with nnci, and try to refute it."""

from dowhy import CausalModel

import nnci
from nnci.integrations import DoWhyEstimator

data = nnci.datasets.make_confounded(1000, random_state=0)
table = data.to_frame(treatment="therapy", outcome="recovery")

graph = CausalModel(table, treatment="therapy", outcome="recovery", common_causes=list(data.X))
estimand = graph.identify_effect()
estimator = DoWhyEstimator(estimand, nnci.NNDragonnet(random_state=0)).fit(table)
estimate = estimator.estimate_effect(table, target_units="ate")
print(estimate.value, estimate.get_confidence_intervals())

# Each simulation refits the model. A refuter's p-value needs num_simulations of 100 or more.
options = {"num_simulations": 2, "random_state": 0}
random_cause = graph.refute_estimate(estimand, estimate, "random_common_cause", **options)
placebo = graph.refute_estimate(
    estimand, estimate, "placebo_treatment_refuter", placebo_type="permute", **options
)
print(random_cause, placebo, sep="\n")
