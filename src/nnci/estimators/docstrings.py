"""The parts of the estimators' docstrings that they share."""

import re
from collections.abc import Callable
from inspect import cleandoc

_NEIGHBOR_PARAMETERS = """\
k : int, default 11
    The number of neighbours in each arm.
metric : {"euclidean", "manhattan", "chebyshev", "minkowski"}, default "euclidean"
    The distance, on standardised covariates.
p : float, optional
    The Minkowski power, at least 1.
subsample : int, optional
    The number of training rows that neighbours are drawn from. By default all of them, up to
    50,000 for ``recipe="auto"``.
"""

_ESTIMATOR_SECTIONS = """
Parameters
----------
recipe : {{"auto", "paper"}}, default "auto"
    "auto" is a calibrated ensemble that needs no tuning. "paper" is the single network of
    Kiriakidou and Diou (2023).
{neighbor_parameters}\
treated : label, optional
    The treated arm's label. It is required unless the labels are 0/1, booleans or yes/no.
control : label, optional
    The control arm's label. It is required for more than two arms.
drop_missing : bool, default False
    Whether to accept rows without an outcome or a treatment. Outcomes are then assumed to be
    missing at random, and the observed rows get inverse probability weights.
duplicates : {{"auto", "keep", "drop"}}, default "auto"
    "keep" counts identical rows as distinct units, and "drop" counts each set of them once. "auto"
    keeps them, but raises ``DuplicateRowsError`` if independent units would not repeat so often
    and the result depends on the choice.
na_values : list or dict, optional
    Missing-value codes: a list for every column, or a dict of lists by column name, in which "y"
    also names the outcome. An empty list declares that all the values are real.
pretreatment : list of str, optional
    Covariates that are known to precede the treatment. They are kept even if they separate the
    outcome, or if their missingness predicts it.
extra_learners : list of scikit-learn estimators, optional
    Further learners for the nuisance stacks. Regressors model the mean outcome, and classifiers the
    propensity, the observation probability and a binary outcome's mean. They predict only out of
    fold, so they improve the average effects and the CATEs' calibration, and are not saved.
n_folds : int, default 5
    The number of cross-fitting folds.
batch_size : int, optional
    The rows in each training step of a network. By default 64 for "paper", and 128 to 1,024 by the
    table's size for "auto".
epochs : int, optional
    The networks' passes over the rows for "auto", or the limit of each phase for "paper".
random_state : int or numpy.random.Generator, optional
    The seed. With None, one is drawn and stored as ``seed_``.
n_threads : int, optional
    The threads for the search, for prediction and for the learners. TensorFlow has its own.
verbose : bool, default False
    Whether to show a progress bar on standard error.

Attributes
----------
arms_ : list
    The arms' labels, the control first.
data_ : CausalData
    The encoded training rows that have an outcome.
seed_ : int
    The seed of the fit.
policy_ : FittedPolicy
    The last result of ``policy``.

Examples
--------
>>> import nnci
>>> data = nnci.datasets.make_confounded(random_state=0)
>>> model = nnci.{name}(random_state=0).fit(data.X, data.y, treatment=data.treatment)
>>> round(model.ate().value)
4
>>> low, high = model.effect_interval(data.X)
"""

_METHOD_PARAMETERS = {
    "X": """\
X : array-like or data frame of shape (n, d), optional
    The covariates. By default the training rows, which ``recipe="auto"`` predicts out of fold. A
    row that equals exactly one training row is treated as that row.""",
    "arms": """\
arm, versus : label, optional
    The two arms to compare. ``versus`` is the control by default, and two arms need neither.""",
    "population": """\
population : {"all", "treated", "control", "overlap"}, default "all"
    The rows to average over. "ate", "att", "atc" and "ato" name the same four.""",
    "level": """\
level : float, default 0.95
    The confidence level.""",
    "scale": """\
scale : {"difference", "ratio", "odds_ratio"}, default "difference"
    How the two arms' means are compared.""",
}


def document_estimator[T: type](estimator: T) -> T:
    """Append the shared parameters, attributes and example to a class's docstring."""
    neighbor_parameters = _NEIGHBOR_PARAMETERS if hasattr(estimator, "neighbors") else ""
    sections = _ESTIMATOR_SECTIONS.format(
        neighbor_parameters=neighbor_parameters, name=estimator.__name__
    )
    estimator.__doc__ = f"{cleandoc(estimator.__doc__ or '')}\n{sections}"
    return estimator


def document_parameters[T: Callable[..., object]](method: T) -> T:
    """Replace each line such as ``$level`` in a method's docstring by that parameter's entry."""
    method.__doc__ = re.sub(
        r"^\$(\w+)$",
        lambda match: _METHOD_PARAMETERS[match[1]],
        cleandoc(method.__doc__ or ""),
        flags=re.MULTILINE,
    )
    return method
