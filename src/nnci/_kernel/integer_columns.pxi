# Columns of small integers, such as indicators and counts. They cause most ties, which approximate
# keys can't rank, but the exact distance can often be decoded from the key.
#
# If every column is an integer, so is the Manhattan or squared Euclidean distance, and float64
# represents it exactly. A key with an error below 1/4 rounds to it.
#
# Chebyshev distance needs only some integer columns. Their terms are exact in float32, and have a
# least significant bit of 0. The tile processes the other columns first, multiplies their maximum
# term A by 1 + 2^-12, and sets its least significant bit. A key whose last bit is 0 is therefore an
# integer term E >= 1 that exceeds the inflated A. If the error of A is below 2^-14, the true A is
# below E too, and the distance is E.

cdef double MAX_INTEGER = 2.0 ** 20
cdef double ROUNDING_OFFSET = 1.5 * 2.0 ** 52  # a float64 of this magnitude has no fractional bits


cdef inline double round_to_integer(double value) noexcept nogil:
    return (value + ROUNDING_OFFSET) - ROUNDING_OFFSET


cdef inline bint is_integer(double value, double weight) noexcept nogil:
    return (round_to_integer(value) == value) & (fabs(value) * weight <= MAX_INTEGER)


cdef int find_integer_columns(Embedding* embedding, const double[:, ::1] x) except -1:
    """Move the integer columns to the end of ``active_columns``, if the metric can use them."""
    cdef Py_ssize_t n = x.shape[0], d = x.shape[1], i, j
    cdef const double* weights = embedding.weights
    cdef const double* row
    embedding.n_integer = 0
    if embedding.p not in (1, 2, INFINITY):
        return 0
    cdef double[::1] ineligible_mask = np.zeros(d)  # float64, so that the loop vectorises
    cdef double* ineligible = &ineligible_mask[0]
    cdef Py_ssize_t required_count = 1 if embedding.p == INFINITY else embedding.n_active
    cdef Py_ssize_t n_integer = 0
    for j in range(d):
        ineligible[j] = not (weights[j] > 0 and is_integer(weights[j], 1))
    with nogil:
        for i in range(n):
            row = &x[i, 0]
            for j in range(d):
                ineligible[j] = ineligible[j] if is_integer(row[j], weights[j]) else 1
            # Check at powers of two, to exit early if too few columns are integers.
            if i & (i + 1) == 0 or i == n - 1:
                n_integer = 0
                for j in range(d):
                    n_integer += ineligible[j] == 0
                if n_integer < required_count:
                    return 0
    embedding.n_integer = n_integer
    move_eligible_columns_last(embedding, ineligible, n_integer)
    return 0


cdef inline bint has_integer_values(const Embedding* embedding, const double* row) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(embedding.n_active - embedding.n_integer, embedding.n_active):
        if not is_integer(
            row[embedding.active_columns[j]], embedding.weights[embedding.active_columns[j]]
        ):
            return False
    return True


cdef inline bint are_keys_exact(
    const Embedding* embedding, const ErrorBound* error_bound, float cutoff
) noexcept nogil:
    """Return whether ``decode_distance`` is exact for an integer query's keys up to ``cutoff``."""
    if embedding.n_integer == 0:
        return False
    if embedding.form == LINF_FLOAT32:
        return error_bound.storage_error < embedding.scale * 2.0 ** -14
    return (
        compute_upper_key(error_bound, cutoff, embedding.p) - cutoff
        < compute_power(embedding.scale, embedding.p) / 4
    )


cdef inline double decode_distance(const Embedding* embedding, float key) noexcept nogil:
    """Return the distance without the p-th root, or -1 if the key doesn't determine it."""
    cdef uint32_t bits
    if embedding.form != LINF_FLOAT32:
        return round_to_integer(key / compute_power(embedding.scale, embedding.p))
    memcpy(&bits, &key, sizeof(bits))
    return -1 if bits & 1 else key / embedding.scale
