# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# cython: initializedcheck=False, auto_pickle=False
"""The exact k-nearest-neighbour search behind ``nnci.neighbors``.

It is a filter-and-refine search. A low-precision SIMD pass with a proven error bound selects
candidates, and float64 distances rank those that the bound can't. The stages are in the _kernel
directory:

1. Duplicate rows of an arm are merged into one *point* (duplicates.pxi).
2. Each arm's points form a *reference set*, indexed by a k-d tree (kd_tree.pxi). Its leaves are
   packed into column-major *panels* of 64 points (panels.pxi), in float32 or int16
   (quantization.pxi), with binary columns as bits (binary_columns.pxi). A *term* is one 32-bit word
   of a packed row.
3. The SIMD micro-kernel, or *tile* (tile.h), computes *keys*: approximate distances without the
   p-th root. Their error is bounded (embedding.pxi), so a query's *cutoff*, the largest key that it
   accepts, never excludes a true neighbour. Gaps to sentinel values are compressed to keep the
   bound tight (sentinel_values.pxi). The cutoff decreases as candidates are collected
   (query_batch.pxi).
4. A *batch* of up to 64 nearby queries traverses the tree together. Each query scans its containing
   leaf, then skips the nodes whose bounding box is beyond its cutoff. In high dimensions nothing is
   skipped, and the traversal is a blocked brute-force search (traversal.pxi). A self-join then
   computes each pair's key once, for both points (self_join.pxi).
5. Candidates that the keys can't rank get float64 distances, and rows tied at the k-th distance get
   equal fractional weights (refinement.pxi). With integer columns, the exact distance can often be
   decoded from the key (integer_columns.pxi). Outcomes are summed in an order-independent way.
6. Greedy matching without replacement uses the same tree, and removes points from it
   (greedy_matching.pxi).

The tree, the instruction set, the thread count and the other queries therefore affect only the
speed. The callers in ``nnci.neighbors`` validate the arguments.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock,
    PyThread_release_lock, PyThread_type_lock,
)
from cpython.time cimport monotonic
from cython.parallel cimport prange, threadid
from libc.float cimport FLT_MAX
from libc.math cimport INFINITY, fabs, frexp, ldexp, log2, nextafter, pow, sqrt
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memset
from libcpp.algorithm cimport lower_bound, nth_element, upper_bound

import numpy as np


cdef extern from "_kernel/tile.h" nogil:
    enum:
        PANEL_SIZE, BATCH_SIZE, SMALL_SIZE, PADDING, MIXED_GROUPS, BELOW, EQUAL, ABOVE

    enum KeyForm:
        L2_FLOAT32, L1_FLOAT32, LINF_FLOAT32, LP_FLOAT32, L2_INT16, L1_INT16

    struct Panels:
        float* terms
        int32_t* point_groups
        Py_ssize_t n_terms, n_binary_terms, stride, first_integer_term
        int32_t n_points
        float power, binary_key

    struct Collector:
        float* terms
        float cutoff
        int32_t group, count
        float* keys
        int32_t* points

    struct KeyBlock:
        float* keys
        uint64_t* row_masks
        uint64_t* column_masks

    ctypedef void (*ScanFunction)(
        const Panels*, Py_ssize_t, Py_ssize_t, Collector**, int
    ) noexcept nogil
    ctypedef void (*CompareFunction)(
        const Panels*, Py_ssize_t, const float*, const Panels*, Py_ssize_t, const float*, bint,
        KeyBlock*
    ) noexcept nogil
    ctypedef uint64_t (*BoxTestFunction)(
        const float*, int, const float*, const float*, uint64_t, float
    ) noexcept nogil

    struct Tile:
        ScanFunction* scan_points
        CompareFunction* compare_panels
        BoxTestFunction* test_box
        float select_kth_small(const float*, Py_ssize_t, int) nogil
        Py_ssize_t filter_keys(
            const float*, const int32_t*, Py_ssize_t, float, int, float*, int32_t*
        ) nogil
        double compute_chebyshev_distance(
            const double*, const double*, const double*, Py_ssize_t
        ) nogil
        bint supports_binary_columns


cdef enum:
    MAX_AXES = 16  # the maximum number of columns used for tree splits and bounding boxes
    NO_GROUP = -1
    MIN_WIDE_COLUMNS = 8  # below this column count, computing keys is a minor part of the cost

include "_kernel/platform.pxi"
include "_kernel/selection.pxi"
include "_kernel/embedding.pxi"
include "_kernel/binary_columns.pxi"
include "_kernel/quantization.pxi"
include "_kernel/integer_columns.pxi"
include "_kernel/sentinel_values.pxi"
include "_kernel/duplicates.pxi"
include "_kernel/kd_tree.pxi"
include "_kernel/panels.pxi"
include "_kernel/refinement.pxi"
include "_kernel/query_batch.pxi"
include "_kernel/traversal.pxi"
include "_kernel/self_join.pxi"
include "_kernel/greedy_matching.pxi"


class OutOfRangeError(Exception):
    """A value is not finite, or the distances overflow or underflow float64."""


class TooFewRowsError(Exception):
    """A query has fewer than k eligible rows. ``args`` is (arm, eligible row count)."""


cdef void set_tolerance(Search* search, double tolerance) noexcept:
    search.tolerance = tolerance
    if tolerance:
        search.scaled_tolerance = tolerance * search.embedding.scale


cdef int repack_without_binary_columns(Search* search, Arena arena, int n_threads) except -1:
    """Repack into copies of the reference sets, since other threads may read the originals."""
    cdef Embedding* embedding = <Embedding*>arena.allocate(1, sizeof(Embedding))
    cdef ReferenceSet* reference_sets = <ReferenceSet*>arena.allocate(
        search.n_arms, sizeof(ReferenceSet)
    )
    cdef Py_ssize_t arm
    embedding[0] = search.embedding[0]
    embedding.n_binary = 0
    for arm in range(search.n_arms):
        reference_sets[arm] = search.reference_sets[arm]
        pack_panels(reference_sets + arm, embedding, arena, n_threads)
    search.embedding, search.reference_sets = embedding, reference_sets
    return 0


cdef tuple collect_neighbors(
    Search* search, sizes, const int32_t[::1] first_occurrences, int n_threads
):
    """Run the search, and return flat (rows, distances, weights) for lists of ``sizes``."""
    entry_count = sizes.sum()
    cdef int64_t[::1] offsets = np.cumsum(sizes) - sizes, rows = np.empty(entry_count, np.int64)
    cdef double[::1] distances = np.empty(entry_count), neighbor_weights = np.empty(entry_count)
    search.offsets, search.rows = &offsets[0], &rows[0]
    search.distances, search.neighbor_weights = &distances[0], &neighbor_weights[0]
    run_search(search, first_occurrences, n_threads)
    return rows.base, distances.base, neighbor_weights.base


@cython.final
cdef class Index:
    """The search index of a table, with one reference set per arm.

    ``row_arms`` is each row's arm, from 0 to ``n_arms - 1``, or -1 if the row is not a reference.
    Every arm must have a row. If ``groups`` is None, a row's group is its index. The arrays are
    referenced, not copied. Raises OutOfRangeError if ``x`` isn't finite.
    """

    cdef Embedding embedding
    cdef ReferenceSet* reference_sets
    cdef Arena arena
    cdef const double[:, ::1] x
    cdef const int8_t[::1] row_arms
    cdef const int32_t[::1] groups, first_occurrences
    cdef Py_ssize_t n_arms, k

    def __init__(
        self, const double[:, ::1] x, const double[::1] y, const int8_t[::1] row_arms,
        Py_ssize_t n_arms, const int32_t[::1] groups, const double[::1] weights, Py_ssize_t k,
        double p, str instruction_set, int n_threads
    ):
        cdef int arm
        self.x, self.row_arms, self.n_arms, self.groups, self.k = x, row_arms, n_arms, groups, k
        self.arena = Arena()
        initialize_embedding(&self.embedding, self.arena, x, weights, p, get_tile(instruction_set))
        find_integer_columns(&self.embedding, x)
        hashes, extent = hash_and_validate_rows(&self.embedding, x, n_threads)
        compress_sentinel_gaps(&self.embedding, self.arena, x, extent)
        find_binary_columns(&self.embedding, x)
        choose_axes(&self.embedding)
        scale_embedding(&self.embedding, extent)
        self.first_occurrences = find_first_occurrences[int8_t](
            x, self.embedding.weights, hashes, &row_arms[0]
        )
        del hashes
        self.reference_sets = <ReferenceSet*>self.arena.allocate(n_arms, sizeof(ReferenceSet))
        memset(self.reference_sets, 0, n_arms * sizeof(ReferenceSet))
        for arm in range(n_arms):
            build_reference_set(
                &self.reference_sets[arm], &self.embedding, self.arena, y, row_arms, arm, groups,
                self.first_occurrences, k, n_threads
            )
        choose_key_form(&self.embedding, self.reference_sets, n_arms)
        for arm in range(n_arms):
            pack_panels(&self.reference_sets[arm], &self.embedding, self.arena, n_threads)

    def compute_means(self, const double[:, ::1] queries, const int32_t[::1] groups, int n_threads):
        """Return the (n, n_arms) mean outcomes for ``queries``, or for ``x`` if it is None."""
        cdef Arena arena = Arena()
        cdef Search search = self.create_search(queries, groups, arena, n_threads)
        cdef const int32_t[::1] first_occurrences = self.first_occurrences
        cdef Py_ssize_t row, arm, row_arm, source
        means = np.empty((search.n_queries, self.n_arms))
        if search.n_queries == 0:
            return means
        cdef double[:, ::1] means_view = means
        search.means = &means_view[0, 0]
        search.fills_duplicates = queries is None and self.groups is None

        # Duplicate queries with the same group are searched once.
        if queries is None:
            queries = self.x
        if not search.fills_duplicates:
            hashes, _ = hash_and_validate_rows(&self.embedding, queries, n_threads)
            first_occurrences = find_first_occurrences[int32_t](
                queries, self.embedding.weights, hashes, search.groups
            )
            del hashes
        run_search(
            &search,
            run_self_join(&search, first_occurrences, n_threads)
            if search.is_self_join
            else first_occurrences,
            n_threads
        )
        if first_occurrences is not None:
            for row in range(search.n_queries):
                # A duplicate's leave-one-out mean for row_arm was already written by write_means.
                row_arm = self.row_arms[row] if search.fills_duplicates else -1
                for arm in range(search.n_arms):
                    source = (
                        first_occurrences[row] + (arm == row_arm) * (row - first_occurrences[row])
                    )
                    means_view[row, arm] = means_view[source, arm]
        return means

    def find_neighbors(
        self, const double[:, ::1] queries, const int32_t[::1] groups, int64_t limit, int n_threads,
        double tolerance=0
    ):
        """Return the neighbour count per query and arm, and flat (rows, distances, weights).

        The second item is None if the total count exceeds ``limit``. Distances up to ``tolerance``
        above the k-th count as ties.
        """
        cdef Arena arena = Arena()
        cdef Search search = self.create_search(queries, groups, arena, n_threads)
        counts = np.zeros(self.n_arms * search.n_queries, np.int64)
        if search.n_queries == 0:
            return counts, (counts.copy(), np.empty(0), np.empty(0))
        if queries is not None:
            hash_and_validate_rows(&self.embedding, queries, n_threads)
        set_tolerance(&search, tolerance)
        cdef int64_t[::1] counts_view = counts
        search.counts = &counts_view[0]
        # Most lists have exactly k entries, so only queries with ties need a second pass.
        if len(counts) * self.k > limit:
            run_search(&search, None, n_threads)
            return counts, None
        fixed_size_entries = collect_neighbors(
            &search, np.full(len(counts), self.k), None, n_threads
        )
        if counts.sum() > limit:
            return counts, None
        has_k_neighbors = counts == self.k
        if has_k_neighbors.all():
            return counts, fixed_size_entries

        search.counts = NULL
        is_done = has_k_neighbors.reshape(-1, self.n_arms).all(axis=1)
        first_occurrences = np.where(is_done, -1, np.arange(search.n_queries)).astype(np.int32)
        all_entries = collect_neighbors(&search, counts, first_occurrences, n_threads)
        fixed_size_mask = np.repeat(has_k_neighbors, counts)
        for values, fixed_size_values in zip(all_entries, fixed_size_entries):
            values[fixed_size_mask] = fixed_size_values.reshape(-1, self.k)[has_k_neighbors].ravel()
        return counts, all_entries

    def match_greedily(
        self, const double[:, ::1] queries, const int32_t[::1] query_order, int64_t[::1] starts,
        const int64_t[::1] ends, const int64_t[::1] ranks, double radius, double tolerance,
        int64_t max_ties
    ):
        """Match each query in ``query_order`` to the next unit of its nearest available row.

        Returns (units, distances). A row's units are the indices into ``ranks`` from ``starts`` to
        ``ends``, and the lowest rank breaks a tie. A unit is -1 if no row is within ``radius``.
        Returns None if more than ``max_ties`` tied rows were compared. This modifies ``starts`` and
        the index, which must have one arm, no duplicate rows and at least one unit per row.
        """
        cdef Arena arena = Arena()
        cdef Search search = self.create_search(queries, None, arena, 1)
        cdef Py_ssize_t n = query_order.shape[0], start = 0
        hash_and_validate_rows(&self.embedding, queries, 1)
        set_tolerance(&search, tolerance)
        cdef int64_t[::1] units = np.empty(n, np.int64)
        cdef double[::1] distances = np.empty(n)
        cdef int32_t[::1] available_counts = np.full(
            self.reference_sets.n_leaves, self.reference_sets.leaf_size, np.int32
        )
        available_counts[self.reference_sets.n_leaves - 1] = (
            (self.reference_sets.n_points - 1) % self.reference_sets.leaf_size + 1
        )
        cdef MatchState state = MatchState(
            &starts[0], &ends[0], &ranks[0], &available_counts[0], radius, max_ties, &units[0],
            &distances[0]
        )
        cdef WorkerTeam team = WorkerTeam(1)
        cdef Worker* worker = team.attach_search(&search)
        worker.references = search.reference_sets
        worker.terms = <float*>arena.allocate(
            get_batch_buffer_size(&self.embedding, BATCH_SIZE), sizeof(float)
        )
        with nogil:
            while start < n and search.status == RUNNING:
                match_batch(
                    worker, &state, &query_order[start], <int>min(<Py_ssize_t>BATCH_SIZE, n - start)
                )
                start += BATCH_SIZE
        team.raise_on_failure(&search)
        return None if search.status == TOO_MANY_TIES else (units.base, distances.base)

    cdef Search create_search(
        self, const double[:, ::1] queries, const int32_t[::1] groups, Arena arena, int n_threads
    ) except *:
        """Return the state of one search, which may hold pointers into ``arena``."""
        cdef Search search
        cdef Py_ssize_t arm
        memset(&search, 0, sizeof(search))
        search.embedding = &self.embedding
        search.reference_sets = self.reference_sets
        search.k = self.k
        search.n_arms, search.is_self_join = self.n_arms, queries is None
        for arm in range(self.n_arms):
            search.n_points += self.reference_sets[arm].n_points
        if queries is None:
            queries, groups = self.x, self.groups
        elif self.embedding.n_binary and not should_use_binary_columns(&self.embedding, queries):
            repack_without_binary_columns(&search, arena, n_threads)
        search.queries, search.n_queries = &queries[0, 0], queries.shape[0]
        if groups is not None:
            search.groups = &groups[0]
        return search
