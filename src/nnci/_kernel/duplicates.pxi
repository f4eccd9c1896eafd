# Hash-based detection of duplicate rows. Zero-weight columns are ignored, and -0.0 equals 0.0.

ctypedef fused Tag:
    int8_t
    int32_t


cdef inline uint32_t hash_row(
    const double* row, const double* weights, Py_ssize_t d
) noexcept nogil:
    cdef uint64_t hash_sum = 0, key = 0, bits
    cdef double value
    cdef Py_ssize_t j
    for j in range(d):
        value = row[j] * weights[j] + 0.0
        memcpy(&bits, &value, 8)
        key += 0x9E3779B97F4A7C15ULL
        bits ^= key
        # A 32 x 32 -> 64-bit multiplication vectorises.
        hash_sum += <uint64_t><uint32_t>bits * <uint32_t>(bits >> 32)
    return ((hash_sum ^ hash_sum >> 32) * 0x94D049BB133111EBULL) >> 32


cdef inline bint are_rows_equal(
    const double* a, const double* b, const double* weights, Py_ssize_t d
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(d):
        if a[j] != b[j] and weights[j] > 0:
            return False
    return True


cdef double hash_and_validate_block(
    const Embedding* embedding, const double* x, Py_ssize_t n, uint32_t* hashes
) noexcept nogil:
    cdef double extent = 0
    cdef Py_ssize_t d = embedding.d, i, j
    cdef uint64_t bits, limit_bits, overflow_bits = 0
    memcpy(&limit_bits, &MAX_VALUE, 8)
    for i in range(n):
        extent = max(
            extent,
            embedding.tile.compute_chebyshev_distance(
                x + i * d, embedding.center, embedding.weights, d
            )
        )
        hashes[i] = hash_row(x + i * d, embedding.weights, d)
        # Compared as integers, NaN exceeds every number, and the loop vectorises.
        for j in range(d):
            memcpy(&bits, x + i * d + j, 8)
            overflow_bits |= limit_bits - (bits << 1 >> 1)
    return INFINITY if overflow_bits >> 63 else extent


cdef tuple hash_and_validate_rows(
    const Embedding* embedding, const double[:, ::1] x, int n_threads
):
    """Return each row's hash, and the maximum weighted offset from the center, in one pass.

    Raises OutOfRangeError if a value is NaN or exceeds MAX_VALUE.
    """
    cdef Py_ssize_t n = x.shape[0], d = x.shape[1], block, start
    cdef uint32_t[::1] hashes = np.empty(n, np.uint32)
    n_threads = choose_thread_count(n * (d + 2.0), n_threads)
    cdef double[::1] extents = np.empty(n_threads)
    for block in prange(n_threads, nogil=True, num_threads=n_threads):
        start = n * block // n_threads
        extents[block] = hash_and_validate_block(
            embedding, &x[start, 0], n * (block + 1) // n_threads - start, &hashes[start]
        )
    cdef double extent = 0
    for block in range(n_threads):
        extent = max(extent, extents[block])
    if extent > MAX_VALUE:
        raise OutOfRangeError
    return hashes, extent


cdef int32_t[::1] create_hash_table(Py_ssize_t n_rows):
    return np.full(2 * n_rows + 1, -1, np.int32)


cdef inline Py_ssize_t get_initial_slot(uint32_t hash_value, Py_ssize_t n_slots) noexcept nogil:
    return <uint64_t>hash_value * <uint64_t>n_slots >> 32


cdef const int32_t[::1] find_first_occurrences(
    const double[:, ::1] x, const double* weights, uint32_t[::1] hashes, const Tag* tags
):
    """Return each row's first occurrence with equal values and tag, or None if all are distinct."""
    cdef Py_ssize_t n = x.shape[0], d = x.shape[1], row, slot, other
    if n == 1:
        return None
    cdef int32_t[::1] slots = create_hash_table(n), first_occurrences = np.empty(n, np.int32)
    cdef Py_ssize_t n_slots = slots.shape[0]
    cdef bint has_repeats = False
    # A slot's high bits store hash_bits, which reject most collisions without a memory access.
    cdef int row_bits = int(n).bit_length()
    cdef int32_t hash_bits
    with nogil:
        if tags != NULL:
            for row in range(n):
                hashes[row] += <uint32_t>tags[row] * 0x9E3779B9U
        for row in range(n):
            prefetch(&slots[get_initial_slot(hashes[min(row + 32, n - 1)], n_slots)])
            slot = get_initial_slot(hashes[row], n_slots)
            hash_bits = <int32_t>(hashes[row] << row_bits & 0x7FFFFFFFU)
            while True:
                other = slots[slot] ^ hash_bits
                if other < 0:
                    slots[slot], first_occurrences[row] = <int32_t>row | hash_bits, <int32_t>row
                    break
                # The tag's multiplier is odd, so equal values and hashes imply equal tags.
                if (
                    other < n
                    and hashes[other] == hashes[row]
                    and are_rows_equal(&x[row, 0], &x[other, 0], weights, d)
                ):
                    first_occurrences[row] = <int32_t>other
                    has_repeats = True
                    break
                slot = slot + 1 if slot + 1 < n_slots else 0
    return first_occurrences if has_repeats else None


@cython.final
cdef class RowFinder:
    """A hash table that looks up the rows that occur exactly once in ``x``."""

    cdef const double[:, ::1] x
    cdef double[::1] ones
    cdef int32_t[::1] slots
    cdef unsigned char[::1] is_repeated

    def __init__(self, const double[:, ::1] x):
        cdef Py_ssize_t row, slot
        self.x, self.ones = x, np.ones(x.shape[1])
        self.slots, self.is_repeated = create_hash_table(x.shape[0]), np.zeros(x.shape[0], np.uint8)
        with nogil:
            for row in range(x.shape[0]):
                slot = self.find_slot(&x[row, 0])
                if self.slots[slot] < 0:
                    self.slots[slot] = <int32_t>row
                else:
                    self.is_repeated[self.slots[slot]] = True

    cdef Py_ssize_t find_slot(self, const double* row) noexcept nogil:
        cdef Py_ssize_t d = self.x.shape[1], n_slots = self.slots.shape[0]
        cdef Py_ssize_t slot = get_initial_slot(hash_row(row, &self.ones[0], d), n_slots)
        while self.slots[slot] >= 0:
            if are_rows_equal(row, &self.x[self.slots[slot], 0], &self.ones[0], d):
                break
            slot = slot + 1 if slot + 1 < n_slots else 0
        return slot

    def find(self, const double[:, ::1] queries):
        """Return the index of the unique row equal to each query, or -1."""
        cdef int32_t[::1] rows = np.empty(queries.shape[0], np.int32)
        cdef Py_ssize_t i
        cdef int32_t row
        with nogil:
            for i in range(queries.shape[0]):
                row = self.slots[self.find_slot(&queries[i, 0])]
                rows[i] = -1 if row < 0 or self.is_repeated[row] else row
        return rows.base
