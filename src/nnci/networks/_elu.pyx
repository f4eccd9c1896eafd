# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# cython: initializedcheck=False
"""The ELU activation for NumPy prediction. NumPy vectorizes float64 exp only with AVX-512."""

from cython cimport floating
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

# A second fused type, so that the bias's dtype is independent of the values' dtype.
ctypedef fused bias_t:
    float
    double


def activate(floating[:, :, ::1] values, const bias_t[:, ::1] bias):
    """Set (n_members, n_rows, n_units) `values` to ELU(values + bias), computed in float64."""
    cdef Py_ssize_t n_rows = values.shape[1], n_units = values.shape[2], member, row, j
    cdef floating* row_values
    cdef const bias_t* member_bias
    if bias.shape[0] != values.shape[0] or bias.shape[1] != n_units:
        raise ValueError(
            f"bias must have shape ({values.shape[0]}, {n_units}), "
            f"not ({bias.shape[0]}, {bias.shape[1]})."
        )
    with nogil:
        for member in range(values.shape[0]):
            for row in range(n_rows):
                row_values, member_bias = &values[member, row, 0], &bias[member, 0]
                for j in range(n_units):
                    row_values[j] = <floating>compute_elu(row_values[j] + <double>member_bias[j])


cdef inline double compute_elu(double value) noexcept nogil:
    """Return ELU(value) to within 1e-14, with arithmetic that the compiler can vectorize."""
    cdef double ln2 = 0.6931471805599453, v = min(max(value, -40.0), 0.0)
    # exp(v) = 2^k exp(r). Adding `rounder` rounds to k, with 2^k's biased exponent in the low bits.
    cdef double rounder = 1.5 * 2.0 ** 52 + 1023, rounded = v * (1 / ln2) + rounder
    cdef double r = v - (rounded - rounder) * ln2, r2 = r * r, r4 = r2 * r2, power
    cdef uint64_t bits
    memcpy(&bits, &rounded, 8)
    bits <<= 52
    memcpy(&power, &bits, 8)
    # Estrin's scheme splits the Taylor series of exp(r) into three independent polynomials.
    cdef double low = (1 + r) + r2 * (1 / 2. + r * (1 / 6.))
    cdef double middle = (1 / 24. + r * (1 / 120.)) + r2 * (1 / 720. + r * (1 / 5040.))
    cdef double high = (1 / 40320. + r * (1 / 362880.)) + r2 * (1 / 3628800. + r * (1 / 39916800.))
    cdef double exp_minus_one = power * (low + r4 * (middle + r4 * high)) - 1
    return exp_minus_one if value < 0 else value
