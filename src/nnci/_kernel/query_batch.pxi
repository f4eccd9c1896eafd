# A batch of queries and their candidates: initialization, pruning and finalization.
#
# Subsets of a batch, such as `active`, are 64-bit masks with one bit per query.

cdef double POLL_SECONDS = 0.05


cdef struct Query:
    Collector collector
    ErrorBound error_bound
    Py_ssize_t query_index, capacity, prune_threshold
    Py_ssize_t peak_count  # the maximum candidate count after pruning
    StorageBound storage_bound
    bint has_integers  # whether the query has integers in all of the table's integer columns


cdef struct Worker:
    Search* search
    const ReferenceSet* references
    Workspace workspace
    int n_queries
    Query queries[BATCH_SIZE]
    const double* rows[BATCH_SIZE]
    int32_t containing_leaves[BATCH_SIZE]
    float cutoffs[BATCH_SIZE]
    float axes[MAX_AXES * BATCH_SIZE]
    float* terms
    Py_ssize_t max_ties  # a query with more than k + max_ties candidates enters overflow_mask
    uint64_t overflow_mask
    Py_ssize_t n_scanned  # query-point pairs whose key was computed
    Py_ssize_t work  # operations since the last call to poll_signals
    char padding[128]  # prevents false sharing with the next thread's worker


@cython.final
cdef class WorkerTeam:
    """Owns the per-thread workers of one search, and their buffers."""

    cdef Worker* workers
    cdef Py_ssize_t size
    cdef list signal_errors

    def __cinit__(self, Py_ssize_t size):
        self.workers = <Worker*>calloc(size, sizeof(Worker))
        if self.workers == NULL:
            raise MemoryError
        self.size, self.signal_errors = size, []

    def __dealloc__(self):
        cdef Py_ssize_t worker, i
        for worker in range(self.size):
            free(self.workers[worker].workspace.candidates)
            for i in range(BATCH_SIZE):
                free(self.workers[worker].queries[i].collector.keys)
        free(self.workers)

    cdef Worker* attach_search(self, Search* search) noexcept:
        cdef Py_ssize_t worker
        for worker in range(self.size):
            self.workers[worker].search = search
        search.signal_errors = <void*>self.signal_errors
        search.next_poll_time = monotonic() + POLL_SECONDS
        return self.workers

    cdef int raise_on_failure(self, const Search* search) except -1:
        if self.signal_errors:
            raise self.signal_errors.pop()
        if search.status == TOO_FEW_ROWS:
            raise TooFewRowsError(search.failed_arm, search.failed_count)
        if search.status == OUT_OF_RANGE:
            raise OutOfRangeError
        if search.status == OUT_OF_MEMORY:
            raise MemoryError
        return 0


cdef inline uint64_t make_low_bit_mask(int n) noexcept nogil:
    return ~(<uint64_t>0) >> (BATCH_SIZE - n) if n else 0


cdef void start_queries(Worker* worker, uint64_t active) noexcept nogil:
    cdef Query* query
    cdef int i
    while active:
        i, active = find_lowest_bit(active), active & (active - 1)
        query = worker.queries + i
        query.collector.count, query.peak_count, query.prune_threshold = 0, 0, worker.search.k
        query.collector.cutoff = worker.cutoffs[i] = FLT_MAX
        query.error_bound = compute_error_bound(
            worker.search.embedding, worker.references.max_storage_error, query.storage_bound
        )
        query.error_bound.storage_error += worker.search.scaled_tolerance


cdef void finish_queries(Worker* worker, uint64_t active) noexcept nogil:
    cdef Search* search = worker.search
    cdef float kth_keys[BATCH_SIZE]
    cdef uint64_t remaining = active
    cdef Query* query
    cdef Status status
    cdef int i
    # Compute every query's exact k-th key before resolving any, so that the CPU can overlap them.
    while remaining and search.status == RUNNING:
        i, remaining = find_lowest_bit(remaining), remaining & (remaining - 1)
        if worker.queries[i].collector.count > SMALL_SIZE:
            prune_query(worker, i, False)
        kth_keys[i] = prune_query(worker, i, True)
    while active and search.status == RUNNING:
        i, active = find_lowest_bit(active), active & (active - 1)
        query = worker.queries + i
        status = resolve_query(
            search, worker.references - search.reference_sets, query.query_index, &query.collector,
            &query.error_bound, query.has_integers, kth_keys[i], &worker.workspace
        )
        if status != RUNNING:
            search.status = status
        record_work(worker, 64 * query.collector.count)


cdef inline uint64_t find_queries_near_box(
    const Worker* worker, Py_ssize_t node, uint64_t active
) noexcept nogil:
    """Return the mask of active queries whose cutoff reaches the node's bounding box."""
    cdef const ReferenceSet* references = worker.references
    cdef const Embedding* embedding = worker.search.embedding
    return embedding.tile.test_box[<int>embedding.form](
        references.boxes + 2 * embedding.n_axes * node, embedding.n_axes, worker.axes,
        worker.cutoffs, active, references.panels.power
    )


cdef inline int gather_collectors(
    Worker* worker, uint64_t active, Py_ssize_t n_points, Collector** collectors
) noexcept nogil:
    """List the active collectors, each with capacity for ``n_points`` more candidates.

    Returns their count, or 0 if an allocation fails.
    """
    cdef Query* query
    cdef int n = 0
    while active:
        query, active = worker.queries + find_lowest_bit(active), active & (active - 1)
        if query.collector.count + n_points + PADDING > query.capacity:
            if not extend_candidates(query, query.collector.count + n_points + PADDING):
                worker.search.status = OUT_OF_MEMORY
                return 0
        collectors[n] = &query.collector
        n += 1
    return n


cdef inline void prune_full_collectors(Worker* worker, uint64_t active) noexcept nogil:
    """Prune the queries whose candidate count has doubled since they were last pruned."""
    cdef uint64_t full_mask = 0
    cdef int i
    while active:
        i, active = find_lowest_bit(active), active & (active - 1)
        full_mask |= (
            <uint64_t>(worker.queries[i].collector.count >= worker.queries[i].prune_threshold) << i
        )
    while full_mask:
        i, full_mask = find_lowest_bit(full_mask), full_mask & (full_mask - 1)
        prune_query(worker, i, False)
        if worker.queries[i].collector.count - worker.search.k > worker.max_ties:
            worker.overflow_mask |= <uint64_t>1 << i
            worker.cutoffs[i] = -1


cdef inline float prune_query(Worker* worker, int i, bint exact) noexcept nogil:
    cdef Query* query = worker.queries + i
    cdef float kth = prune_collector(worker, &query.collector, &query.error_bound, exact)
    worker.cutoffs[i] = query.collector.cutoff
    query.prune_threshold = 2 * <Py_ssize_t>query.collector.count
    query.peak_count = max(query.peak_count, query.collector.count)
    return kth


cdef inline float prune_collector(
    Worker* worker, Collector* collector, const ErrorBound* error_bound, bint exact
) noexcept nogil:
    """Lower a collector's cutoff, and remove the candidates above it.

    Returns the k-th smallest key if ``exact``, and otherwise a cheaper upper bound on it. Returns 0
    if there are too few candidates to prune.
    """
    cdef const Embedding* embedding = worker.search.embedding
    cdef Py_ssize_t k = worker.search.k
    cdef float kth
    if not reserve_workspace(&worker.workspace, collector.count):
        worker.search.status = OUT_OF_MEMORY
        return 0
    if collector.count < k + exact:  # nothing to prune
        return 0
    if collector.count <= SMALL_SIZE or (2 * k <= SMALL_SIZE and not exact):
        kth = embedding.tile.select_kth_small(collector.keys, collector.count, <int>k)
    else:
        kth = select_kth_key(
            embedding.tile, collector.keys, collector.count, k, <float*>worker.workspace.scratch
        )
    collector.cutoff = min(collector.cutoff, compute_cutoff(error_bound, kth, embedding.key_power))
    collector.count = <int32_t>embedding.tile.filter_keys(
        collector.keys, collector.points, collector.count, collector.cutoff, BELOW | EQUAL,
        collector.keys, collector.points
    )
    return kth


cdef bint extend_candidates(Query* query, Py_ssize_t required_count) noexcept nogil:
    cdef Py_ssize_t capacity = required_count + required_count // 2 + SMALL_SIZE
    cdef Py_ssize_t count = query.collector.count
    cdef float* keys = <float*>malloc(capacity * (sizeof(float) + sizeof(int32_t)))
    if keys == NULL:
        return False
    if count:
        memcpy(keys, query.collector.keys, count * sizeof(float))
        memcpy(keys + capacity, query.collector.points, count * sizeof(int32_t))
    free(query.collector.keys)
    query.collector.keys, query.collector.points = keys, <int32_t*>keys + capacity
    query.capacity = capacity
    return True


cdef void free_candidates(Query* query) noexcept nogil:
    free(query.collector.keys)
    query.collector.keys = NULL
    query.capacity = 0


cdef inline void record_work(Worker* worker, Py_ssize_t n_keys) noexcept nogil:
    worker.work += n_keys * (worker.search.embedding.n_active + 8)
    if worker.work > 10_000_000:
        worker.work = 0
        poll_signals(worker.search)


cdef inline void poll_signals(Search* search) noexcept nogil:
    # Python runs signal handlers only on the calling thread, which is OpenMP thread 0.
    if threadid() == 0 and monotonic() > search.next_poll_time:
        run_signal_handlers(search)


cdef void run_signal_handlers(Search* search) noexcept with gil:
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        (<list>search.signal_errors).append(error)
        search.status = INTERRUPTED
    search.next_poll_time = monotonic() + POLL_SECONDS
