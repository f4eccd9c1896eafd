# Greedy matching without replacement: each query in turn consumes one unit of its nearest point.
#
# A batch traverses the tree for a few initial candidates per query. A query whose candidates were
# exhausted by earlier queries traverses it again alone. The tile skips an exhausted point through
# its group test, and an exhausted leaf gets an empty bounding box, so traversal stays fast when few
# points remain.

cdef enum:
    N_INITIAL_CANDIDATES = 8
    EXHAUSTED = -3  # the group of every query, and of each point that has no units left


cdef struct MatchState:
    int64_t* next_units  # each row's next available unit; its units end at ends[row]
    const int64_t* ends
    const int64_t* ranks  # one per unit; the lowest rank breaks a tie
    int32_t* available_counts  # the number of available points in each leaf
    double radius
    int64_t remaining_ties
    int64_t* units  # the output: one matched unit per query
    double* distances


cdef void match_batch(
    Worker* worker, MatchState* state, const int32_t* query_indices, int n
) noexcept nogil:
    cdef Search* search = worker.search
    cdef int i
    load_batch(worker, query_indices, n)
    find_containing_leaves(worker.references, worker.rows, n, worker.containing_leaves)
    for i in range(n):
        worker.queries[i].collector.group = EXHAUSTED
    search.k, worker.overflow_mask, worker.max_ties = N_INITIAL_CANDIDATES, 0, MAX_BATCH_TIES
    collect_candidates(worker, state, make_low_bit_mask(n))
    search.k, worker.max_ties = 1, worker.references.n_points
    for i in range(n):
        if (
            search.status == RUNNING
            and (worker.overflow_mask >> i & 1 or not match_query(worker, state, i))
        ):
            collect_candidates(worker, state, <uint64_t>1 << i)
            match_query(worker, state, i)
            if worker.queries[i].capacity > MAX_BATCH_TIES:
                free_candidates(worker.queries + i)
    state.units += n
    state.distances += n


cdef void collect_candidates(
    Worker* worker, const MatchState* state, uint64_t active
) noexcept nogil:
    cdef uint64_t remaining = active
    cdef int i
    start_queries(worker, active)
    while remaining:
        i, remaining = find_lowest_bit(remaining), remaining & (remaining - 1)
        # The traversal order suits only the batch's first query, so the others need a finite
        # cutoff.
        if (
            state.available_counts[worker.containing_leaves[i]] < worker.search.k
            and active & (active - 1)
        ):
            find_initial_cutoff(worker, 1, 0, worker.references.n_leaves, i)
            worker.queries[i].collector.count = 0
            worker.queries[i].prune_threshold = worker.search.k
    traverse_tree(worker, active)


cdef void find_initial_cutoff(
    Worker* worker, Py_ssize_t node, Py_ssize_t low, Py_ssize_t high, int i
) noexcept nogil:
    """Scan the non-empty leaves nearest to query ``i``, until it has k candidates."""
    cdef const Node* split = worker.references.nodes + node
    if worker.cutoffs[i] < FLT_MAX or not find_queries_near_box(worker, node, <uint64_t>1 << i):
        return
    if high - low == 1:
        scan_leaf(worker, low, <uint64_t>1 << i)
    elif worker.rows[i][split.column] < split.threshold:
        find_initial_cutoff(worker, 2 * node, low, get_midpoint(low, high), i)
        find_initial_cutoff(worker, 2 * node + 1, get_midpoint(low, high), high, i)
    else:
        find_initial_cutoff(worker, 2 * node + 1, get_midpoint(low, high), high, i)
        find_initial_cutoff(worker, 2 * node, low, get_midpoint(low, high), i)


cdef bint match_query(Worker* worker, MatchState* state, int i) noexcept nogil:
    """Match query ``i`` to its nearest available point.

    Returns False, with no match, if that point may not be among its candidates.
    """
    cdef Search* search = worker.search
    cdef const ReferenceSet* references = worker.references
    cdef Collector* collector = &worker.queries[i].collector
    cdef float min_key = FLT_MAX
    cdef Py_ssize_t j, n = 0, best = -1
    for j in range(collector.count):
        if references.panels.point_groups[collector.points[j]] != EXHAUSTED:
            min_key = min(min_key, collector.keys[j])
    cdef float cutoff = compute_cutoff(
        &worker.queries[i].error_bound, min_key, search.embedding.key_power
    )
    if cutoff > collector.cutoff:
        return False
    if not reserve_workspace(&worker.workspace, collector.count):
        search.status = OUT_OF_MEMORY
        return True

    cdef Candidate* candidates = worker.workspace.candidates
    for j in range(collector.count):
        candidates[n] = Candidate(0, 0, 1, collector.points[j])
        n += (
            collector.keys[j] <= cutoff
            and references.panels.point_groups[collector.points[j]] != EXHAUSTED
        )
    compute_exact_distances(search.embedding, references, worker.rows[i], candidates, n)
    record_work(worker, 64 * n)
    cdef double nearest = INFINITY
    for j in range(n):
        nearest = min(nearest, candidates[j].distance)
    if n and is_out_of_range(search.embedding, references, worker.rows[i], candidates, n, nearest):
        search.status = OUT_OF_RANGE
    state.units[i], state.distances[i] = -1, convert_to_distance(search.embedding, nearest)
    if n == 0 or state.distances[i] > state.radius:
        return True

    cdef int64_t rank, best_rank = 0
    apply_tie_tolerance(search, candidates, n, nearest)
    for j in range(n):
        if candidates[j].distance > nearest:
            continue
        state.remaining_ties -= best >= 0
        rank = state.ranks[state.next_units[references.rows[candidates[j].point]]]
        if best < 0 or rank < best_rank:
            best, best_rank = candidates[j].point, rank
    if state.remaining_ties < 0:
        search.status = TOO_MANY_TIES
    cdef int32_t row = references.rows[best]
    state.units[i] = state.next_units[row]
    state.next_units[row] += 1
    if state.next_units[row] == state.ends[row]:
        remove_point(<ReferenceSet*>references, search.embedding, state, best)
    return True


cdef void remove_point(
    ReferenceSet* references, const Embedding* embedding, MatchState* state, Py_ssize_t point
) noexcept nogil:
    """Mark a point as exhausted, and update the bounding boxes if its leaf becomes empty."""
    cdef Py_ssize_t leaf = point // references.leaf_size, node = 1, low = 0
    cdef Py_ssize_t high = references.n_leaves
    references.panels.point_groups[point] = EXHAUSTED
    state.available_counts[leaf] -= 1
    if state.available_counts[leaf]:
        return
    while high - low > 1:
        if leaf < get_midpoint(low, high):
            node, high = 2 * node, get_midpoint(low, high)
        else:
            node, low = 2 * node + 1, get_midpoint(low, high)
    cdef TreeBuilder builder = TreeBuilder(references, embedding, NULL, NULL, NULL, NULL)
    compute_box(&builder, node, 0, 0)  # an empty box, which fails every box test
    while node > 1:
        node //= 2
        merge_boxes(&builder, node)
