# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# cython: initializedcheck=False, auto_pickle=False
"""Inner loops of the spline sampler: term evaluation and reversible-jump moves.

A *term* is ten integers: three *factors* (column, shape, knot index), then the index of a contrast
of the arms. Its value is the product of its factors and the contrast's entry for the row's arm.
Contrast 0 is all ones and gives a main effect; any other gives a treatment effect.

The coefficients have normal priors and are integrated out. Their posterior mean and covariance are
maintained by rank-one updates, so a proposal costs one inner product with each current term. The
caller draws every random number and validates every argument.
"""

from libc.math cimport fabs, log
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy

import numpy as np


cpdef enum Shape:
    ABSENT
    LINEAR
    SQUARE
    BUMP
    HINGE_UP
    HINGE_DOWN
    STEP_UP
    STEP_DOWN
    STEEP_UP
    STEEP_DOWN
    GENTLE_UP
    GENTLE_DOWN


cpdef enum Move:
    BIRTH
    DEATH
    SHIFT_KNOT
    CHANGE_SHAPE
    CHANGE_FACTOR
    CHANGE_CONTRAST
    GREEDY_BIRTH


cdef struct Factor:
    int32_t column, shape, knot_index


cdef struct Term:
    Factor factors[3]
    int32_t contrast


cdef struct Inputs:
    const double* values
    const double* knots
    const uint8_t* is_binary
    Py_ssize_t n_rows, n_knots


cdef Inputs wrap_inputs(const double[:, ::1] x, const double[:, ::1] knots,
                        const uint8_t[::1] is_binary):
    return Inputs(&x[0, 0], &knots[0, 0], &is_binary[0], x.shape[1], knots.shape[1])


cdef void multiply_by_factor(const Inputs* inputs, Factor factor, double* out) noexcept nogil:
    """Multiply `out` by `factor`. The saved format fixes the widths and the order of `Shape`."""
    cdef const double* x = inputs.values + factor.column * inputs.n_rows
    cdef double knot = inputs.knots[factor.column * inputs.n_knots + factor.knot_index]
    cdef double v, slope = -1 if factor.shape % 2 else 1
    cdef Py_ssize_t i, n = inputs.n_rows
    cdef int shape = factor.shape
    if shape > LINEAR and inputs.is_binary[factor.column]:
        shape = STEP_UP
    if shape == LINEAR:
        for i in range(n):
            out[i] *= x[i]
    elif shape == SQUARE:
        for i in range(n):
            out[i] *= (x[i] - knot) * (x[i] - knot) * 0.5
    elif shape == BUMP:
        for i in range(n):
            v = max(1 - (x[i] - knot) * (x[i] - knot) * 0.25, 0.0)
            out[i] *= v * v * v
    elif shape == HINGE_UP or shape == HINGE_DOWN:
        for i in range(n):
            out[i] *= max((x[i] - knot) * slope, 0.0)
    elif shape == STEP_UP or shape == STEP_DOWN:
        for i in range(n):
            v = out[i]
            out[i] = v if (x[i] - knot) * slope > 0 else 0.0
    elif shape != ABSENT:
        slope /= 1.5 if shape < GENTLE_UP else 4
        for i in range(n):
            v = min(max((x[i] - knot) * slope + 0.5, 0.0), 1.0)
            out[i] *= v * v * (3 - 2 * v)


cdef void multiply_by_factors(const Inputs* inputs, const Term* term, double* out) noexcept nogil:
    cdef int f
    for f in range(3):
        multiply_by_factor(inputs, term.factors[f], out)


cdef inline double compute_dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    # Independent partial `sums` allow vectorization without reassociating additions.
    cdef double sums[16]
    cdef double total = 0
    cdef Py_ssize_t i, lane
    for lane in range(16):
        sums[lane] = 0
    for i in range(n // 16):
        for lane in range(16):
            sums[lane] += a[16 * i + lane] * b[16 * i + lane]
    for i in range(n - n % 16, n):
        total += a[i] * b[i]
    for lane in range(16):
        total += sums[lane]
    return total


def compute_factor_products(const double[:, ::1] x, const double[:, ::1] knots,
                            const uint8_t[::1] is_binary, const int32_t[:, ::1] terms):
    """Return the (n_terms, n_rows) products of each term's factors. `x` is (n_columns, n_rows)."""
    cdef Inputs inputs = wrap_inputs(x, knots, is_binary)
    cdef double[:, ::1] out = np.ones((terms.shape[0], x.shape[1]))
    cdef Py_ssize_t j
    with nogil:
        for j in range(terms.shape[0]):
            multiply_by_factors(&inputs, <const Term*>&terms[j, 0], &out[j, 0])
    return out.base


def predict(const double[:, ::1] x, const double[:, ::1] knots, const uint8_t[::1] is_binary,
            const int32_t[:, ::1] terms, const double[::1] coefficients,
            const double[::1] term_bounds, const int32_t[::1] term_counts,
            const double[:, ::1] contrasts):
    """Return (n_draws, n_arms, n_rows) sums, each of the next `term_counts[draw]` terms.

    The magnitude of term j's product of factors is clipped at `term_bounds[j]`.
    """
    cdef Inputs inputs = wrap_inputs(x, knots, is_binary)
    cdef Py_ssize_t draw, arm, i, j, start = 0, n = x.shape[1], n_arms = contrasts.shape[1]
    cdef double[:, :, ::1] out = np.zeros((term_counts.shape[0], n_arms, n))
    cdef double[::1] buffer = np.empty(n)
    cdef double* values = &buffer[0]
    cdef double* total
    cdef double scale, bound
    with nogil:
        for draw in range(term_counts.shape[0]):
            for j in range(start, start + term_counts[draw]):
                for i in range(n):
                    values[i] = 1
                multiply_by_factors(&inputs, <const Term*>&terms[j, 0], values)
                for arm in range(n_arms):
                    scale, bound = coefficients[j] * contrasts[terms[j, 9], arm], term_bounds[j]
                    total = &out[draw, arm, 0]
                    for i in range(n if scale else 0):
                        total[i] += scale * min(max(values[i], -bound), bound)
            start += term_counts[draw]
    return out.base


cdef class Posterior:
    """The coefficients' posterior given the first `size` of `terms`, for unit-variance noise.

    `basis` holds the terms' values. It, `contrasts` and `target` are multiplied by the square root
    of each row's precision. `variances` are the prior variances. The arrays are modified in place,
    and the first `intercept_count` terms are never removed.
    """

    cdef Inputs inputs
    cdef object input_arrays
    cdef int32_t[:, ::1] terms
    cdef double[:, ::1] basis, covariance
    cdef double[::1] mean, variances, values, products, solved
    cdef const double[:, ::1] contrasts
    cdef const double[::1] target
    cdef Py_ssize_t intercept_count
    cdef readonly Py_ssize_t size

    def __init__(self, input_arrays, terms, variances, basis, mean, covariance, contrasts, target,
                 intercept_count, size):
        self.input_arrays = input_arrays  # Keeps the buffers of `self.inputs` alive.
        self.inputs = wrap_inputs(input_arrays[0], input_arrays[1], input_arrays[2])
        self.terms, self.variances, self.basis = terms, variances, basis
        self.mean, self.covariance = mean, covariance
        self.contrasts, self.target = contrasts, target
        self.intercept_count, self.size = intercept_count, size
        self.values = np.empty(len(target))
        self.products, self.solved = np.empty((2, len(terms)))

    def attempt_moves(self, const int32_t[::1] moves, const int32_t[:, ::1] proposals,
                      const double[::1] variances, const double[:, ::1] uniforms,
                      const double[::1] log_thresholds, const double[::1] rates):
        """Attempt each of `moves`, taking its new fields from the same row of `proposals`.

        A move is accepted if its log acceptance ratio exceeds its entry in `log_thresholds`.
        `rates` are the Poisson rates of main-effect and treatment-effect terms. `uniforms` has
        shape (n_moves, 3).
        """
        cdef Py_ssize_t step, old, position, other_count
        cdef Term new
        cdef const Term* proposal
        cdef Factor* factor
        cdef double log_odds, variance
        cdef int move
        cdef bint is_effect
        with nogil:
            for step in range(moves.shape[0]):
                move, proposal = moves[step], <const Term*>&proposals[step, 0]
                old, new, variance, log_odds = -1, proposal[0], variances[step], 0
                if move != BIRTH and move != GREEDY_BIRTH:
                    # CHANGE_CONTRAST picks `is_effect` independently of the proposed contrast.
                    is_effect = proposal.contrast > 0
                    if move == CHANGE_CONTRAST:
                        is_effect = uniforms[step, 2] < 0.5
                    if not self.count_terms(is_effect):
                        continue
                    position = <Py_ssize_t>(uniforms[step, 0] * self.count_terms(is_effect))
                    old = self.find_term(is_effect, position)
                    new, variance = (<Term*>&self.terms[old, 0])[0], self.variances[old]
                    log_odds = log(self.count_terms(is_effect) / rates[is_effect])
                    factor = &new.factors[<int>(uniforms[step, 1] * 3)]
                    if move == CHANGE_CONTRAST:
                        new.contrast = proposal.contrast
                    elif move == CHANGE_FACTOR:
                        factor[0] = proposal.factors[0]
                    elif move != DEATH:
                        factor = self.choose_factor(&new, uniforms[step, 1])
                        if move == CHANGE_SHAPE:
                            factor.shape = proposal.factors[0].shape
                            if uniforms[step, 2] < 0.5:
                                factor.knot_index = proposal.factors[0].knot_index
                        else:
                            factor.knot_index += proposal.factors[0].knot_index
                    if move != DEATH and not self.is_valid_change(&new, old):
                        continue
                elif self.size == self.terms.shape[0]:
                    continue
                if move != DEATH:
                    other_count = self.count_terms(new.contrast > 0)
                    other_count -= old >= 0 and is_effect == (new.contrast > 0)
                    log_odds += log(rates[new.contrast > 0] / (other_count + 1))
                self.attempt_replacement(old, <Term*>NULL if move == DEATH else &new, variance,
                                         log_thresholds[step] - log_odds)

    cdef Py_ssize_t count_terms(self, bint is_effect) noexcept nogil:
        cdef Py_ssize_t j, count = 0
        for j in range(self.intercept_count, self.size):
            count += (self.terms[j, 9] > 0) == is_effect
        return count

    cdef Py_ssize_t find_term(self, bint is_effect, Py_ssize_t position) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.intercept_count, self.size):
            position -= (self.terms[j, 9] > 0) == is_effect
            if position < 0:
                return j
        return -1

    cdef Factor* choose_factor(self, Term* term, double uniform) noexcept nogil:
        cdef int f, n_present = 0
        cdef int present[3]
        for f in range(3):
            present[n_present] = f
            n_present += term.factors[f].shape != ABSENT
        return &term.factors[present[<int>(uniform * n_present)]]

    cdef bint is_valid_change(self, const Term* term, Py_ssize_t old) noexcept nogil:
        """Return whether `term` is in the prior's support and differs from the term at `old`."""
        cdef const Term* old_term = <Term*>&self.terms[old, 0]
        cdef bint differs = term.contrast != old_term.contrast, has_factor = False
        cdef Factor new_factor, old_factor
        cdef int f
        for f in range(3):
            new_factor, old_factor = term.factors[f], old_term.factors[f]
            if not 0 <= new_factor.knot_index < self.inputs.n_knots:
                return False
            has_factor |= new_factor.shape != ABSENT
            differs |= new_factor.shape != old_factor.shape
            differs |= new_factor.shape != ABSENT and new_factor.column != old_factor.column
            if new_factor.shape > LINEAR:
                differs |= self.get_knot(new_factor) != self.get_knot(old_factor)
        return has_factor and differs

    cdef inline double get_knot(self, Factor factor) noexcept nogil:
        return self.inputs.knots[factor.column * self.inputs.n_knots + factor.knot_index]

    cdef void attempt_replacement(self, Py_ssize_t old, const Term* new, double variance,
                                  double threshold) noexcept nogil:
        """Replace term `old` (-1: none) by `new` (NULL: none) if the log Bayes factor exceeds
        `threshold`.
        """
        cdef Py_ssize_t j, m = self.size, n = self.inputs.n_rows
        cdef double* values = &self.values[0]
        cdef double* products = &self.products[0]
        cdef double* solved = &self.solved[0]
        cdef double log_bayes_factor = 0, old_variance = 1, precision = 0, score = 0
        cdef double ratio, squared_norm
        if old >= 0:
            old_variance = self.covariance[old, old]
            log_bayes_factor = (log(self.variances[old] / old_variance)
                                - self.mean[old] ** 2 / old_variance) / 2
        if new:
            memcpy(values, &self.contrasts[new.contrast, 0], n * sizeof(double))
            multiply_by_factors(&self.inputs, new, values)
            for j in range(m):
                products[j] = 0 if j == old else compute_dot(values, &self.basis[j, 0], n)
            for j in range(m):
                solved[j] = compute_dot(products, &self.covariance[j, 0], m)
            score = compute_dot(values, &self.target[0], n)
            score -= compute_dot(products, &self.mean[0], m)
            if old >= 0:
                ratio = solved[old] / old_variance
                score += ratio * self.mean[old]
                for j in range(m):
                    solved[j] -= ratio * self.covariance[old, j]
            squared_norm = compute_dot(values, values, n)
            precision = squared_norm - compute_dot(products, solved, m)
            # Reject `new` if it is numerically collinear with the current basis.
            if precision + 1 / variance < 1e-9 * squared_norm:
                return
            precision = fabs(precision) + 1 / variance
            log_bayes_factor += (score * score / precision - log(precision * variance)) / 2
        if not log_bayes_factor > threshold:
            return

        if old >= 0:
            memcpy(products, &self.covariance[old, 0], m * sizeof(double))
            self.update_posterior(products, -1 / old_variance, -self.mean[old] / old_variance)
        if not new:
            self.remove_term(old)
            return
        if old < 0:
            old, self.size = m, m + 1
            for j in range(m + 1):
                self.covariance[old, j] = self.covariance[j, old] = 0
            self.mean[old] = 0
        solved[old] = -1
        self.update_posterior(solved, 1 / precision, -score / precision)
        memcpy(&self.terms[old, 0], new, sizeof(Term))
        memcpy(&self.basis[old, 0], values, n * sizeof(double))
        self.variances[old] = variance

    cdef void update_posterior(self, const double* direction, double scale,
                               double step) noexcept nogil:
        cdef Py_ssize_t i, j
        for i in range(self.size):
            self.mean[i] += step * direction[i]
            for j in range(self.size):
                self.covariance[i, j] += direction[i] * direction[j] * scale

    cdef void remove_term(self, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t j, last = self.size - 1
        self.size = last
        if index == last:
            return
        for j in range(last):
            self.covariance[index, j] = self.covariance[j, index] = self.covariance[last, j]
        self.covariance[index, index] = self.covariance[last, last]
        self.mean[index], self.variances[index] = self.mean[last], self.variances[last]
        memcpy(&self.terms[index, 0], &self.terms[last, 0], sizeof(Term))
        memcpy(&self.basis[index, 0], &self.basis[last, 0], self.inputs.n_rows * sizeof(double))
