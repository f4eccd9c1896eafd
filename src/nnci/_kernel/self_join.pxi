# The k-nearest-neighbour self-join, for tables on which the tree prunes little.
#
# Keys are symmetric, so each pair of panels is compared only once. Every point keeps a
# fixed-capacity candidate list per arm until the end. A point whose ties overflow its list falls
# back to tree traversal. Pairs of blocks of panels follow a round-robin schedule, which keeps
# contention for the blocks' locks low.

cdef enum:
    N_PILOT_QUERIES = 16  # queries that estimate the pruning rate and the number of ties
    EXTRA_MEMORY_BYTES = 24_000_000  # the candidate lists may exceed the table's size by this much


cdef struct PanelCandidates:
    # The candidate lists of one panel of `source_set`, with neighbours from `references`.
    float cutoffs[PANEL_SIZE]  # -INFINITY for a point that falls back to tree traversal
    int32_t counts[PANEL_SIZE]
    float* entries  # per point, `capacity` keys followed by `capacity` point indices
    const ReferenceSet* source_set
    Py_ssize_t panel
    const ReferenceSet* references
    Py_ssize_t first, last  # the range of panels of `references` that start_panel scanned


cdef struct JoinSchedule:
    PanelCandidates* candidates  # indexed by n_arms * panel + arm, over the panels of all arms
    Py_ssize_t n_panels, n_blocks, capacity
    PyThread_type_lock* locks  # one per block


@cython.final
cdef class Locks:
    cdef PyThread_type_lock* handles
    cdef Py_ssize_t size

    def __cinit__(self, Py_ssize_t size):
        self.handles = <PyThread_type_lock*>malloc(size * sizeof(PyThread_type_lock))
        while self.handles and self.size < size:
            self.handles[self.size] = PyThread_allocate_lock()
            if self.handles[self.size] == NULL:
                break
            self.size += 1
        if self.size < size:
            raise MemoryError

    def __dealloc__(self):
        cdef Py_ssize_t i
        for i in range(self.size):
            PyThread_free_lock(self.handles[i])
        free(self.handles)


cdef const int32_t[::1] run_self_join(
    Search* search, const int32_t[::1] first_occurrences, int n_threads
):
    """Search the reference points by a self-join, if that is faster than tree traversal.

    Returns ``first_occurrences`` for ``run_search``, with -1 for the rows that are finished.
    """
    cdef Py_ssize_t n_arms = search.n_arms, n = 0, arm, task, thread
    for arm in range(n_arms):
        n += count_panels(search.reference_sets + arm)
    # Each thread needs two blocks.
    if search.embedding.n_active < MIN_WIDE_COLUMNS or n < 2 * n_threads:
        return first_occurrences
    cdef Py_ssize_t n_lists = n_arms * n * PANEL_SIZE
    cdef Py_ssize_t max_bytes = EXTRA_MEMORY_BYTES + 8 * search.n_queries * search.embedding.d
    cdef Py_ssize_t capacity = choose_capacity(search, max_bytes // (8 * n_lists))
    if capacity == 0:
        return first_occurrences

    cdef Arena arena = Arena()
    # The round-robin schedule needs an odd count.
    cdef Py_ssize_t n_blocks = min(8 * n_threads, n) | 1
    cdef Locks locks = Locks(n_blocks)
    cdef JoinSchedule join = JoinSchedule(
        <PanelCandidates*>arena.allocate(n_arms * n, sizeof(PanelCandidates)), n, n_blocks,
        capacity, locks.handles
    )
    shuffle_panels(
        &join, search, <float*>arena.allocate(2 * capacity * n_lists + PADDING, sizeof(float))
    )
    cdef int32_t[::1] pending = (
        np.arange(search.n_queries, dtype=np.int32)
        if first_occurrences is None
        else np.array(first_occurrences)
    )
    cdef WorkerTeam team = WorkerTeam(n_threads)
    cdef Worker* workers = team.attach_search(search)
    cdef Py_ssize_t buffer_size = get_batch_buffer_size(search.embedding, BATCH_SIZE)
    cdef float* terms = <float*>arena.allocate(n_threads * buffer_size, sizeof(float))
    for task in prange(n, nogil=True, num_threads=n_threads, schedule="dynamic"):
        thread = threadid()
        workers[thread].terms = terms + thread * buffer_size
        start_panel(workers + thread, join.candidates + n_arms * task, capacity)
    for task in prange(
        n_blocks * (n_blocks + 1) // 2, nogil=True, num_threads=n_threads, schedule="dynamic"
    ):
        thread = threadid()
        run_block_pair(workers + thread, &join, task)
    for task in prange(n, nogil=True, num_threads=n_threads, schedule="dynamic"):
        thread = threadid()
        finish_panel(workers + thread, join.candidates + n_arms * task, capacity, &pending[0])
    team.raise_on_failure(search)
    return pending


cdef Py_ssize_t choose_capacity(Search* search, Py_ssize_t max_capacity) except -1:
    """Return a list capacity that fits nearly every query's ties, or 0 if traversal is faster."""
    cdef Py_ssize_t k = search.k, n_arms = search.n_arms, arm, i
    max_capacity = min(max_capacity, 16 * k + 256) // PADDING * PADDING
    # A candidate costs more here than in a traversal, and halving the keys must offset that cost.
    cdef double break_even_count = (
        search.n_points
        * (search.embedding.n_active + 10.0)
        / n_arms
        / (2000 if is_quantized(search.embedding) else 700)
    )
    if max_capacity < 2 * k or break_even_count < k + 5:
        return 0
    cdef int32_t query_indices[N_PILOT_QUERIES]
    for i in range(N_PILOT_QUERIES):
        query_indices[i] = <int32_t>(i * search.n_queries // N_PILOT_QUERIES)
    cdef Py_ssize_t[::1] peak_counts = np.zeros(N_PILOT_QUERIES, np.intp)
    cdef Arena arena = Arena()
    cdef WorkerTeam team = WorkerTeam(1)
    cdef Worker* worker = team.attach_search(search)
    worker.terms = <float*>arena.allocate(
        get_batch_buffer_size(search.embedding, N_PILOT_QUERIES), sizeof(float)
    )
    with nogil:
        load_batch(worker, query_indices, N_PILOT_QUERIES)
        for arm in range(n_arms):
            worker.references = search.reference_sets + arm
            worker.overflow_mask = 0
            worker.max_ties = max_capacity
            find_containing_leaves(
                worker.references, worker.rows, N_PILOT_QUERIES, worker.containing_leaves
            )
            start_queries(worker, make_low_bit_mask(N_PILOT_QUERIES))
            traverse_tree(worker, make_low_bit_mask(N_PILOT_QUERIES))
            for i in range(N_PILOT_QUERIES):
                peak_counts[i] = max(peak_counts[i], worker.queries[i].peak_count)
    team.raise_on_failure(search)
    nth_element(
        &peak_counts[0], &peak_counts[3 * N_PILOT_QUERIES // 4], &peak_counts[0] + N_PILOT_QUERIES
    )
    cdef Py_ssize_t peak_count = peak_counts[3 * N_PILOT_QUERIES // 4]
    if (
        worker.n_scanned < 0.6 * N_PILOT_QUERIES * search.n_points
        or peak_count > min(break_even_count, 0.8 * max_capacity)
    ):
        return 0
    return min(max_capacity, (2 * max(peak_count, k) + PADDING - 1) // PADDING * PADDING)


cdef void shuffle_panels(JoinSchedule* join, const Search* search, float* entries) noexcept:
    """Shuffle the panels, since in tree order distances decrease and most keys are accepted."""
    cdef Py_ssize_t n_arms = search.n_arms, n = 0, position, source_arm, arm, panel
    cdef uint64_t state = 1
    cdef PanelCandidates* candidates
    cdef const ReferenceSet* source_set
    for source_arm in range(n_arms):
        source_set = search.reference_sets + source_arm
        for panel in range(count_panels(source_set)):
            position, n = draw_random_index(&state, n + 1), n + 1
            for arm in range(n_arms):
                candidates = join.candidates + n_arms * position + arm
                if position < n - 1:
                    join.candidates[n_arms * (n - 1) + arm] = candidates[0]
                candidates.source_set = source_set
                candidates.panel = panel
                candidates.references = search.reference_sets + arm
                candidates.entries, entries = entries, entries + 2 * join.capacity * PANEL_SIZE


cdef void load_panel(Worker* worker, const PanelCandidates* candidates) noexcept nogil:
    """Load a panel's points into the worker as a query batch, without their terms."""
    cdef Py_ssize_t i
    cdef Query* query
    for i in range(count_panel_points(candidates.source_set, candidates.panel)):
        query = worker.queries + i
        query.query_index = candidates.source_set.rows[candidates.panel * PANEL_SIZE + i]
        query.has_integers = True
        query.storage_bound = candidates.source_set.storage_bound[candidates.panel * PANEL_SIZE + i]
        query.collector.group = get_query_group(worker.search, <int32_t>query.query_index)


cdef void start_panel(
    Worker* worker, PanelCandidates* candidates, Py_ssize_t capacity
) noexcept nogil:
    """Initialize a panel's candidate lists from a few panels of each arm, including itself.

    Nearly every key passes the initial cutoff, and ``scan_panels`` collects those faster than
    ``collect_keys``. It may compute a pair twice, so ``span`` decreases with the column count.
    """
    cdef const Search* search = worker.search
    cdef const Panels* source_panels = &candidates.source_set.panels
    cdef Py_ssize_t panel = candidates.panel, n_terms = source_panels.stride // PANEL_SIZE, arm, i
    cdef Py_ssize_t j, middle_panel
    cdef Py_ssize_t span = max(1, min(4, 600 // search.embedding.n_active))
    cdef uint64_t active = 0
    cdef Collector* collector
    load_panel(worker, candidates)
    for i in range(count_panel_points(candidates.source_set, panel)):
        collector = &worker.queries[i].collector
        collector.terms = worker.terms + i * n_terms
        for j in range(n_terms):
            memcpy(
                collector.terms + j,
                source_panels.terms + panel * source_panels.stride + j * PANEL_SIZE + i,
                sizeof(float)
            )
        # Skip a point whose rows are in several groups, since their results differ.
        active |= (
            <uint64_t>(
                not search.groups
                or source_panels.point_groups[panel * PANEL_SIZE + i] != MIXED_GROUPS
            ) << i
        )
    middle_panel = min(panel // span * span + span // 2, count_panels(candidates.source_set) - 1)
    for arm in range(search.n_arms):
        # The same relative position in another arm's tree is usually nearby, and is reciprocal.
        worker.references, worker.max_ties = candidates.references, capacity
        candidates.first = (
            middle_panel
            * count_panels(candidates.references) // count_panels(candidates.source_set) // span
            * span
        )
        candidates.last = min(candidates.first + span, count_panels(candidates.references))
        start_queries(worker, active)
        scan_panels(worker, candidates.first, candidates.last, active)
        for i in range(PANEL_SIZE):
            collector = &worker.queries[i].collector
            candidates.counts[i], candidates.cutoffs[i] = 0, -INFINITY
            if active >> i & 1 and has_free_capacity(collector, capacity):
                candidates.counts[i], candidates.cutoffs[i] = collector.count, collector.cutoff
                copy_candidates(get_collector(candidates, i, capacity), collector[0])
        candidates += 1


cdef inline bint has_free_capacity(const Collector* collector, Py_ssize_t capacity) noexcept nogil:
    return 8 * collector.count <= 7 * capacity


cdef inline Collector get_collector(
    const PanelCandidates* candidates, Py_ssize_t i, Py_ssize_t capacity
) noexcept nogil:
    cdef float* keys = candidates.entries + 2 * capacity * i
    return Collector(
        NULL, candidates.cutoffs[i], NO_GROUP, candidates.counts[i], keys, <int32_t*>keys + capacity
    )


cdef inline void copy_candidates(Collector target, Collector source) noexcept nogil:
    memcpy(target.keys, source.keys, source.count * sizeof(float))
    memcpy(target.points, source.points, source.count * sizeof(int32_t))


cdef void run_block_pair(
    Worker* worker, const JoinSchedule* join, Py_ssize_t task
) noexcept nogil:
    """Compare one pair of blocks. Round r pairs the blocks r + step and r - step, modulo n."""
    cdef Py_ssize_t n = join.n_blocks, round_index = task // (n // 2 + 1)
    cdef Py_ssize_t step = task % (n // 2 + 1)
    cdef Py_ssize_t first_block = (round_index + step) % n
    cdef Py_ssize_t second_block = (round_index + n - step) % n
    # Acquiring the locks in index order prevents deadlock.
    PyThread_acquire_lock(join.locks[min(first_block, second_block)], WAIT_LOCK)
    if step:
        PyThread_acquire_lock(join.locks[max(first_block, second_block)], WAIT_LOCK)
    compare_blocks(worker, join, first_block, second_block)
    PyThread_release_lock(join.locks[first_block])
    if step:
        PyThread_release_lock(join.locks[second_block])


cdef void compare_blocks(
    Worker* worker, const JoinSchedule* join, Py_ssize_t first_block, Py_ssize_t second_block
) noexcept nogil:
    cdef Py_ssize_t n = join.n_panels, n_blocks = join.n_blocks, a, b, strip
    cdef Py_ssize_t start = first_block * n // n_blocks, stop = (first_block + 1) * n // n_blocks
    # Cache blocking: the lists of four panels stay in cache during a pass over second_block.
    for strip in range(start, stop, 4):
        for b in range(second_block * n // n_blocks, (second_block + 1) * n // n_blocks):
            for a in range(strip, min(strip + 4, b if first_block == second_block else stop)):
                compare_panel_pair(worker, join, a, b)


cdef void compare_panel_pair(
    Worker* worker, const JoinSchedule* join, Py_ssize_t a, Py_ssize_t b
) noexcept nogil:
    """Compute the keys between two panels, and add each key to the lists of both its points."""
    cdef const Search* search = worker.search
    if search.status != RUNNING:
        return
    cdef PanelCandidates* rows = join.candidates + search.n_arms * a
    cdef PanelCandidates* columns = join.candidates + search.n_arms * b
    rows, columns = (
        rows + (columns.source_set - search.reference_sets),
        columns + (rows.source_set - search.reference_sets)
    )
    cdef bint update_rows = not rows.first <= columns.panel < rows.last
    cdef bint update_columns = not columns.first <= rows.panel < columns.last
    cdef KeyBlock key_block
    if update_rows or update_columns:
        search.embedding.tile.compare_panels[<int>search.embedding.form](
            &rows.source_set.panels, rows.panel, rows.cutoffs, &columns.source_set.panels,
            columns.panel, columns.cutoffs, search.groups != NULL, &key_block
        )
    if update_rows:
        collect_keys(worker, rows, join.capacity, &key_block, columns.panel, False)
    if update_columns:
        collect_keys(worker, columns, join.capacity, &key_block, rows.panel, True)
    record_work(worker, PANEL_SIZE * PANEL_SIZE)


cdef inline void collect_keys(
    Worker* worker, PanelCandidates* candidates, Py_ssize_t capacity, KeyBlock* key_block,
    Py_ssize_t panel, bint transposed
) noexcept nogil:
    """Append the masked keys to the lists of the block's rows, or its columns if ``transposed``."""
    cdef uint32_t positions[PANEL_SIZE * PANEL_SIZE + 1]
    cdef Py_ssize_t n = list_set_bits(
        key_block.column_masks if transposed else key_block.row_masks, positions
    )
    cdef Py_ssize_t entry, row, column, i, count
    cdef const float* block_keys = key_block.keys
    cdef float* entries = candidates.entries
    cdef float* keys
    cdef float key
    for entry in range(n):
        key = block_keys[positions[entry]]
        row = positions[entry] // PANEL_SIZE
        column = positions[entry] % PANEL_SIZE
        i = column if transposed else row
        keys, count = entries + 2 * capacity * i, candidates.counts[i]
        keys[count] = key
        (<int32_t*>keys)[capacity + count] = <int32_t>(
            panel * PANEL_SIZE + (row if transposed else column)
        )
        count += key <= candidates.cutoffs[i]
        candidates.counts[i] = <int32_t>count
        if count == capacity:
            prune_candidate_list(worker, candidates, i, capacity)


cdef inline Py_ssize_t list_set_bits(const uint64_t* masks, uint32_t* positions) noexcept nogil:
    """Write the positions of the set bits, four at a time to avoid branch mispredictions."""
    cdef uint32_t rows[PANEL_SIZE]
    cdef Py_ssize_t n_rows = 0, n = 0, i, _bit
    cdef uint64_t remaining
    for i in range(PANEL_SIZE):
        rows[n_rows] = <uint32_t>i
        n_rows += masks[i] != 0
    for i in range(n_rows):
        remaining = masks[rows[i]]
        while remaining:
            for _bit in range(4):
                positions[n] = PANEL_SIZE * rows[i] + find_lowest_bit(remaining | <uint64_t>1 << 63)
                n += remaining != 0
                remaining &= remaining - 1
    return n


cdef void prune_candidate_list(
    Worker* worker, PanelCandidates* candidates, Py_ssize_t i, Py_ssize_t capacity
) noexcept nogil:
    cdef ErrorBound error_bound = compute_error_bound(
        worker.search.embedding, candidates.references.max_storage_error,
        candidates.source_set.storage_bound[candidates.panel * PANEL_SIZE + i]
    )
    cdef Collector collector = get_collector(candidates, i, capacity)
    prune_collector(worker, &collector, &error_bound, False)
    if not has_free_capacity(&collector, capacity):
        collector.count, collector.cutoff = 0, -INFINITY
    candidates.counts[i], candidates.cutoffs[i] = collector.count, collector.cutoff


cdef void finish_panel(
    Worker* worker, const PanelCandidates* candidates, Py_ssize_t capacity, int32_t* pending
) noexcept nogil:
    """Resolve, as one batch, the points of a panel whose candidate lists did not overflow."""
    cdef Search* search = worker.search
    cdef uint64_t active = make_low_bit_mask(PANEL_SIZE)
    cdef Py_ssize_t arm, i
    cdef Collector* collector
    for arm in range(search.n_arms):
        for i in range(PANEL_SIZE):
            active &= ~(<uint64_t>(candidates[arm].cutoffs[i] == -INFINITY) << i)
    load_panel(worker, candidates)
    cdef Collector* collectors[BATCH_SIZE]
    for arm in range(search.n_arms):
        worker.references = candidates[arm].references
        start_queries(worker, active)
        if not gather_collectors(worker, active, capacity, collectors):
            return
        for i in range(PANEL_SIZE):
            if active >> i & 1:
                collector, pending[worker.queries[i].query_index] = &worker.queries[i].collector, -1
                collector.count = candidates[arm].counts[i]
                collector.cutoff = candidates[arm].cutoffs[i]
                copy_candidates(collector[0], get_collector(candidates + arm, i, capacity))
        finish_queries(worker, active)
