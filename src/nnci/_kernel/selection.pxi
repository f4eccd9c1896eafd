# Order statistics and reproducible summation, used by tree construction and by the search.

cdef float select_kth_key(
    const Tile* tile, const float* keys, Py_ssize_t n, Py_ssize_t k, float* scratch
) noexcept nogil:
    """Return the k-th smallest key (1-based). ``scratch`` holds 2 (n + PADDING) floats."""
    cdef int32_t* unused = <int32_t*>scratch + n + PADDING
    cdef float sample[SMALL_SIZE + PADDING]
    cdef float pivot
    cdef int32_t n_below, n_at_most
    cdef Py_ssize_t i, sample_size, step, rank
    while n > SMALL_SIZE:
        # Quickselect with a sampled pivot just past rank k, so that the smaller partition remains.
        sample_size = SMALL_SIZE if n > 512 else SMALL_SIZE // 2
        step = n // sample_size
        for i in range(sample_size):
            sample[i] = keys[i * step]
        rank = k * sample_size // n + (2 if 2 * k < n else -1)
        pivot = tile.select_kth_small(sample, sample_size, <int>rank)
        n_below = n_at_most = 0
        for i in range(n):
            n_below += keys[i] < pivot
            n_at_most += keys[i] <= pivot
        if n_below < k <= n_at_most:
            return pivot
        n = tile.filter_keys(
            keys, <const int32_t*>keys, n, pivot, BELOW if k <= n_below else ABOVE, scratch, unused
        )
        k -= 0 if k <= n_below else n_at_most
        keys = scratch
    return tile.select_kth_small(keys, n, <int>k)


cdef inline Py_ssize_t draw_random_index(uint64_t* state, Py_ssize_t n) noexcept nogil:
    state[0] = state[0] * 6364136223846793005ULL + 1442695040888963407ULL
    return (state[0] >> 32) * <uint64_t>n >> 32


cdef struct WeightedValue:
    double value
    Py_ssize_t count


cdef double select_weighted_kth(WeightedValue* items, Py_ssize_t n, Py_ssize_t k) noexcept nogil:
    """Return the k-th smallest value, counting each ``count`` times. Overwrites ``items``."""
    cdef Py_ssize_t i, n_below, n_equal, n_kept
    cdef uint64_t state = 1
    cdef double pivot, sign
    cdef WeightedValue item
    while True:
        pivot = items[draw_random_index(&state, n)].value
        n_below = n_equal = n_kept = 0
        for i in range(n):
            n_below += items[i].count * (items[i].value < pivot)
            n_equal += items[i].count * (items[i].value == pivot)
        if n_below < k <= n_below + n_equal:
            return pivot
        sign = 1 if k <= n_below else -1
        if k > n_below:
            k -= n_below + n_equal
        for i in range(n):
            item = items[i]
            items[n_kept] = item
            n_kept += sign * item.value < sign * pivot
        n = n_kept


cdef inline double sum_reproducibly(const double* values, Py_ssize_t n) noexcept nogil:
    """Return a sum that is bitwise independent of the order of ``values``.

    This is Demmel and Nguyen's pre-rounding, in two folds: adding and subtracting ``coarse`` or
    ``fine`` rounds each value to a grid on which addition is exact.
    """
    cdef double max_magnitude = 0, coarse_sum = 0, fine_sum = 0, part
    cdef Py_ssize_t i
    for i in range(n):
        max_magnitude = max(max_magnitude, fabs(values[i]))
    cdef double coarse = max_magnitude * (4 * n), fine = coarse * (4 * n * 2.0 ** -52)
    for i in range(n):
        part = (coarse + values[i]) - coarse
        coarse_sum += part
        fine_sum += (fine + (values[i] - part)) - fine
    return coarse_sum + fine_sum
