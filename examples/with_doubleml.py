"""Pass the model's out-of-fold nuisance predictions to DoubleML, and reproduce its estimates."""

from doubleml import DoubleMLData, DoubleMLIRM, DoubleMLPLR
from doubleml.utils import DMLDummyClassifier, DMLDummyRegressor

import nnci
from nnci.integrations import doubleml_predictions

data = nnci.datasets.make_confounded(1000, random_state=0)
model = nnci.NNDragonnet(random_state=0).fit(data.X, data.y, treatment=data.treatment)

rows = model.data_
doubleml_data = DoubleMLData.from_arrays(rows.x, rows.y, rows.treatment.astype(int))
irm = DoubleMLIRM(doubleml_data, DMLDummyRegressor(), DMLDummyClassifier())
irm.fit(external_predictions=doubleml_predictions(model, doubleml_data, "irm"))
print(irm.summary, model.ate(), sep="\n")

plr = DoubleMLPLR(doubleml_data, DMLDummyRegressor(), DMLDummyClassifier())
plr.fit(external_predictions=doubleml_predictions(model, doubleml_data, "plr"))
print(plr.summary, model.ate("overlap"), sep="\n")
