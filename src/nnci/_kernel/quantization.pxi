# Scalar quantization of rows to int16, for Euclidean and Manhattan distance. embedding.pxi derives
# the error bounds from the quantization errors.
#
# Each function writes a row's terms, with two values per term, followed by its scale and offset.

cdef enum:
    MAX_L1_INT16_COLUMNS = 65_000  # a sum of more int16 values could overflow int32


cdef inline Py_ssize_t count_int16_terms(const Embedding* embedding) noexcept nogil:
    return (embedding.n_active - embedding.n_binary + 1) // 2


cdef inline int16_t round_to_int16(float value) noexcept nogil:
    return <int16_t>(<int32_t>(value + <float>32768.5) - 32768)


cdef inline StorageBound quantize_row(
    const Embedding* embedding, const float* z, double norm, float* terms, float* scratch
) noexcept nogil:
    cdef Py_ssize_t n = embedding.n_active - embedding.n_binary
    cdef double dense_norm = norm, binary_error = 0
    terms[count_int16_terms(embedding) - 1] = 0  # zero padding for an odd column count
    if embedding.n_binary:
        pack_binary_columns(embedding, z + n, terms + count_int16_terms(embedding) + 2)
        dense_norm, binary_error = bound_norm(z, n), 2 * FLOAT32_ROUNDOFF * norm
    if embedding.form == L2_INT16:
        return StorageBound(
            norm,
            binary_error
            + dense_norm * quantize_l2(z, n, min(dense_norm, <double>FLT_MAX), terms, scratch)
        )
    # The first term covers the rounding of z, of 1 / step and of their product.
    return StorageBound(
        norm,
        5 * FLOAT32_ROUNDOFF * norm
        + quantize_l1(z, n, embedding.step, terms) / embedding.norm_ratio
    )


cdef inline double quantize_l2(
    const float* z, Py_ssize_t n, double norm, float* terms, float* residuals
) noexcept nogil:
    """Quantize with the largest per-row scale at which values fit int16 and dot products int32.

    The offset is the squared norm. Returns the relative error e, computed from the residuals.
    """
    cdef int16_t* values = <int16_t*>terms
    cdef float inverse = 0, scale = 0, value
    cdef int32_t sum_of_squares = 0, n_large = 0
    cdef Py_ssize_t j
    cdef float large_value = <float>(0.71 * norm)
    for j in range(n):
        n_large += abs(z[j]) > large_value
    cdef double target_norm = 32700 if n_large else 45900
    if norm > MIN_NORM:
        inverse = <float>(target_norm / norm)
        scale = 1 / inverse
    for j in range(n):
        value = z[j] * inverse
        values[j] = round_to_int16(value)
        residuals[j] = value - values[j]
        sum_of_squares += <int32_t>values[j] * values[j]
    terms += (n + 1) // 2
    terms[0], terms[1] = scale, <float>(<double>scale * scale * sum_of_squares)
    return 6 * FLOAT32_ROUNDOFF + bound_norm(residuals, n) / (0.96 * target_norm)


cdef inline double quantize_l1(
    const float* z, Py_ssize_t n, double step, float* terms
) noexcept nogil:
    """Quantize with a step common to all rows, so that |q - r| = q + r - 2 min(q, r) is exact.

    The offset is the row's sum. Every reference is within the int16 range, so the clipped excess of
    a query adds a constant to all its distances, and is added to the offset. Returns an upper bound
    on the Manhattan norm of the residuals, each rounded up to step / 1024.
    """
    cdef int16_t* values = <int16_t*>terms
    cdef float inverse = <float>(1 / step), max_value = MAX_INT16, value
    cdef int32_t value_sum = 0, residuals = 0, n_outside = 0
    cdef double excess = 0
    cdef Py_ssize_t j
    for j in range(n):
        n_outside += abs(z[j] * inverse) > max_value
    if n_outside:
        for j in range(n):
            excess += max(fabs(z[j] * inverse) - <double>max_value, 0.0)
    for j in range(n):
        value = max(-max_value, min(z[j] * inverse, max_value))
        values[j] = round_to_int16(value)
        value_sum += values[j]
        residuals += <int32_t>(1024 * abs(value - values[j])) + 1
    terms += (n + 1) // 2
    terms[0], terms[1] = <float>sqrt(step), <float>(step * (value_sum + excess))
    return step * residuals / 1024
