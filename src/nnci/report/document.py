"""``analyze``, and the text, tables and page of its results."""

import os
from collections.abc import Sequence
from typing import Any

from nnci._files import atomic_write
from nnci.inference.tabular import Record, Tabular
from nnci.report.analysis import compute_results
from nnci.report.methods_text import describe_methods
from nnci.report.results import Results
from nnci.report.study_text import StudyText


class Analysis(Results, Tabular):
    """The estimates and diagnostics of a fitted model, as ``analyze`` returns them.

    No label or statistic in it describes fewer than five rows.

    Attributes
    ----------
    ate : Estimate or None
        The average treatment effect. None if it is not estimable, or there are over two arms.
    estimates, reason, difference_in_means, diagnostics
        For two arms, those of the only entry of ``comparisons``.
    comparisons : dict of str to ComparisonResult
        Each arm against the control, by label.
    sample, model, leak, few_rows_decide, arm_means, baseline, policy, policy_refused
        The other keys of ``summary()``.
    """

    def sentences(self) -> list[str]:
        """Describe the results in text.

        Returns
        -------
        list of str
            Any warning that could invalidate the estimate, then the estimate, then the evidence.
        """
        return StudyText(self).list_sentences()

    def describe_methods(self) -> str:
        """Write the methods paragraph of a paper for this fit.

        Returns
        -------
        str
            The estimand, the estimator, the learners, the treatment of missing values, and the
            standard errors.
        """
        return describe_methods(self)

    def to_html(self) -> str:
        """Render the report.

        Returns
        -------
        str
            One HTML page that needs no other file, script or network.
        """
        from nnci.report.page import render_page  # This imports matplotlib, which is slow.

        return render_page(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page of ``to_html`` atomically.

        Parameters
        ----------
        path : str or path-like
        """
        with atomic_write(path) as stream:
            stream.write(self.to_html().encode())

    def to_records(self) -> list[Record]:
        """Return the average effect of each arm on each estimable population."""
        return [
            {"arm": arm, "population": population, **estimate.to_records()[0]}
            for arm, result in self.comparisons.items()
            for population, estimate in result.estimates.items()
        ]

    def get_notes(self) -> list[str]:
        """Return ``sentences()``, which are displayed below the table."""
        return self.sentences()

    __repr__ = Tabular.__repr__

    def __str__(self) -> str:
        return "\n".join(self.sentences())


def analyze(
    model: Any,
    level: float = 0.95,
    *,
    subgroups: str | Sequence[str] = (),
    treatment_name: str | None = None,
    outcome_name: str | None = None,
) -> Analysis:
    """Compute every estimate and diagnostic of a fitted estimator.

    A quantity that is not estimable is omitted, with the reason, and raises no error.

    Parameters
    ----------
    model : estimator
        A fitted estimator, such as ``NNDragonnet``. Its ``policy_`` is included, if it has one.
    level : float, default 0.95
        The confidence level.
    subgroups : str or sequence of str, default ()
        The covariates within whose levels, or quantile bins, to estimate the effect.
    treatment_name, outcome_name : str, optional
        The names to display instead of the columns' names.

    Returns
    -------
    Analysis

    Raises
    ------
    InputError
        If ``level`` is not in (0, 1), or one of ``subgroups`` is not a covariate.
    NotFittedError
        If ``model`` is not fitted.

    Examples
    --------
    >>> import nnci
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> treatment = rng.integers(2, size=400)
    >>> y = 3 * treatment + rng.normal(size=400)
    >>> model = nnci.StackedLearner(random_state=0)
    >>> analysis = analyze(model.fit(None, y, treatment=treatment, propensity=0.5))
    >>> round(analysis.ate.value)
    3
    """
    subgroups = [subgroups] if isinstance(subgroups, str) else subgroups
    return Analysis(**vars(compute_results(model, level, subgroups, treatment_name, outcome_name)))
