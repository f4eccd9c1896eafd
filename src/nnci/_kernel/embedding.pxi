# The low-precision embedding that the tile reads, and the error bound on its keys.
#
# A row x is embedded as z = (x - center) * weight * scale, in float32 or int16 (quantization.pxi).
# The stored row is within e |z| of z, where e is the relative rounding error. Let D be the distance
# from a query q to a point r, and D' the distance between the stored rows. Since |r| <= |q| + D,
# the triangle inequality gives
#
#     |D' - D| <= (e_q + e_r) |q| + e_r D  =  storage_error + e_r D,
#
# or, if it is smaller, storage_error = e_q |q| + max(e_r |r|) with no term in D.
#
# The tile's arithmetic satisfies |key - D'^p| <= relative_error * D'^p + absolute_error. Converting
# a key to a distance and back with these bounds shows that a point whose key exceeds
#
#     cutoff(key) = (growth * ((key + absolute_error)^(1/p) + 2 storage_error))^p + absolute_error,
#     growth = (1 + e_r) / (1 - e_r) * ((1 + relative_error) / (1 - relative_error))^(1/p),
#
# is strictly farther than every point at or below that key. The distance to a bounding box is a
# lower bound on the distances to its points, so the same cutoff prunes tree nodes.

cdef double MAX_VALUE = 1e290  # sums and differences of values up to this are finite
VALUE_LIMIT = MAX_VALUE
cdef double FLOAT32_ROUNDOFF = 2.0 ** -24
cdef double MIN_NORM = 2.0 ** -40  # L2_INT16 stores a row with a smaller norm as zero
cdef double MAX_POWER = 16  # larger powers overflow float32, so they use LINF_FLOAT32

cdef enum:
    SAMPLE_SIZE = 31  # rows sampled to choose the center and the tree's axes
    MAX_INT16 = 32767


cdef struct SentinelGaps:  # sentinel_values.pxi defines s, U and G
    double* low_anchors  # one per column; NULL if no gap is compressed
    double* high_anchors
    double shrink_factor  # s
    # extra_error is U, and limit <= G - U; all three are before multiplication by the scale.
    double max_residual, extra_error, limit


cdef struct Embedding:
    const Tile* tile
    const double* x
    Py_ssize_t d
    double p
    double* weights  # the feature weights, multiplied by `unit`
    double unit  # a power of two; 1 unless the p-th powers would overflow or underflow float64
    double* center
    double* dispersions  # each column's weighted absolute deviations, summed over the sample
    double scale  # a power of two
    double* factors  # weight * scale
    Py_ssize_t n_active
    Py_ssize_t* active_columns  # the indices of the columns with a positive weight
    Py_ssize_t n_integer  # trailing active columns that hold only integers (integer_columns.pxi)
    Py_ssize_t n_binary  # trailing active columns that are stored as bits (binary_columns.pxi)
    bint has_identity_order  # whether active_columns is 0, 1, ..., d - 1
    int n_axes
    Py_ssize_t axes[MAX_AXES]  # the most dispersed columns, as indices into active_columns
    SentinelGaps gaps
    KeyForm form
    double growth  # the factor of the growth that is due to the tile's arithmetic
    double key_power  # the exponent of the distance in a key; 1 for LINF_FLOAT32
    double norm_ratio  # an upper bound on the ratio of the p-norm to the Euclidean norm
    double limit  # the largest coordinate that cannot overflow a key
    double step  # the quantization step of L1_INT16


cdef struct StorageBound:
    double norm  # an upper bound on the row's Euclidean norm
    double error  # e |z|


cdef struct ErrorBound:
    double growth
    double storage_error  # bounds the error in a distance that is due to storing its two rows
    double absolute_error  # bounds the non-relative part of a key's rounding error
    double limit, extra_error  # at distances >= limit, extra_error is added to storage_error


cdef int initialize_embedding(
    Embedding* embedding, Arena arena, const double[:, ::1] x, const double[::1] weights, double p,
    const Tile* tile
) except -1:
    """Set the weights and active columns, and estimate each column's center from a sample.

    Rounding error grows with the distance from the center, so the center is the median, which is
    robust to outliers.
    """
    cdef Py_ssize_t n = x.shape[0], d = x.shape[1], i, j, size = min(n, <Py_ssize_t>SAMPLE_SIZE)
    cdef double sample[SAMPLE_SIZE]
    embedding.tile, embedding.x, embedding.d, embedding.p = tile, &x[0, 0], d, p
    embedding.weights = <double*>arena.allocate(4 * d, sizeof(double))
    embedding.center, embedding.factors = embedding.weights + d, embedding.weights + 2 * d
    embedding.active_columns = <Py_ssize_t*>arena.allocate(d, sizeof(Py_ssize_t))
    embedding.dispersions = embedding.weights + 3 * d
    embedding.n_active = 0
    for j in range(d):
        for i in range(size):
            sample[i] = x[i * n // size, j]
            if not fabs(sample[i]) <= MAX_VALUE:
                raise OutOfRangeError
        nth_element(&sample[0], &sample[size // 2], &sample[size])
        embedding.weights[j], embedding.center[j] = weights[j], sample[size // 2]
        if weights[j] > 0 or (j == d - 1 and embedding.n_active == 0):
            embedding.active_columns[embedding.n_active], embedding.dispersions[j] = j, 0
            for i in range(size):
                embedding.dispersions[j] += fabs(sample[i] - embedding.center[j]) * weights[j]
            embedding.n_active += 1
    embedding.has_identity_order = embedding.n_active == d
    return 0


cdef void move_eligible_columns_last(
    Embedding* embedding, const double* ineligible_mask, Py_ssize_t n_eligible
) noexcept:
    """Stably partition ``active_columns``, with the ``n_eligible`` eligible columns last."""
    cdef Py_ssize_t front = 0, back = embedding.n_active - n_eligible, j
    for j in range(embedding.d):
        if embedding.weights[j] > 0:
            embedding.active_columns[front if ineligible_mask[j] else back] = j
            embedding.has_identity_order &= (front if ineligible_mask[j] else back) == j
            front, back = front + (ineligible_mask[j] != 0), back + (ineligible_mask[j] == 0)


cdef void choose_axes(Embedding* embedding) noexcept:
    """Select the up to MAX_AXES most dispersed columns as the tree's axes."""
    cdef Py_ssize_t i, j, widest
    embedding.n_axes = <int>min(embedding.n_active, <Py_ssize_t>MAX_AXES)
    for i in range(embedding.n_axes):
        widest = 0
        for j in range(embedding.n_active):
            if (
                embedding.dispersions[embedding.active_columns[j]]
                > embedding.dispersions[embedding.active_columns[widest]]
            ):
                widest = j
        embedding.axes[i], embedding.dispersions[embedding.active_columns[widest]] = widest, -1


cdef int scale_embedding(Embedding* embedding, double extent) except -1:
    """Choose the key form, and scales that keep float32 and float64 values in range."""
    cdef double p = embedding.p
    cdef int exponent
    cdef Py_ssize_t j
    embedding.form = (
        L2_FLOAT32
        if p == 2
        else L1_FLOAT32
        if p == 1
        else LINF_FLOAT32
        if p > MAX_POWER
        else LP_FLOAT32
    )
    embedding.key_power = 1 if embedding.form == LINF_FLOAT32 else p
    embedding.norm_ratio = pow(embedding.n_active, max(1 / p - 0.5, 0.0))
    cdef double max_exponent = max(embedding.key_power, 2.0)
    embedding.limit = pow(2.0 ** 120 / embedding.n_active, 1 / max_exponent) / 2

    frexp(extent, &exponent)
    cdef bint needs_rescaling = p != INFINITY and fabs(exponent * p) > 500
    embedding.unit = ldexp(1, -exponent) if needs_rescaling else 1
    if embedding.gaps.low_anchors:
        extent = extent * embedding.gaps.shrink_factor + embedding.gaps.max_residual
        frexp(extent, &exponent)
    cdef int headroom = <int>min(80 / max_exponent, log2(embedding.limit) - 1)
    embedding.scale = ldexp(1, headroom - exponent)
    embedding.step = max(ldexp(extent, headroom - exponent), 1.0) / (MAX_INT16 - 1)
    for j in range(embedding.d):
        embedding.factors[j] = ldexp(embedding.weights[j], headroom - exponent)
        embedding.weights[j] *= embedding.unit
        if not max(embedding.factors[j], embedding.weights[j]) < INFINITY:
            raise OutOfRangeError
        if (
            embedding.weights[j] > 0
            and min(embedding.factors[j], embedding.weights[j]) < 2.0 ** -1022
        ):
            raise OutOfRangeError
    return 0


cdef inline float compute_coordinate(
    const Embedding* embedding, const double* row, Py_ssize_t j
) noexcept nogil:
    cdef double offset = (
        compute_compressed_offset(embedding, row[j], j)
        if embedding.gaps.low_anchors
        else row[j] - embedding.center[j]
    )
    return <float>(offset * embedding.factors[j])


cdef inline void embed_row(const Embedding* embedding, const double* row, float* z) noexcept nogil:
    cdef const double* center = embedding.center
    cdef const double* factors = embedding.factors
    cdef const Py_ssize_t* active_columns = embedding.active_columns
    cdef Py_ssize_t j
    if embedding.gaps.low_anchors:
        for j in range(embedding.n_active):
            z[j] = compute_coordinate(embedding, row, active_columns[j])
    elif embedding.has_identity_order:  # the common case; this loop vectorises
        for j in range(embedding.d):
            z[j] = <float>((row[j] - center[j]) * factors[j])
    else:
        for j in range(embedding.n_active):
            z[j] = <float>(
                (row[active_columns[j]] - center[active_columns[j]]) * factors[active_columns[j]]
            )


cdef inline double bound_norm(const float* z, Py_ssize_t n) noexcept nogil:
    """Return a tight upper bound on the Euclidean norm of ``z``."""
    cdef float sums[8]
    cdef float sum_of_squares = 0
    cdef Py_ssize_t j, lane
    if n >= 8:
        memset(sums, 0, sizeof(sums))
        for j in range(n // 8):
            for lane in range(8):
                sums[lane] += z[8 * j + lane] * z[8 * j + lane]
        for lane in range(8):
            sum_of_squares += sums[lane]
    for j in range(n // 8 * 8, n):
        sum_of_squares += z[j] * z[j]
    return sqrt(sum_of_squares * (1 + (n + 16) * FLOAT32_ROUNDOFF) + n * 2.0 ** -126)


cdef inline bint is_quantized(const Embedding* embedding) noexcept nogil:
    return embedding.form == L2_INT16 or embedding.form == L1_INT16


cdef inline StorageBound bound_float32_storage(double norm) noexcept nogil:
    return StorageBound(norm, 2 * FLOAT32_ROUNDOFF * norm)


cdef struct MaxStorageError:
    double rounding  # the maximum of e_r over a reference set
    double error  # the maximum of e_r |r|


cdef double compute_growth(const Embedding* embedding) noexcept nogil:
    """Return the tile's growth factor, including float64 rounding and that of storing a cutoff."""
    cdef double p = embedding.key_power
    cdef Py_ssize_t n_summed = embedding.n_active
    # Integer sums are exact, so only the box test and the binary terms round.
    if is_quantized(embedding):
        n_summed = MAX_AXES + count_binary_terms(embedding)
    cdef double relative_error = (n_summed + 16 + p) * 2 * FLOAT32_ROUNDOFF
    cdef double growth = pow((1 + relative_error) / (1 - relative_error), 1 / p)
    if embedding.form == LP_FLOAT32:
        growth *= pow(2, 2 * (0.008 + 0.006 / p))
    if embedding.form == LINF_FLOAT32:
        growth *= pow(embedding.n_active, 1 / embedding.p)  # 1 if p is infinite
        # The tile inflates the terms of non-integer columns by this factor.
        growth *= 1 + 2.0 ** -12 if embedding.n_integer else 1
    return growth * (1 + 4 * FLOAT32_ROUNDOFF)


cdef inline ErrorBound compute_error_bound(
    const Embedding* embedding, MaxStorageError max_error, StorageBound query
) noexcept nogil:
    """Return the error bound on the keys between one query and one reference set."""
    cdef double norm = query.norm
    cdef ErrorBound error_bound = ErrorBound(
        embedding.growth, query.error, embedding.n_active * 2.0 ** -118, INFINITY, 0
    )
    if embedding.gaps.low_anchors:
        error_bound.limit = embedding.gaps.limit * embedding.scale
        error_bound.extra_error = embedding.gaps.extra_error * embedding.scale
    if embedding.form == L1_INT16 or max_error.error < 1.5 * max_error.rounding * norm:
        error_bound.storage_error += max_error.error
    else:
        error_bound.storage_error += max_error.rounding * norm
        # At least (1 + e) / (1 - e), as e < 0.02.
        error_bound.growth *= 1 + 2.1 * max_error.rounding
    error_bound.storage_error = error_bound.storage_error * embedding.norm_ratio + 2.0 ** -100
    if embedding.form == L2_INT16:
        # The key is |q|^2 + |r|^2 - 2 q.r: eight roundings of |q|^2 + |r|^2 <= 3 |q|^2 + 2 D'^2.
        error_bound.absolute_error += 32 * FLOAT32_ROUNDOFF * norm * norm
        error_bound.storage_error += 2 * MIN_NORM
    if embedding.form == L1_INT16:
        # The key is sum(q) + sum(r) - 2 sum(min(q, r)): at most twelve roundings of 2 |q| + 2 D',
        # in Manhattan norms. Quantization can double |q|.
        error_bound.absolute_error += 48 * FLOAT32_ROUNDOFF * norm * embedding.norm_ratio
    return error_bound


cdef inline double compute_root(double value, double p) noexcept nogil:
    return sqrt(value) if p == 2 else value if p == 1 else pow(value, 1 / p)


cdef inline double compute_power(double value, double p) noexcept nogil:
    return value * value if p == 2 else value if p == 1 else pow(value, p)


cdef inline double get_storage_error(const ErrorBound* error_bound, double distance) noexcept nogil:
    if error_bound.growth * (distance + 2 * error_bound.storage_error) < error_bound.limit:
        return error_bound.storage_error
    return error_bound.storage_error + error_bound.extra_error


cdef inline double compute_upper_key(
    const ErrorBound* error_bound, float key, double p
) noexcept nogil:
    cdef double distance = compute_root(max(key + error_bound.absolute_error, 0.0), p)
    distance = error_bound.growth * (distance + 2 * get_storage_error(error_bound, distance))
    return compute_power(distance, p) + error_bound.absolute_error


cdef inline float compute_cutoff(const ErrorBound* error_bound, float key, double p) noexcept nogil:
    """Return the key above which a point is strictly farther than every point at ``key``."""
    return <float>min(compute_upper_key(error_bound, key, p), <double>FLT_MAX)


cdef inline double compute_lower_key(
    const ErrorBound* error_bound, float key, double p
) noexcept nogil:
    """Invert ``compute_cutoff``: any lower key is strictly closer than a point at ``key``."""
    cdef double distance = compute_root(max(key - error_bound.absolute_error, 0.0), p)
    distance = distance / error_bound.growth - 2 * get_storage_error(error_bound, distance)
    return compute_power(distance, p) - error_bound.absolute_error if distance > 0 else -INFINITY
