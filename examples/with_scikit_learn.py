"""Select k by grid search over a pipeline, using a loss that needs no true effects."""

import sklearn
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import nnci

data = nnci.datasets.make_confounded(1000, random_state=0)
X = data.X.select_dtypes("number")

# With metadata routing, nnci's classes request `treatment`, which is split with the rows.
with sklearn.config_context(enable_metadata_routing=True):
    pipeline = Pipeline([("scale", StandardScaler()), ("model", nnci.NNDragonnet(random_state=0))])
    search = GridSearchCV(pipeline, {"model__k": [5, 20]}, cv=2)
    search.fit(X, data.y, treatment=data.treatment)  # The score is minus the held-out R-loss.

    # NeighborOutcomes adds the neighbour features to the covariates of any regressor.
    features = make_union(FunctionTransformer(), nnci.NeighborOutcomes())
    regression = make_pipeline(StandardScaler(), features, HistGradientBoostingRegressor())
    regression.set_output(transform="pandas").fit(X, data.y, treatment=data.treatment)

best = search.best_estimator_
effects = best[-1].effect(best[:-1].transform(X))
print(search.best_params_, best[-1].ate())
print(regression[:-1].transform(X.head()))
