"""The estimator methods for averages and tests: ``nnci.inference``, applied to the user's table."""

from __future__ import annotations  # Otherwise inspect.signature would evaluate the lazy imports.

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnci import inference
from nnci.estimators.docstrings import document_parameters
from nnci.estimators.fitted_access import FittedAccess
from nnci.inference.arm_scores import ArmScores
from nnci.inference.baseline import build_baseline_table
from nnci.inference.means import compute_row_scores, score_checked_arms
from nnci.inference.subgroups import estimate_covariate_subgroups
from nnci.inputs import CausalData, align_vector

if TYPE_CHECKING:
    import pandas as pd


class AverageEffectsMixin(FittedAccess):
    """Gives an estimator its average effects, subgroup analyses and diagnostics."""

    @document_parameters
    def ate(
        self,
        population: str = "all",
        level: float = 0.95,
        *,
        arm: Any = None,
        versus: Any = None,
        scale: str = "difference",
    ) -> inference.Estimate:
        """Estimate the average treatment effect, by cross-fitted AIPW.

        Parameters
        ----------
        $population
        $level
        $arms
        $scale

        Returns
        -------
        Estimate
            The value, standard error, confidence interval and p-value.

        Raises
        ------
        OverlapError
            If too much of the population has no counterpart in one of the arms.
        NotEstimableError
            If an arm has too few rows or clusters.
        """
        arms = {"arm": arm, "versus": versus}
        return inference.average_effect(self.cross_fit(), population, level, scale=scale, **arms)

    @document_parameters
    def arm_means(
        self, population: str = "all", level: float = 0.95, *, arm: Any = None, versus: Any = None
    ) -> inference.Estimates:
        """Estimate each arm's adjusted mean outcome, or risk. Their difference is ``ate``.

        Parameters
        ----------
        $population
        $level
        $arms

        Returns
        -------
        Estimates
            By the arms' labels.
        """
        return inference.arm_means(self.cross_fit(), population, level, arm=arm, versus=versus)

    @document_parameters
    def subgroup_effects(
        self,
        by: Any,
        population: str = "all",
        level: float = 0.95,
        *,
        arm: Any = None,
        versus: Any = None,
        scale: str = "difference",
        bands: int | Sequence[float] = 4,
    ) -> inference.Subgroups:
        """Estimate the average effect in each subgroup, and test the interaction.

        Parameters
        ----------
        by : str, list of str or array-like of shape (n,)
            A covariate's name, several names to cross, or a label for each row given to ``fit``.
        $population
        $level
        $arms
        $scale
        bands : int or sequence of float, default 4
            The number of quantile bins for a continuous covariate, or their edges.

        Returns
        -------
        Subgroups
        """
        data, options = self._fitted.data, {"arm": arm, "versus": versus, "scale": scale}
        max_name_count = min(len(data.encoder.source_names), data.input_row_count - 1)
        if isinstance(by, str) or (isinstance(by, list | tuple) and 0 < len(by) <= max_name_count):
            covariates = list(self._decode_covariates(by))
            return estimate_covariate_subgroups(
                self.cross_fit(), covariates, population, level, bands=bands, **options
            )
        labels = align_vector(by, "by", data.input_row_count, data.index)
        # A pandas categorical is used as it is, since an array would lose its order.
        is_categorical = hasattr(getattr(by, "dtype", None), "ordered")
        labels = (by if is_categorical else labels).take(data.row_indices)
        return inference.subgroup_effects(self.cross_fit(), labels, population, level, **options)

    @document_parameters
    def effect_modifiers(
        self,
        covariates: str | Sequence[str] | None = None,
        population: str = "all",
        level: float = 0.95,
        *,
        arm: Any = None,
        versus: Any = None,
    ) -> inference.Estimates:
        """Estimate the best linear projection of the effect on some covariates.

        Parameters
        ----------
        covariates : str or list of str, optional
            Their names. By default, all of them.
        $population
        $level
        $arms

        Returns
        -------
        Estimates
            The intercept and the slopes, by term.
        """
        columns, arms = list(self._decode_covariates(covariates)), {"arm": arm, "versus": versus}
        return inference.effect_modifiers(self.cross_fit(), columns, population, level, **arms)

    @document_parameters
    def heterogeneity_test(
        self, *, arm: Any = None, versus: Any = None
    ) -> inference.HeterogeneityTest:
        """Test whether the effect varies along the out-of-fold CATEs.

        Parameters
        ----------
        $arms

        Returns
        -------
        HeterogeneityTest
        """
        return inference.heterogeneity_test(self.cross_fit(), arm=arm, versus=versus)

    @document_parameters
    def sensitivity(
        self, population: str = "all", level: float = 0.95, *, arm: Any = None, versus: Any = None
    ) -> inference.Sensitivity:
        """Bound the bias from an unmeasured confounder as strong as each covariate.

        Parameters
        ----------
        $population
        $level
        $arms

        Returns
        -------
        Sensitivity
        """
        options = {"arm": arm, "versus": versus, "covariates": self._decode_covariates()}
        return inference.sensitivity(self.cross_fit(), population, level, **options)

    @document_parameters
    def baseline(
        self, population: str = "all", *, arm: Any = None, versus: Any = None
    ) -> inference.Baseline:
        """Summarise each covariate in each arm, before and after weighting to the population.

        Parameters
        ----------
        $population
        $arms

        Returns
        -------
        Baseline
        """
        arm_indices, scores = score_checked_arms(self.cross_fit(), population, arm, versus)
        labels = [self._fitted.data.arms[index] for index in arm_indices]
        return build_baseline_table(scores, labels, self._decode_covariates())

    @document_parameters
    def row_scores(
        self, population: str = "all", *, arm: Any = None, versus: Any = None
    ) -> pd.DataFrame:
        """Return the weights and the AIPW scores of each row given to ``fit``.

        Parameters
        ----------
        $population
        $arms

        Returns
        -------
        pandas.DataFrame
            The mean of ``score_<arm>``, weighted by ``weight``, is that arm's mean.
            ``balancing_weight`` reweights the row's own arm to the population.
        """
        import pandas as pd

        data = self._fitted.data
        arm_indices, scores = score_checked_arms(self.cross_fit(), population, arm, versus)
        return pd.DataFrame(build_score_columns(data, arm_indices, scores), index=data.index)


def build_score_columns(
    data: CausalData, arm_indices: list[int], scores: ArmScores
) -> dict[str, np.ndarray]:
    """Return the columns of ``row_scores``. ``data`` has the rows of the ``CrossFit``."""
    names = ["weight", "balancing_weight", *(f"score_{data.labels[i]}" for i in arm_indices)]
    columns = compute_row_scores(scores, data.row_indices, data.input_row_count)
    return dict(zip(names, columns, strict=True))
