# Refinement of a query's candidates: float64 distances, the k-th distance, and weights for ties.

cdef double MIN_POWER_SUM = 2.0 ** -960  # a smaller sum of powers may be affected by underflow

cdef enum Status:
    RUNNING, TOO_FEW_ROWS, OUT_OF_RANGE, OUT_OF_MEMORY, INTERRUPTED, TOO_MANY_TIES


cdef struct Search:
    const Embedding* embedding
    const ReferenceSet* reference_sets  # one per arm
    Py_ssize_t n_arms, k, n_queries
    Py_ssize_t n_points  # summed over the reference sets
    const double* queries
    const int32_t* groups
    bint is_self_join  # the queries are the table's rows; without `groups`, a group is a row index
    bint fills_duplicates  # each query also writes its duplicates' means for their arm
    double tolerance  # distances up to this much above the k-th count as ties
    double scaled_tolerance  # tolerance * embedding.scale
    # The output is either `means` or neighbour lists. For lists, `counts` receives their lengths
    # and `offsets` gives their positions in `rows`, `distances` and `neighbor_weights`. If both are
    # set, only lists of length k are written. `means`, `counts` and `offsets` are (n_queries,
    # n_arms).
    double* means
    int64_t* counts
    int64_t* offsets
    int64_t* rows
    double* distances
    double* neighbor_weights
    Status status
    Py_ssize_t failed_arm, failed_count
    double next_poll_time
    void* signal_errors  # a Python list that receives a signal handler's exception


cdef struct Candidate:
    double distance  # without the p-th root; -1 if its key proves it closer than the k-th
    double outcome_sum  # over the point's eligible rows
    int32_t count, point


cdef struct Workspace:
    Py_ssize_t capacity
    Candidate* candidates
    void* scratch  # 16 bytes per candidate


cdef struct TieSplit:
    double closer_sum, tied_sum
    Py_ssize_t n_closer, n_tied


cdef bint reserve_workspace(Workspace* workspace, Py_ssize_t n) noexcept nogil:
    if n + PADDING > workspace.capacity:
        free(workspace.candidates)
        workspace.capacity = n + n // 4 + 256
        workspace.candidates = <Candidate*>malloc(workspace.capacity * (sizeof(Candidate) + 16))
        if workspace.candidates == NULL:
            workspace.capacity = 0
            return False
        workspace.scratch = workspace.candidates + workspace.capacity
    return True


cdef inline bint has_duplicates(const ReferenceSet* references, Py_ssize_t point) noexcept nogil:
    return references.starts != NULL and references.starts[point] != references.starts[point + 1]


cdef inline Candidate make_candidate(
    const ReferenceSet* references, int32_t point, int32_t group
) noexcept nogil:
    """Count and sum a point's rows outside ``group``. The tile guarantees at least one."""
    cdef Candidate candidate = Candidate(0, references.outcome_sums[point], 1, point)
    if not has_duplicates(references, point):
        return candidate
    cdef int32_t* start = references.member_groups + references.starts[point]
    cdef int32_t* stop = references.member_groups + references.starts[point + 1]
    candidate.count = <int32_t>(stop - start)
    if start[0] <= group <= start[candidate.count - 1]:
        start = lower_bound(start, stop, group)
        if start[0] == group:
            stop = upper_bound(start, stop, group)
            candidate.count -= <int32_t>(stop - start)
            candidate.outcome_sum = (
                references.prefix_sums[start - references.member_groups]
                + references.suffix_sums[stop - 1 - references.member_groups]
            )
    return candidate


cdef void compute_exact_distances(
    const Embedding* embedding, const ReferenceSet* references, const double* query,
    Candidate* candidates, Py_ssize_t n
) noexcept nogil:
    """Set each candidate's distance to the left-to-right sum of (|difference| * weight)^p."""
    cdef Py_ssize_t d = embedding.d, i, j
    cdef const double* weights = embedding.weights
    cdef const double* row
    cdef double p = embedding.p
    if p == 1 or p == 2:
        # Interleave up to four candidates' sums, to hide the latency of addition.
        for i in range(0, n, 4):
            if n - i > 2:
                sum_distance_terms(embedding, references, query, candidates + i, n - i, 4)
            else:
                sum_distance_terms(embedding, references, query, candidates + i, n - i, 2)
        return
    for i in range(n):
        row = embedding.x + references.rows[candidates[i].point] * d
        if p == INFINITY:
            candidates[i].distance = embedding.tile.compute_chebyshev_distance(
                query, row, weights, d
            )
            continue
        candidates[i].distance = 0
        for j in range(d):
            candidates[i].distance += pow(fabs(query[j] - row[j]) * weights[j], p)


cdef inline void sum_distance_terms(
    const Embedding* embedding, const ReferenceSet* references, const double* query,
    Candidate* candidates, Py_ssize_t n, int n_lanes
) noexcept nogil:
    cdef const double* weights = embedding.weights
    cdef const double* rows[4]
    cdef double sums[4]
    cdef Py_ssize_t j, lane
    for lane in range(n_lanes):
        rows[lane] = embedding.x + references.rows[candidates[min(lane, n - 1)].point] * embedding.d
        sums[lane] = 0
        prefetch_row(rows[lane], embedding.d)
    if embedding.p == 2:
        for j in range(embedding.d):
            for lane in range(n_lanes):
                sums[lane] += compute_power((query[j] - rows[lane][j]) * weights[j], 2)
    else:
        for j in range(embedding.d):
            for lane in range(n_lanes):
                sums[lane] += fabs(query[j] - rows[lane][j]) * weights[j]
    for lane in range(n_lanes):
        candidates[min(lane, n - 1)].distance = sums[lane]


cdef bint is_out_of_range(
    const Embedding* embedding, const ReferenceSet* references, const double* query,
    const Candidate* candidates, Py_ssize_t n, double kth
) noexcept nogil:
    """Return whether overflow or underflow makes the k-th distance unreliable."""
    cdef Py_ssize_t i
    if kth >= MIN_POWER_SUM:
        return kth == INFINITY
    for i in range(n):
        if (
            candidates[i].distance < MIN_POWER_SUM
            and not are_rows_equal(
                query, embedding.x + references.rows[candidates[i].point] * embedding.d,
                embedding.weights, embedding.d
            )
        ):
            return True
    return False


cdef inline double convert_to_distance(const Embedding* embedding, double power_sum) noexcept nogil:
    return compute_root(power_sum, 1 if embedding.p == INFINITY else embedding.p) / embedding.unit


cdef void apply_tie_tolerance(
    const Search* search, Candidate* candidates, Py_ssize_t n, double kth
) noexcept nogil:
    """Set the distances within ``search.tolerance`` above ``kth`` to ``kth``."""
    cdef double max_distance = convert_to_distance(search.embedding, kth) + search.tolerance
    cdef Py_ssize_t i
    for i in range(n):
        if (
            candidates[i].distance > kth
            and convert_to_distance(search.embedding, candidates[i].distance) <= max_distance
        ):
            candidates[i].distance = kth


cdef inline double compute_mean_with_ties(
    TieSplit split, Py_ssize_t k, double kth, double duplicate_sum
) noexcept nogil:
    """Return the mean of k outcomes, in which tied rows fill the remaining k - n_closer equally."""
    if kth == 0:
        split.tied_sum += duplicate_sum
    else:
        split.closer_sum += duplicate_sum
    if split.n_tied == 0:
        return split.closer_sum / k
    return (split.closer_sum + (k - split.n_closer) * (split.tied_sum / split.n_tied)) / k


cdef Candidate merge_ties(
    const Search* search, const ReferenceSet* references, Collector* collector, float key,
    double* outcome_sums
) noexcept nogil:
    """Remove the points at ``key`` from the collector, and return them as one candidate.

    Their sums are written to ``outcome_sums``. The key must decode to a positive distance, so that
    the query's own row is not among them.
    """
    cdef int32_t group = collector.group if search.groups else NO_GROUP, n = 0, n_merged = 0
    cdef int32_t n_rows = 0
    cdef Candidate candidate
    cdef Py_ssize_t i
    for i in range(collector.count):
        if collector.keys[i] == key:
            candidate = make_candidate(references, collector.points[i], group)
            outcome_sums[n_merged] = candidate.outcome_sum
            n_merged, n_rows = n_merged + 1, n_rows + candidate.count
        else:
            collector.keys[n], collector.points[n] = collector.keys[i], collector.points[i]
            n += 1
    collector.count = n
    return Candidate(decode_distance(search.embedding, key), 0, n_rows, -1)


cdef inline int32_t count_equal_keys(const Collector* collector, float key) noexcept nogil:
    cdef int32_t n = 0, i
    for i in range(collector.count):
        n += collector.keys[i] == key
    return n


cdef Status resolve_query(
    Search* search, Py_ssize_t arm, Py_ssize_t query, Collector* collector,
    const ErrorBound* error_bound, bint has_integers, float kth_key, Workspace* workspace
) noexcept nogil:
    """Write a query's result for one arm. ``collector`` must contain every possible neighbour."""
    cdef const Embedding* embedding = search.embedding
    cdef const ReferenceSet* references = search.reference_sets + arm
    cdef const double* row = search.queries + query * embedding.d
    cdef Py_ssize_t k = search.k, n = collector.count, i, n_rows = 0, n_certain = 0, n_uncertain = 0
    cdef Candidate* candidates = workspace.candidates
    cdef double* outcome_sums = <double*>workspace.scratch

    # Fast path: exactly k candidates without duplicates need no exact distances.
    cdef bint any_duplicates = False
    if references.starts:
        for i in range(n):
            any_duplicates = has_duplicates(references, collector.points[i])
            if any_duplicates:
                break
    if search.means and n == k and not any_duplicates:
        for i in range(n):
            outcome_sums[i] = references.outcome_sums[collector.points[i]]
        search.means[search.n_arms * query + arm] = sum_reproducibly(outcome_sums, n) / k
        return RUNNING

    # With Chebyshev distance most points can tie, so they are merged into one candidate.
    cdef bint exact_keys = has_integers and are_keys_exact(embedding, error_bound, collector.cutoff)
    cdef Candidate merged = Candidate(0, 0, 0, -1)
    cdef Py_ssize_t n_merged = 0
    if (
        exact_keys
        and search.means
        and embedding.form == LINF_FLOAT32
        and decode_distance(embedding, kth_key) > 0
        and count_equal_keys(collector, kth_key) > k
    ):
        merged = merge_ties(search, references, collector, kth_key, outcome_sums)
        n, n_merged, n_rows = collector.count, n - collector.count, merged.count
        outcome_sums += n_merged

    # Partition the candidates, with those that need an exact distance first. kth_key ranks points
    # rather than rows, so if any point has duplicates, every candidate needs one.
    cdef double certain_below = -INFINITY
    if search.means and not any_duplicates:
        certain_below = compute_lower_key(error_bound, kth_key, embedding.key_power)
    cdef Candidate candidate
    cdef bint is_certain
    for i in range(n):
        candidate = make_candidate(references, collector.points[i], collector.group)
        n_rows += candidate.count
        is_certain = collector.keys[i] < certain_below
        candidate.distance = decode_distance(embedding, collector.keys[i]) if exact_keys else -1
        candidates[n - 1 - n_certain if is_certain else n_uncertain] = candidate
        n_certain += is_certain
        n_uncertain += not is_certain
    if n_rows < k:
        search.failed_arm, search.failed_count = arm, n_rows
        return TOO_FEW_ROWS

    cdef Py_ssize_t n_unknown = n_uncertain
    if exact_keys:
        n_unknown = 0
        for i in range(n_uncertain):
            if candidates[i].distance < 0:
                candidates[i], candidates[n_unknown] = candidates[n_unknown], candidates[i]
                n_unknown += 1
    compute_exact_distances(embedding, references, row, candidates, n_unknown)
    cdef WeightedValue* items = <WeightedValue*>outcome_sums
    for i in range(n_uncertain):
        items[i] = WeightedValue(candidates[i].distance, candidates[i].count)
    items[n_uncertain] = WeightedValue(merged.distance, merged.count)
    cdef double kth = select_weighted_kth(items, n_uncertain + (n_merged > 0), k - n_certain)
    if is_out_of_range(embedding, references, row, candidates, n_uncertain, kth):
        return OUT_OF_RANGE
    if search.tolerance:
        apply_tie_tolerance(search, candidates, n, kth)

    if merged.distance != kth:  # then it exceeds kth, because it was the k-th among points
        n_merged = merged.count = 0
    cdef TieSplit split = TieSplit(0, 0, 0, merged.count)
    for i in range(n):
        split.n_closer += candidates[i].count * (candidates[i].distance < kth)
        split.n_tied += candidates[i].count * (candidates[i].distance == kth)
    if search.means:
        write_means(search, arm, query, candidates, n, kth, split, outcome_sums, n_merged)
        return RUNNING
    if search.counts:
        search.counts[search.n_arms * query + arm] = split.n_closer + split.n_tied
    if search.rows and (search.counts == NULL or split.n_closer + split.n_tied == k):
        write_neighbors(search, arm, query, collector.group, candidates, n, kth, split)
    return RUNNING


cdef void write_means(
    Search* search, Py_ssize_t arm, Py_ssize_t query, Candidate* candidates, Py_ssize_t n,
    double kth, TieSplit split, double* tied, Py_ssize_t n_merged
) noexcept nogil:
    """Write the query's mean. ``tied`` is scratch, preceded by the sums of ``n_merged`` ties."""
    cdef const ReferenceSet* references = search.reference_sets + arm
    cdef double* closer = tied + n
    cdef Py_ssize_t i, n_closer = 0, n_tied = 0, query_point = -1
    cdef double query_point_sum = 0
    if split.n_closer + split.n_tied == search.k:
        # No weight is fractional, so use a single sum, to match resolve_query's fast path bitwise.
        kth, split.n_tied = nextafter(max(kth, MIN_POWER_SUM), INFINITY), 0
    for i in range(n):
        # The query's duplicates are added last, so that all of them can reuse the other sums.
        if candidates[i].distance == 0 and has_duplicates(references, candidates[i].point):
            query_point, query_point_sum = candidates[i].point, candidates[i].outcome_sum
            continue
        closer[n_closer] = tied[n_tied] = candidates[i].outcome_sum
        n_closer += candidates[i].distance < kth
        n_tied += candidates[i].distance == kth
    split.closer_sum = sum_reproducibly(closer, n_closer)
    split.tied_sum = sum_reproducibly(tied - n_merged, n_merged + n_tied)
    search.means[search.n_arms * query + arm] = compute_mean_with_ties(
        split, search.k, kth, query_point_sum
    )
    if query_point >= 0 and search.fills_duplicates and references.rows[query_point] == query:
        for i in range(references.starts[query_point], references.starts[query_point + 1]):
            search.means[search.n_arms * references.members[i] + arm] = compute_mean_with_ties(
                split, search.k, kth, references.prefix_sums[i] + references.suffix_sums[i]
            )


cdef void write_neighbors(
    Search* search, Py_ssize_t arm, Py_ssize_t query, int32_t group, const Candidate* candidates,
    Py_ssize_t n, double kth, TieSplit split
) noexcept nogil:
    cdef const ReferenceSet* references = search.reference_sets + arm
    cdef double tied_fraction = <double>(search.k - split.n_closer) / split.n_tied
    cdef int64_t offset = search.offsets[search.n_arms * query + arm], first
    cdef Py_ssize_t i, member, point
    for i in range(n):
        if candidates[i].distance > kth:
            continue
        point, first = candidates[i].point, offset
        if references.starts:
            for member in range(references.starts[point], references.starts[point + 1]):
                if references.member_groups[member] != group:
                    search.rows[offset] = references.members[member]
                    offset += 1
        if offset == first:
            search.rows[offset] = references.rows[point]
            offset += 1
        for member in range(first, offset):
            search.distances[member] = convert_to_distance(search.embedding, candidates[i].distance)
            search.neighbor_weights[member] = (
                (1 if candidates[i].distance < kth else tied_fraction) / search.k
            )
