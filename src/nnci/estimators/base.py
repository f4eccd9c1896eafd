"""The parameters, fitting and saving that the estimators share."""

import os
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator

from nnci import inference
from nnci._progress import show_progress
from nnci._statistics import subtract_control
from nnci.estimators import fitting
from nnci.estimators.averages import AverageEffectsMixin
from nnci.estimators.cross_fit_table import build_cross_fit
from nnci.estimators.decisions import DecisionMixin
from nnci.estimators.predictions import PredictionMixin
from nnci.estimators.recipes import validate_recipe
from nnci.exceptions import InputError
from nnci.inputs import CausalData, check_training_data
from nnci.inputs.arms import Label
from nnci.inputs.propensity import RANDOMIZED
from nnci.learners.scikit_learn import wrap_extra_learners
from nnci.learners.settings import NeighborSettings, Settings, draw_seed
from nnci.networks.architecture import Family
from nnci.serialization.archive import write_archive
from nnci.serialization.schema import write_state


class EffectEstimator(PredictionMixin, AverageEffectsMixin, DecisionMixin, BaseEstimator):
    """The base class of the estimators of average and conditional treatment effects."""

    family: ClassVar[Family | None]
    # The estimator's name in the manual, on the command line and in saved files.
    title: ClassVar[str]
    __metadata_request__fit: ClassVar = {"treatment": True}
    __metadata_request__score: ClassVar = {"treatment": True}

    def __init__(
        self,
        recipe: str = "auto",
        *,
        treated: Any = None,
        control: Any = None,
        drop_missing: bool = False,
        duplicates: str = "auto",
        na_values: Any = None,
        pretreatment: Any = None,
        extra_learners: Any = None,
        n_folds: int = 5,
        batch_size: int | None = None,
        epochs: int | None = None,
        random_state: Any = None,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.recipe = recipe
        self.treated = treated
        self.control = control
        self.drop_missing = drop_missing
        self.duplicates = duplicates
        self.na_values = na_values
        self.pretreatment = pretreatment
        self.extra_learners = extra_learners
        self.n_folds = n_folds
        self.batch_size = batch_size
        self.epochs = epochs
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        treatment: Any,
        sample_weight: Any = None,
        frequency: Any = None,
        groups: Any = None,
        ids: Any = None,
        propensity: Any = None,
    ) -> Self:
        """Fit the estimator.

        Parameters
        ----------
        X : array-like or data frame of shape (n, d), or None
            The covariates, all measured before the treatment. A declared trial may have none.
        y : array-like of shape (n,)
            The outcomes: numbers, booleans or yes/no.
        treatment : array-like of shape (n,)
            Each row's arm.
        sample_weight : array-like of shape (n,), optional
            Sampling weights, for training and for every average. They don't change the sample size.
        frequency : array-like of shape (n,), optional
            The number of independent units that each row represents. The estimates and standard
            errors are those of the table in which each row is repeated that many times.
        groups : array-like of shape (n,), optional
            Cluster labels. Standard errors are cluster-robust, and a row's neighbours come from
            other clusters.
        ids : array-like of shape (n,), optional
            Row identifiers. Identical rows count once if they share one, and otherwise separately.
            Without ``groups``, different rows that share one form a cluster.
        propensity : "randomized", float, list, dict or array-like, optional
            Declares a trial, by the probability of treatment: one for all rows, one for each arm or
            each row, or "randomized" for the arms' observed proportions.

        Returns
        -------
        self

        Raises
        ------
        AmbiguousDataError
            If duplicates, a missing-value code or a separating covariate must be declared.
        InputError
            If a parameter or an argument is invalid.
        """
        validate_recipe(self.recipe, has_networks=self.family is not None)
        settings = Settings(
            self.family,
            self._get_neighbor_settings(),
            self.n_folds,
            self.batch_size,
            self.epochs,
            self.n_threads,
        )
        extra_learners, seed = (
            wrap_extra_learners(self.extra_learners),
            draw_seed(self.random_state),
        )
        columns = {"sample_weight": sample_weight, "frequency": frequency, "groups": groups}
        data = self._validate_rows(X, y, treatment, **columns, ids=ids, propensity=propensity)
        with show_progress("Training", 1, show=self.verbose) as report_progress:
            self.fitted_ = fitting.fit_model(
                data, self.recipe, settings, extra_learners, seed, report_progress
            )
        return self

    def cross_fit(self) -> inference.CrossFit:
        """Return the training rows with their out-of-fold predictions.

        With ``recipe="paper"``, the first call trains a network for each fold.

        Returns
        -------
        CrossFit
            The input of the functions in ``nnci.inference``.
        """
        if self._fitted.out_of_fold is None:
            extra_learners = wrap_extra_learners(self.extra_learners)
            with show_progress("Cross-fitting", 1, show=self.verbose) as report_progress:
                self.fitted_ = fitting.complete_cross_fitting(
                    self.fitted_, extra_learners, report_progress
                )
        return build_cross_fit(self.fitted_)

    def score(
        self,
        X: Any,
        y: Any,
        *,
        treatment: Any,
        sample_weight: Any = None,
        frequency: Any = None,
        groups: Any = None,
        ids: Any = None,
    ) -> float:
        """Return minus the R-loss of the predicted effects on held-out rows. Higher is better.

        The nuisances are fitted to these rows alone, so every estimator faces the same loss.

        Parameters
        ----------
        X, y, treatment, sample_weight, frequency, groups, ids
            The held-out rows, as in ``fit``.

        Returns
        -------
        float
        """
        training = self._fitted.data
        propensity = None if training.x.shape[1] else RANDOMIZED
        columns = {"sample_weight": sample_weight, "frequency": frequency, "groups": groups}
        data = self._validate_rows(X, y, treatment, **columns, ids=ids, propensity=propensity)
        if data.n_arms != training.n_arms or (data.n_arms > 2 and data.arms != training.arms):
            raise InputError(f"treatment must have the fit's arms, {self.arms_}, not {data.arms}.")
        outcomes = self.potential_outcomes(np.empty((data.input_row_count, 0)) if X is None else X)
        n_threads = self.fitted_.settings.n_threads
        return -fitting.compute_held_out_r_loss(data, subtract_control(outcomes), n_threads)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted estimator to one file, which ``nnci.load`` reads.

        The file contains the training rows, so share it only as you would share the data. It holds
        no pickle: of ``extra_learners`` it keeps only the out-of-fold predictions.

        Parameters
        ----------
        path : str or path-like
        """
        if self._fitted.out_of_fold is None and wrap_extra_learners(self.extra_learners):
            self.cross_fit()
        parameters = self.get_params(deep=False) | {"extra_learners": None}
        if not isinstance(self.random_state, int | None):
            parameters["random_state"] = self.seed_
        for name in ("na_values", "pretreatment"):
            parameters[name] = _convert_to_json(parameters[name])
        document = {"estimator": self.title, "parameters": parameters, **write_state(self.fitted_)}
        write_archive(document, path)

    @property
    def arms_(self) -> list[Label]:
        """The arms' labels, the control first."""
        return list(self._fitted.data.arms)

    @property
    def data_(self) -> CausalData:
        """The encoded training rows that have an outcome."""
        return self._fitted.observed_data

    @property
    def seed_(self) -> int:
        """The seed of the fit."""
        return self._fitted.seed

    @property
    def n_features_in_(self) -> int:
        """The number of covariates in the fit."""
        return len(self._fitted.data.encoder.source_names)

    @property
    def feature_names_in_(self) -> Any:
        """The covariates' names, if the fit's ``X`` had any."""
        encoder = self._fitted.data.encoder
        if not encoder.has_names:
            raise AttributeError("feature_names_in_ exists only after a fit on named columns.")
        return np.array(encoder.source_names, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = True
        return tags

    def _get_neighbor_settings(self) -> NeighborSettings | None:
        return None

    def _validate_rows(self, X: Any, y: Any, treatment: Any, **columns: Any) -> CausalData:
        names = ("treated", "control", "drop_missing", "duplicates", "na_values", "pretreatment")
        declarations = {name: getattr(self, name) for name in names}
        return check_training_data(X, y, treatment, **declarations, **columns)


def _convert_to_json(value: Any) -> Any:
    """Convert the arrays, sets and pandas objects in a declaration to lists."""
    if isinstance(value, Mapping):
        return {str(key): _convert_to_json(item) for key, item in value.items()}
    return list(value) if np.iterable(value) and not isinstance(value, str) else value
