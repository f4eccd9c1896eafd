# Sentinel values, such as 1e9 for a missing value. Rows that contain one are too far from the
# center for float32 to distinguish them, so the gap is compressed before the rows are stored.
#
# A value is decomposed into its column's nearest *anchor* (the center, or a distant minimum or
# maximum) plus a residual. The anchors' offsets from the center are multiplied by shrink_factor s,
# and the residuals are unchanged. Let U bound the distance between two rows' residuals, and let G
# be the smallest gap after compression.
#
# - Rows with the same anchors keep their distance. All other pairs are at least G - U apart, before
#   and after compression, so the error bounds of embedding.pxi hold up to G - U.
# - A pair at distance D is mapped to within U of s D, so beyond G - U, U is added to storage_error.

cdef int compress_sentinel_gaps(
    Embedding* embedding, Arena arena, const double[:, ::1] x, double extent
) except -1:
    """Set ``embedding.gaps`` if the table has gaps that are much larger than every residual."""
    cdef Py_ssize_t d = embedding.d, stride, j
    cdef double* anchors = <double*>arena.allocate(2 * d, sizeof(double))
    cdef SentinelGaps gaps = SentinelGaps(anchors, anchors + d, 1, 0, 0, 0)
    cdef double min_gap = extent, gap
    # A first pass over a sample rules out most tables.
    for stride in (x.shape[0] // SAMPLE_SIZE + 1, 1):
        with nogil:
            find_anchors(embedding, &gaps, x, stride, extent / 1024)
        # U allows a query twice the table's max_residual, with a safety margin.
        gaps.extra_error = 4 * gaps.max_residual * pow(embedding.n_active, 1 / embedding.p)
        if not 0 < 64 * gaps.extra_error < extent:
            return 0
    for j in range(2 * d):
        gap = fabs(anchors[j] - embedding.center[j % d]) * embedding.weights[j % d]
        min_gap = min(min_gap, gap) if gap else min_gap
    gaps.shrink_factor, gaps.limit = 16 * gaps.extra_error / min_gap, 14 * gaps.extra_error
    if 1e-300 < gaps.shrink_factor < 0.25:
        embedding.gaps, embedding.n_integer = gaps, 0
    return 0


cdef void find_anchors(
    const Embedding* embedding, SentinelGaps* gaps, const double[:, ::1] x, Py_ssize_t stride,
    double min_anchor_offset
) noexcept nogil:
    """Set the anchors and ``max_residual`` of ``gaps`` from every ``stride``-th row."""
    cdef Py_ssize_t n = (x.shape[0] - 1) // stride + 1, i, j
    cdef const double* row
    for j in range(embedding.d):
        gaps.low_anchors[j] = gaps.high_anchors[j] = embedding.center[j]
    for i in range(n):
        row = &x[i * stride, 0]
        for j in range(embedding.d):
            gaps.low_anchors[j] = min(gaps.low_anchors[j], row[j])
            gaps.high_anchors[j] = max(gaps.high_anchors[j], row[j])
    for j in range(embedding.d):
        if (embedding.center[j] - gaps.low_anchors[j]) * embedding.weights[j] <= min_anchor_offset:
            gaps.low_anchors[j] = embedding.center[j]
        if (gaps.high_anchors[j] - embedding.center[j]) * embedding.weights[j] <= min_anchor_offset:
            gaps.high_anchors[j] = embedding.center[j]
    gaps.max_residual = 0
    for i in range(n):
        gaps.max_residual = max(
            gaps.max_residual,
            compute_max_residual(embedding, gaps, &x[i * stride, 0], embedding.weights)
        )


cdef inline double find_nearest_anchor(
    const Embedding* embedding, const SentinelGaps* gaps, double value, Py_ssize_t j
) noexcept nogil:
    cdef double center = embedding.center[j], low = gaps.low_anchors[j], high = gaps.high_anchors[j]
    return low if 2 * value < low + center else high if 2 * value > high + center else center


cdef inline double compute_max_residual(
    const Embedding* embedding, const SentinelGaps* gaps, const double* row, const double* weights
) noexcept nogil:
    cdef double max_residual = 0
    cdef Py_ssize_t j
    for j in range(embedding.d):
        max_residual = max(
            max_residual,
            fabs(row[j] - find_nearest_anchor(embedding, gaps, row[j], j)) * weights[j]
        )
    return max_residual


cdef inline double compute_compressed_offset(
    const Embedding* embedding, double value, Py_ssize_t j
) noexcept nogil:
    cdef double anchor = find_nearest_anchor(embedding, &embedding.gaps, value, j)
    return (value - anchor) + (anchor - embedding.center[j]) * embedding.gaps.shrink_factor


cdef inline bint is_far_from_anchors(const Embedding* embedding, const double* row) noexcept nogil:
    """Return whether a query's residual is too large for the bound U to hold."""
    return (
        embedding.gaps.low_anchors != NULL
        and not (
            compute_max_residual(embedding, &embedding.gaps, row, embedding.factors)
            <= 2 * embedding.gaps.max_residual * embedding.scale
        )
    )
