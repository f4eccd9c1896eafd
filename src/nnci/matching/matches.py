"""`Matches`, the public result of `nnci.match`."""

from __future__ import annotations  # Otherwise inspect.signature would import pandas.

import warnings
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from nnci._statistics import Floats
from nnci.exceptions import MatchingWarning, SizeLimitError
from nnci.inference import Balance
from nnci.inference.tabular import Record, Tabular
from nnci.matching import cautions
from nnci.matching.design import attach_outcome
from nnci.matching.estimation import DEFAULT_VARIANCE_NEIGHBORS, MatchedEstimate, estimate_effect
from nnci.matching.pairing import UNMATCHED_REASONS, expand_cell_links
from nnci.matching.sample import MatchedSample
from nnci.matching.table import DUPLICATE

if TYPE_CHECKING:
    import pandas as pd

MAX_PAIRS = 10_000_000
INCOMPLETE_STATUS = "no treatment or outcome"


class Matches(Tabular):
    """A matched design, as returned by `nnci.match`.

    Rows are identified by their zero-based index in `X`. Printing it shows its cautions and the
    sample sizes of the arms, which `to_frame` returns.

    Parameters
    ----------
    sample : MatchedSample
        The internal representation of the design.
    """

    def __init__(self, sample: MatchedSample) -> None:
        self.sample = sample

    @property
    def weights(self) -> Floats:
        """Each row's weight: 1 if it has a match, plus its total weight as a match.

        The difference between the arms' weighted means is the estimate without bias correction.
        """
        return self.sample.restore_input_order(self.sample.weights, 0)

    @property
    def status(self) -> NDArray[np.object_]:
        """Each row's status: "matched", "not needed", or why it is unmatched or excluded."""
        sample = self.sample
        reason_codes = sample.pairing.reason_codes
        labels = np.array(["not needed", "matched", *UNMATCHED_REASONS], object)
        included = labels[np.where(reason_codes < 0, sample.weights > 0, reason_codes + 2)]
        status = sample.restore_input_order(included, INCOMPLETE_STATUS)
        status[sample.table.input_indices[sample.exclusions == DUPLICATE]] = "duplicate"
        return status

    @property
    def propensity(self) -> Floats | None:
        """Each row's propensity score (NaN if it is excluded), or None if none was used."""
        if (fit := self.sample.propensity) is None:
            return None
        return self.sample.restore_input_order(expit(fit.logits), np.nan)

    @property
    def n_pairs(self) -> int:
        """The length of `pairs`, computed without building it."""
        links, sizes = self.sample.pairing.links, self.sample.cells.sizes
        if self.sample.settings.replace:
            return int(sizes[links.query] @ sizes[links.point])
        return len(links.query)

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """One record for each pair: `row`, `match`, `distance`, and the match's `weight`.

        Raises
        ------
        SizeLimitError
            If there are over `MAX_PAIRS` pairs.
        """
        import pandas as pd

        if self.n_pairs > MAX_PAIRS:
            raise SizeLimitError(
                f"Including ties, there are {self.n_pairs:,} pairs, and at most {MAX_PAIRS:,} can "
                "be listed. The weights, the balance and the estimate don't need the list."
            )
        sample, links = self.sample, self.sample.pairing.links
        links = expand_cell_links(sample.cells, links) if sample.settings.replace else links
        row, match = sample.input_indices[links.query], sample.input_indices[links.point]
        order = np.lexsort((match, links.distance, row))
        row, match, distance = row[order], match[order], links.distance[order]
        weight = 1 / np.bincount(row)[row]
        return pd.DataFrame({"row": row, "match": match, "distance": distance, "weight": weight})

    @property
    def unmatched(self) -> pd.DataFrame:
        """One record for each `row` of the target population without a match, and the `reason`."""
        import pandas as pd

        codes = self.sample.restore_input_order(self.sample.pairing.reason_codes, -1)
        indices = np.flatnonzero(codes >= 0)
        reasons = np.array(UNMATCHED_REASONS, object)[codes[indices]]
        return pd.DataFrame({"row": indices, "reason": reasons})

    @property
    def cautions(self) -> tuple[str, ...]:
        """The diagnostic messages of the design, by decreasing severity."""
        pending = cautions.describe_pending_duplicates(self.sample)
        return cautions.list_design_cautions(self.sample) + ((pending,) if pending else ())

    def balance(self) -> Balance:
        """Return each encoded covariate's standardized mean difference, before and after matching.

        Returns
        -------
        Balance
        """
        return self.sample.balance

    def rematch(self, y: Any) -> Matches:
        """Return the design that ``ate(y)`` uses, without the rows that declarations exclude.

        These are duplicates under ``duplicates="drop"``, and rows whose outcome is in `na_values`.

        Parameters
        ----------
        y : array-like of shape (n_rows,)
            The outcome of each row of `X`.

        Returns
        -------
        Matches
            Its rows are still those of `X`. Excluded rows have weight 0, and `status` says why.

        Raises
        ------
        InputError
            If `y` is invalid, or needs a declaration.
        """
        return Matches(attach_outcome(self.sample, y)[0])

    def ate(
        self,
        y: Any,
        bias_correction: bool = True,
        *,
        level: float = 0.95,
        variance_neighbors: int = DEFAULT_VARIANCE_NEIGHBORS,
        local_variance: str | None = None,
    ) -> MatchedEstimate:
        """Estimate the average treatment effect in the matched target population.

        Parameters
        ----------
        y : array-like of shape (n_rows,)
            The outcome of each row of `X`. It may be missing in rows of weight 0. If declarations
            exclude rows, the others are matched again, as in `rematch`.
        bias_correction : bool, default True
            Whether to adjust by linear regression for the covariate differences within pairs.
        level : float, default 0.95
            The confidence level.
        variance_neighbors : int, default 2
            The number of same-arm neighbours that estimate each row's conditional variance.
        local_variance : {"outcome", "residual"}, optional
            Whether that variance is of the outcome, as in R's Matching, or of the regression's
            residual. The default is "residual" for the propensity distance, and else "outcome".

        Returns
        -------
        MatchedEstimate

        Raises
        ------
        AmbiguousDataError
            If the estimate depends on an undeclared `duplicates`, `na_values` or `pretreatment`.
        InputError
            If an argument is invalid, or `y` is missing in a matched row.
        NotEstimableError
            If too few rows are matched, or their outcome is constant.

        Warns
        -----
        MatchingWarning
            For each of the estimate's cautions.
        """
        sample, outcome = attach_outcome(self.sample, y)
        estimate = estimate_effect(
            sample, outcome, bias_correction, level, variance_neighbors, local_variance
        )
        for caution in estimate.cautions:
            warnings.warn(caution, MatchingWarning, stacklevel=2)
        return estimate

    def to_records(self) -> list[Record]:
        """Return each arm's row count, matched count and effective sample size."""
        sample = self.sample
        return [
            {
                "arm": sample.data.arms[arm],
                "rows": int(sample.arm_masks[arm].sum()),
                "matched": sample.count_matched(arm),
                "effective_size": sample.balance.effective_sizes[arm],
            }
            for arm in (0, 1)
        ]

    def get_notes(self) -> list[str]:
        """Return the summary that is printed with the table."""
        sample, settings, balance = self.sample, self.sample.settings, self.sample.balance
        before, after = (
            np.abs(values).max(initial=0) for values in (balance.before, balance.after)
        )
        summary = (
            f"Matched {sample.matched_count:,} of {sample.focal_count:,} "
            f"{cautions.format_population(settings.population)} (k={settings.k}, "
            f"{settings.distance} distance, {'with' if settings.replace else 'without'} "
            f"replacement). The largest standardized mean difference went from {before:.2f} to "
            f"{after:.2f}."
        )
        return [summary]

    def __repr__(self) -> str:
        return "\n".join([*self.cautions, super().__repr__()])

    def _repr_html_(self) -> str:
        return "".join(f"<p>{escape(line)}</p>" for line in self.cautions) + super()._repr_html_()
