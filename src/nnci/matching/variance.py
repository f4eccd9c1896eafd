"""The analytic variance of the matching estimator, for which the bootstrap is invalid."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from nnci._statistics import Floats
from nnci.matching.distances import compute_gram_matrix, compute_whitening_matrix
from nnci.matching.propensity import build_orthogonal_basis
from nnci.matching.sample import MatchedSample
from nnci.matching.weight_matrix import WeightMatrix
from nnci.neighbors.points import Links


class Neighborhoods:
    """The nearest rows of each match, within its own arm and stratum.

    Parameters
    ----------
    sample : MatchedSample
        The design. Without replacement no match is reused, so the neighbourhoods are empty.
    is_observed : ndarray of bool, shape (n_rows,)
        The rows that have an outcome. Only these can be neighbours.
    neighbor_count : int
        The number of neighbours, besides the row itself.
    """

    def __init__(
        self, sample: MatchedSample, is_observed: NDArray[np.bool_], neighbor_count: int
    ) -> None:
        cells, self._is_observed, self._arm_masks = sample.cells, is_observed, sample.arm_masks
        sizes = np.bincount(cells.row_cells[is_observed], minlength=len(cells.sizes))
        is_query = np.bincount(cells.row_cells, sample.pairing.match_weights) > 0
        is_query &= sample.settings.replace
        parts = []
        for in_arm in (cells.arm == 1 - arm for arm in sample.settings.focal_arms):
            queries = np.flatnonzero(in_arm & is_query)
            references = np.flatnonzero(in_arm & (sizes > 0))
            parts.append(cells.find_nearest(queries, references, neighbor_count + 1, sizes))
        query, point, distance = Links.concatenate(parts)
        observed_codes = np.cumsum(sizes > 0) - 1
        self._matrix = WeightMatrix.from_links(
            observed_codes[cells.row_cells[is_observed]],
            Links(observed_codes[query], observed_codes[point], distance),
        )

    def compute_local_variances(self, values: Floats) -> Floats:
        """Return each row's variance of `values` in its neighbourhood, or else in its arm."""
        variances = np.zeros(len(values))
        variances[self._is_observed] = self._matrix.compute_variances(values[self._is_observed])
        for in_arm in self._arm_masks:
            variances[in_arm & np.isnan(variances)] = values[in_arm & self._is_observed].var(ddof=1)
        return variances

    def compute_covariance_weights(self, weights: Floats, y: Floats) -> Floats:
        """Return `w` such that ``w @ x`` is the weighted sum of local covariances of x and `y`."""
        matrix, is_observed, result = self._matrix, self._is_observed, np.zeros(len(y))
        counts, observed = matrix.count_linked_rows(), y[is_observed]
        terms = weights[is_observed] * (observed - matrix.compute_means(observed)) * counts
        terms /= np.maximum(counts - 1, 1)
        result[is_observed] = terms - matrix.multiply_transposed(terms)
        return result


def compute_sampling_variance(
    sample: MatchedSample,
    deviations: Floats,
    local_variances: Floats,
    implied_weights: Floats | float = 0.0,
) -> float:
    """Return Abadie and Imbens's (2006) variance of the population's average effect.

    The first term treats the centred matched differences, `deviations`, as independent. The second
    adds the covariance from reused matches, whose outcomes have `local_variances`. It is zero
    without replacement or `implied_weights`, which leaves the variance clustered on matched sets.
    """
    focal_weights, weights = sample.pairing.focal_weights, sample.weights
    count = sample.matched_count
    independent = focal_weights @ deviations**2
    independent *= 1 if sample.settings.replace else count / (count - 1)
    counted_squares = sample.pairing.matrix.multiply_transposed(focal_weights, power=2)
    excess_squares = np.maximum(weights**2 - focal_weights - counted_squares, 0)
    excess_squares += (weights + implied_weights) ** 2 - weights**2
    return float(independent + excess_squares @ local_variances) / count**2


def compute_propensity_adjustment(
    sample: MatchedSample, neighborhoods: Neighborhoods, y: Floats, deviations: Floats
) -> float:
    """Return the change in variance due to estimating the propensity (Abadie and Imbens, 2016).

    It is 0 unless their conditions hold: maximum likelihood, replacement and no unmatched row.
    """
    settings, pairing, fit = sample.settings, sample.pairing, sample.propensity
    if fit is None or fit.is_penalized or sample.data.propensity is not None:
        return 0.0
    if settings.distance != "propensity" or not settings.replace or sample.unmatched_count:
        return 0.0
    basis, propensity = build_orthogonal_basis(sample.standardized), expit(fit.logits)
    information = compute_gram_matrix(basis, propensity * (1 - propensity)) / len(y)
    basis = basis @ compute_whitening_matrix(information)
    leverage = np.einsum("ij,ij->i", basis, basis)

    def compute_bilinear_form(left: Floats, right: Floats) -> float:
        """Multiply two weighted sums of covariates through the coefficients' covariance."""
        # The diagonal terms are omitted, as they would bias the variance down in small samples.
        total = (left @ basis) @ (right @ basis) - (left * right) @ leverage
        return float(total / len(y) / sample.matched_count**2)

    # Estimating the propensity removes the error that random covariate imbalance would cause.
    imbalance = neighborhoods.compute_covariance_weights(pairing.match_weights, y)
    if settings.population == "all":
        return -compute_bilinear_form(imbalance, imbalance)
    # The ATT and the ATC also depend on the coefficients, which define their target population.
    is_att = settings.population == "treated"
    other_probability, sign = (1 - propensity, 1) if is_att else (propensity, -1)
    gradient = sign * pairing.focal_weights * other_probability * deviations
    gradient -= neighborhoods.compute_covariance_weights(
        pairing.match_weights * other_probability, y
    )
    return -compute_bilinear_form(imbalance + 2 * gradient, imbalance)
