# Batched k-d tree traversal, and the distribution of batches over threads.

cdef enum:
    # A query with over k + this many candidates is retried in a smaller batch.
    MAX_BATCH_TIES = 8192


cdef int run_search(Search* search, const int32_t[::1] first_occurrences, int n_threads) except -1:
    """Search every query i, or if ``first_occurrences`` is given, those where it equals i."""
    cdef const Embedding* embedding = search.embedding
    cdef const int32_t[::1] order = sort_queries_by_leaf(search, first_occurrences, n_threads)
    cdef Py_ssize_t n = order.shape[0], batch, thread
    if n == 0:
        return 0
    # There is only one barrier here, so threads are worthwhile at half the usual amount of work.
    cdef double nanoseconds = (
        n * (300 * search.n_arms + 0.02 * search.n_points * embedding.n_active)
    )
    n_threads = choose_thread_count(2 * nanoseconds, n_threads)
    cdef Py_ssize_t size = min(<Py_ssize_t>BATCH_SIZE, (n - 1) // n_threads + 1)
    size = min(size, 200_000 // search.k + 1)  # bounds the memory of a batch's candidates
    cdef Py_ssize_t n_batches = (n - 1) // size + 1
    n_threads = <int>min(n_threads, n_batches)
    cdef int chunk = <int>min(16, n_batches // (64 * n_threads) + 1)

    cdef Arena arena = Arena()
    cdef Py_ssize_t buffer_size = get_batch_buffer_size(embedding, size)
    cdef float* terms = <float*>arena.allocate(n_threads * buffer_size, sizeof(float))
    cdef WorkerTeam team = WorkerTeam(n_threads)
    cdef Worker* workers = team.attach_search(search)
    for thread in range(n_threads):
        workers[thread].terms = terms + thread * buffer_size
    for batch in prange(
        n_batches, nogil=True, num_threads=n_threads, schedule="dynamic", chunksize=chunk
    ):
        thread = threadid()
        if search.status == RUNNING:
            search_batch(workers + thread, &order[batch * size], <int>min(size, n - batch * size))
    return team.raise_on_failure(search)


cdef inline Py_ssize_t get_batch_buffer_size(
    const Embedding* embedding, Py_ssize_t n_queries
) noexcept nogil:
    """Return the number of floats that ``load_batch`` needs in ``worker.terms``."""
    return (n_queries + 2) * embedding.n_active + 2 * PADDING


cdef const int32_t[::1] sort_queries_by_leaf(
    const Search* search, const int32_t[::1] first_occurrences, int n_threads
):
    """Return the query indices, counting-sorted by their leaf in the largest reference set.

    This gives each batch spatial locality.
    """
    cdef Py_ssize_t n = search.n_queries, i, start, arm
    cdef int32_t[::1] query_indices = np.arange(n, dtype=np.int32)
    if first_occurrences is not None:
        n = 0
        for i in range(search.n_queries):
            query_indices[n] = <int32_t>i
            n += first_occurrences[i] == i
    cdef const ReferenceSet* references = search.reference_sets
    for arm in range(1, search.n_arms):
        if search.reference_sets[arm].n_points > references.n_points:
            references = search.reference_sets + arm
    if n <= BATCH_SIZE or references.n_leaves <= 8:
        return query_indices[:n]

    cdef int32_t[::1] containing_leaves = np.empty(n, np.int32), order = np.empty(n, np.int32)
    cdef int32_t[::1] offsets = np.zeros(references.n_leaves + 1, np.int32)
    for start in prange(
        0, n, BATCH_SIZE, nogil=True, num_threads=choose_thread_count(20 * n, n_threads)
    ):
        find_query_leaves(
            search, references, &query_indices[start], <int>min(<Py_ssize_t>BATCH_SIZE, n - start),
            &containing_leaves[start]
        )
    with nogil:
        for i in range(n):
            offsets[containing_leaves[i] + 1] += 1
        for i in range(references.n_leaves):
            offsets[i + 1] += offsets[i]
        for i in range(n):
            prefetch(&order[0] + offsets[containing_leaves[min(i + 32, n - 1)]])
            order[offsets[containing_leaves[i]]] = query_indices[i]
            offsets[containing_leaves[i]] += 1
    return order


cdef void find_query_leaves(
    const Search* search, const ReferenceSet* references, const int32_t* query_indices, int n,
    int32_t* containing_leaves
) noexcept nogil:
    cdef const double* rows[BATCH_SIZE]
    cdef int i
    for i in range(n):
        rows[i] = search.queries + query_indices[i] * search.embedding.d
    find_containing_leaves(references, rows, n, containing_leaves)


cdef void search_batch(Worker* worker, const int32_t* query_indices, int n) noexcept nogil:
    cdef Search* search = worker.search
    cdef uint64_t overflow_mask, subset_mask
    cdef Py_ssize_t arm, _i
    load_batch(worker, query_indices, n)
    for arm in range(search.n_arms):
        worker.references = search.reference_sets + arm
        worker.overflow_mask = 0
        worker.max_ties = MAX_BATCH_TIES
        find_containing_leaves(worker.references, worker.rows, n, worker.containing_leaves)
        search_reference_set(worker, make_low_bit_mask(n))
        # Queries that overflowed need large buffers, so they are retried four at a time.
        overflow_mask = worker.overflow_mask
        worker.overflow_mask = 0
        worker.max_ties = worker.references.n_points
        while overflow_mask:
            subset_mask = overflow_mask
            for _i in range(4):
                overflow_mask &= overflow_mask - 1
            subset_mask ^= overflow_mask
            search_reference_set(worker, subset_mask)
            while subset_mask:
                free_candidates(worker.queries + find_lowest_bit(subset_mask))
                subset_mask &= subset_mask - 1


cdef void load_batch(Worker* worker, const int32_t* query_indices, int n) noexcept nogil:
    """Embed ``n`` queries into the worker, and compute their storage error bounds."""
    cdef Search* search = worker.search
    cdef const Embedding* embedding = search.embedding
    cdef Py_ssize_t n_active = embedding.n_active, i, axis
    cdef Query* query
    cdef float* z
    cdef double norm
    for i in range(n):
        worker.rows[i] = search.queries + query_indices[i] * embedding.d
        prefetch_row(worker.rows[i], embedding.d)
        if search.means:
            prefetch(search.means + search.n_arms * query_indices[i])
    for i in range(n):
        query = worker.queries + i
        query.query_index = query_indices[i]
        query.collector.group = get_query_group(search, query_indices[i])
        query.has_integers = search.is_self_join or has_integer_values(embedding, worker.rows[i])
        query.collector.terms = worker.terms + (i + 2) * n_active
        z = worker.terms if is_quantized(embedding) else query.collector.terms
        embed_row(embedding, worker.rows[i], z)
        norm = bound_norm(z, n_active)
        if (
            not norm <= embedding.limit and could_overflow_keys(embedding, z)
            or is_far_from_anchors(embedding, worker.rows[i])
            or not has_binary_values(embedding, worker.rows[i])
        ):
            memset(z, 0, n_active * sizeof(float))
            norm = INFINITY  # makes every point a candidate
        for axis in range(embedding.n_axes):
            worker.axes[axis * BATCH_SIZE + i] = z[embedding.axes[axis]]
        query.storage_bound = (
            quantize_row(embedding, z, norm, query.collector.terms, z + n_active)
            if is_quantized(embedding)
            else bound_float32_storage(norm)
        )


cdef inline int32_t get_query_group(const Search* search, int32_t query_index) noexcept nogil:
    return (
        search.groups[query_index]
        if search.groups
        else query_index
        if search.is_self_join
        else NO_GROUP
    )


cdef bint could_overflow_keys(const Embedding* embedding, const float* z) noexcept nogil:
    """Return whether a query is so far from the references that its keys could overflow."""
    cdef Py_ssize_t j
    for j in range(embedding.n_active):
        if not fabs(z[j]) <= embedding.limit:
            return True
    return False


cdef void search_reference_set(Worker* worker, uint64_t active) noexcept nogil:
    start_queries(worker, active)
    traverse_tree(worker, active)
    finish_queries(worker, active & ~worker.overflow_mask)


cdef inline void traverse_tree(Worker* worker, uint64_t active) noexcept nogil:
    """Scan each query's containing leaf for an initial cutoff, then traverse from the root."""
    cdef uint64_t remaining = active, leaf_mask
    while remaining:
        leaf_mask = find_queries_in_leaf(
            worker, remaining, worker.containing_leaves[find_lowest_bit(remaining)]
        )
        scan_leaf(worker, worker.containing_leaves[find_lowest_bit(remaining)], leaf_mask)
        remaining &= ~leaf_mask
    visit_node(worker, 1, 0, worker.references.n_leaves, active)


cdef inline uint64_t find_queries_in_leaf(
    const Worker* worker, uint64_t active, Py_ssize_t leaf
) noexcept nogil:
    cdef uint64_t leaf_mask = 0
    while active:
        leaf_mask |= (
            <uint64_t>(
                worker.containing_leaves[find_lowest_bit(active)] == leaf
            ) << find_lowest_bit(active)
        )
        active &= active - 1
    return leaf_mask


cdef void visit_node(
    Worker* worker, Py_ssize_t node, Py_ssize_t low, Py_ssize_t high, uint64_t active
) noexcept nogil:
    """Traverse a subtree depth-first, starting with the child nearer to the first active query."""
    cdef const ReferenceSet* references = worker.references
    active = find_queries_near_box(worker, node, active)
    if not active or worker.search.status != RUNNING:
        return
    if high - low == 1:
        scan_leaf(worker, low, active & ~find_queries_in_leaf(worker, active, low))
    elif (
        worker.rows[find_lowest_bit(active)][references.nodes[node].column]
        < references.nodes[node].threshold
    ):
        visit_node(worker, 2 * node, low, get_midpoint(low, high), active)
        visit_node(worker, 2 * node + 1, get_midpoint(low, high), high, active)
    else:
        visit_node(worker, 2 * node + 1, get_midpoint(low, high), high, active)
        visit_node(worker, 2 * node, low, get_midpoint(low, high), active)


cdef inline void scan_leaf(Worker* worker, Py_ssize_t leaf, uint64_t active) noexcept nogil:
    cdef Py_ssize_t size = worker.references.leaf_size // PANEL_SIZE
    scan_panels(
        worker, leaf * size, min((leaf + 1) * size, count_panels(worker.references)), active
    )


cdef void scan_panels(
    Worker* worker, Py_ssize_t first, Py_ssize_t last, uint64_t active
) noexcept nogil:
    cdef const Embedding* embedding = worker.search.embedding
    cdef Collector* collectors[BATCH_SIZE]
    cdef Py_ssize_t n_points = (last - first) * PANEL_SIZE
    cdef int n = gather_collectors(worker, active, n_points, collectors)
    embedding.tile.scan_points[<int>embedding.form](
        &worker.references.panels, first, last, collectors, n
    )
    prune_full_collectors(worker, active)
    worker.n_scanned += n * n_points
    record_work(worker, n * n_points)
