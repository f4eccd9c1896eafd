"""Validate the model's CATEs with EconML's DRTester, and summarise them as a small tree."""

from econml.cate_interpreter import SingleTreeCateInterpreter
from econml.validate import DRTester
from sklearn.linear_model import LinearRegression, LogisticRegression

import nnci
from nnci.inputs import CovariateEncoder
from nnci.integrations import EconMLAdapter

train, test = nnci.datasets.make_confounded(3000, random_state=0).split(seed=0, test_size=0.4)
encoder = CovariateEncoder().fit(train.X)  # EconML's tools require numeric arrays.
x_train, x_test = encoder.transform(train.X), encoder.transform(test.X)

adapter = EconMLAdapter(nnci.NNDragonnet(random_state=0)).fit(train.y, train.treatment, X=x_train)

tester = DRTester(
    model_regression=LinearRegression(),
    model_propensity=LogisticRegression(max_iter=1000),
    cate=adapter,
)
tester.fit_nuisance(x_test, test.treatment, test.y, x_train, train.treatment, train.y)
validation = tester.evaluate_all(x_test, x_train).summary()
print(validation)

tree = SingleTreeCateInterpreter(max_depth=2, random_state=0).interpret(adapter, x_test)
print("First split:", encoder.names[tree.tree_model_.tree_.feature[0]])
