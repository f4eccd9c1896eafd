# Binary columns, such as one-hot encodings, for Euclidean and Manhattan distance.
#
# The int16 key forms store a binary value as one bit, and the tile computes the Hamming distance.
# All packed columns have the same weight, so they add binary_key times that distance to a key.

cdef enum:
    BITS_PER_TERM = 16  # four bits per byte, because one table lookup counts the bits of a nibble


cdef inline bint is_binary(double value) noexcept nogil:
    return (value == 0) | (value == 1)


cdef int find_binary_columns(Embedding* embedding, const double[:, ::1] x) except -1:
    """Move the binary columns to the end of ``active_columns``, if they exceed one term."""
    cdef Py_ssize_t n = x.shape[0], d = x.shape[1], n_binary = 0, i, j
    cdef const double* row
    embedding.n_binary = 0
    if (
        not embedding.tile.supports_binary_columns
        or embedding.p not in (1, 2)
        or embedding.gaps.low_anchors
    ):
        return 0
    cdef double[::1] ineligible_mask = np.zeros(d)  # float64, so that the loop vectorises
    cdef double* ineligible = &ineligible_mask[0]
    cdef double weight
    with nogil:
        for i in range(n):
            row = &x[i, 0]
            for j in range(d):
                ineligible[j] = ineligible[j] if is_binary(row[j]) else 1
            # Check at powers of two, to exit early if too few columns are binary.
            if i & (i + 1) == 0 or i == n - 1:
                weight, n_binary = 0, 0
                for j in range(d):
                    if ineligible[j] == 0 and embedding.weights[j] > 0:
                        weight = weight or embedding.weights[j]
                        n_binary += embedding.weights[j] == weight
                if n_binary <= BITS_PER_TERM:
                    return 0
    for j in range(d):
        ineligible[j] += embedding.weights[j] != weight
    move_eligible_columns_last(embedding, ineligible, n_binary)
    embedding.n_binary = min(n_binary, embedding.n_active - 1)  # the tile needs one int16 term
    return 0


cdef inline Py_ssize_t count_binary_terms(const Embedding* embedding) noexcept nogil:
    return (embedding.n_binary + BITS_PER_TERM - 1) // BITS_PER_TERM


cdef inline void pack_binary_columns(
    const Embedding* embedding, const float* z, float* terms
) noexcept nogil:
    """Set one bit for each binary value that differs from its column's center, which is 0 or 1."""
    cdef uint8_t* nibbles = <uint8_t*>terms
    cdef Py_ssize_t size = 4 * count_binary_terms(embedding), bit, j
    memset(nibbles, 0, size)
    for bit in range(4):
        for j in range(min(size, embedding.n_binary - bit * size)):
            nibbles[j] |= (z[bit * size + j] != 0) << bit


cdef inline bint has_binary_values(const Embedding* embedding, const double* row) noexcept nogil:
    cdef Py_ssize_t j
    cdef bint all_binary = True
    for j in range(embedding.n_active - embedding.n_binary, embedding.n_active):
        all_binary &= is_binary(row[embedding.active_columns[j]])
    return all_binary


cdef bint should_use_binary_columns(
    const Embedding* embedding, const double[:, ::1] queries
) noexcept nogil:
    """Return whether few enough queries have a non-binary value in a binary column.

    Each such query needs the float64 distance to every point, which costs about a quarter as much
    as repacking the points without bits.
    """
    cdef Py_ssize_t n = queries.shape[0], n_non_binary = 0, i
    for i in range(n):
        n_non_binary += not has_binary_values(embedding, &queries[i, 0])
    return n_non_binary <= 4 + n // 256
