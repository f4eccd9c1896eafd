# The reference set of one arm: a balanced k-d tree over its distinct rows.
#
# Node 1 is the root, and node i has children 2i and 2i + 1. A node over the leaves [low, high)
# splits at get_midpoint(low, high), so every leaf but the last is full.

cdef struct Node:
    double threshold  # infinite at and below a leaf, so that every descent takes `depth` steps
    int32_t column, leaf


cdef struct ReferenceSet:
    Panels panels
    MaxStorageError max_storage_error
    StorageBound* storage_bound  # one per point; NULL with fewer than MIN_WIDE_COLUMNS columns
    Py_ssize_t n_points, leaf_size, n_leaves
    int depth
    Node* nodes
    float* boxes  # each node's bounding box: the minimum of each axis, then the maximum
    int32_t* rows  # the first occurrence of each point in the table
    double* outcome_sums  # the sum of each point's outcomes
    # A point with duplicates lists its rows in members[starts[point]:starts[point + 1]], sorted by
    # group. Excluding a group adds a prefix sum to a suffix sum, because subtracting its outcomes
    # would cause cancellation.
    int32_t* starts  # NULL if no point has duplicates
    int32_t* members
    int32_t* member_groups
    double* prefix_sums
    double* suffix_sums


cdef struct TreeBuilder:
    ReferenceSet* references
    const Embedding* embedding
    const int32_t* rows  # each point's row, in table order
    float* coordinates  # each point's coordinates on the tree's axes, in table order
    int32_t* order
    float* scratch  # three buffers per leaf


cdef inline Py_ssize_t get_midpoint(Py_ssize_t low, Py_ssize_t high) noexcept nogil:
    return (low + high + 1) // 2


cdef int build_reference_set(
    ReferenceSet* references, const Embedding* embedding, Arena arena, const double[::1] y,
    const int8_t[::1] row_arms, int arm, const int32_t[::1] groups,
    const int32_t[::1] first_occurrences, Py_ssize_t k, int n_threads
) except -1:
    cdef Py_ssize_t row, point, n_rows = 0, n = 0
    for row in range(row_arms.shape[0]):
        n_rows += row_arms[row] == arm
    references.rows = <int32_t*>arena.allocate(n_rows + 1, sizeof(int32_t))
    for row in range(row_arms.shape[0]):
        references.rows[n] = <int32_t>row
        n += (row_arms[row] == arm) & (first_occurrences is None or first_occurrences[row] == row)

    # Small leaves are faster in low dimensions, where pruning works. A leaf holds >= 2k points.
    references.n_points = n
    references.leaf_size = (
        PANEL_SIZE
        * max(1 if embedding.n_active <= 10 else 4, (2 * min(k, n) - 1) // PANEL_SIZE + 1)
    )
    references.n_leaves = (n - 1) // references.leaf_size + 1
    build_tree(references, embedding, arena, n_threads)
    PyErr_CheckSignals()

    references.outcome_sums = <double*>arena.allocate(n, sizeof(double))
    references.panels.point_groups = <int32_t*>arena.allocate(n + PANEL_SIZE, sizeof(int32_t))
    memset(references.panels.point_groups + n, 0, PANEL_SIZE * sizeof(int32_t))
    cdef const int32_t* row_groups = NULL
    if groups is not None:
        row_groups = &groups[0]
    for point in prange(n, nogil=True, num_threads=choose_thread_count(5 * n, n_threads)):
        references.outcome_sums[point] = y[references.rows[point]]
        references.panels.point_groups[point] = (
            row_groups[references.rows[point]] if row_groups else references.rows[point]
        )
    references.starts = NULL
    if n < n_rows:
        index_duplicates(
            references, arena, y, np.flatnonzero(np.asarray(row_arms) == arm), groups,
            first_occurrences
        )
    return 0


cdef int index_duplicates(
    ReferenceSet* references, Arena arena, const double[::1] y, arm_rows, const int32_t[::1] groups,
    const int32_t[::1] first_occurrences
) except -1:
    """List each point's duplicate rows by group, with prefix and suffix sums of their outcomes."""
    if groups is not None:
        arm_rows = arm_rows[np.argsort(np.asarray(groups)[arm_rows], kind="stable")]
    cdef const Py_ssize_t[::1] rows = arm_rows
    # Holds each point's row count at first, and then its next write offset in members.
    cdef int32_t[::1] offsets = np.zeros(first_occurrences.shape[0], np.int32)
    cdef Py_ssize_t i, row, point, start, stop, size
    cdef double outcome_sum
    for i in range(rows.shape[0]):
        offsets[first_occurrences[rows[i]]] += 1
    references.starts = <int32_t*>arena.allocate(references.n_points + 1, sizeof(int32_t))
    references.starts[0] = stop = 0
    for point in range(references.n_points):
        size = offsets[references.rows[point]]
        offsets[references.rows[point]] = <int32_t>stop if size > 1 else -1
        stop += size if size > 1 else 0
        references.starts[point + 1] = <int32_t>stop

    references.members = references.member_groups = <int32_t*>arena.allocate(stop, sizeof(int32_t))
    if groups is not None:
        references.member_groups = <int32_t*>arena.allocate(stop, sizeof(int32_t))
    references.prefix_sums = <double*>arena.allocate(2 * stop, sizeof(double))
    references.suffix_sums = references.prefix_sums + stop
    for i in range(rows.shape[0]):
        row = rows[i]
        start = offsets[first_occurrences[row]]
        if start >= 0:
            references.members[start] = <int32_t>row
            references.member_groups[start] = <int32_t>row if groups is None else groups[row]
            offsets[first_occurrences[row]] += 1

    for point in range(references.n_points):
        start, stop = references.starts[point], references.starts[point + 1]
        if start == stop:
            continue
        outcome_sum = 0
        for i in range(stop - 1, start - 1, -1):
            references.suffix_sums[i] = outcome_sum
            outcome_sum += y[references.members[i]]
        outcome_sum = 0
        for i in range(start, stop):
            references.prefix_sums[i] = outcome_sum
            outcome_sum += y[references.members[i]]
        references.outcome_sums[point] = outcome_sum
        if references.member_groups[start] != references.member_groups[stop - 1]:
            references.panels.point_groups[point] = MIXED_GROUPS
    return 0


cdef int build_tree(
    ReferenceSet* references, const Embedding* embedding, Arena arena, int n_threads
) except -1:
    """Build the nodes and bounding boxes, and sort ``references.rows`` by leaf."""
    cdef Py_ssize_t n = references.n_points, n_axes = embedding.n_axes, point, axis, node
    cdef int level
    references.depth = 0
    while (1 << references.depth) < references.n_leaves:
        references.depth += 1
    cdef Py_ssize_t n_nodes = <Py_ssize_t>2 << references.depth
    references.nodes = <Node*>arena.allocate(n_nodes, sizeof(Node))
    references.boxes = <float*>arena.allocate(n_nodes * 2 * n_axes, sizeof(float))

    cdef Arena temporary_arena = Arena()
    cdef TreeBuilder builder = TreeBuilder(
        references, embedding, references.rows,
        <float*>temporary_arena.allocate(n * n_axes, sizeof(float)),
        <int32_t*>temporary_arena.allocate(n + PADDING, sizeof(int32_t)),
        <float*>temporary_arena.allocate(
            3 * references.n_leaves * (references.leaf_size + PADDING), sizeof(float)
        )
    )
    n_threads = choose_thread_count(n * (10.0 * n_axes + 5 * references.depth), n_threads)
    for point in prange(n, nogil=True, num_threads=n_threads):
        builder.order[point] = <int32_t>point
        for axis in range(n_axes):
            builder.coordinates[point * n_axes + axis] = compute_coordinate(
                embedding, embedding.x + references.rows[point] * embedding.d,
                embedding.active_columns[embedding.axes[axis]]
            )

    # The top levels are split breadth-first, until every thread can build whole subtrees.
    cdef int top_levels = min(references.depth, <int>log2(4 * n_threads - 3))
    for level in range(top_levels + 1):
        for node in prange(
            1 << level, 2 << level, nogil=True, num_threads=n_threads, schedule="dynamic"
        ):
            build_node(&builder, node, level, level == top_levels)
        PyErr_CheckSignals()
    for node in range((1 << top_levels) - 1, 0, -1):
        merge_boxes(&builder, node)

    for point in prange(n, nogil=True, num_threads=n_threads):
        builder.order[point] = references.rows[builder.order[point]]
    memcpy(references.rows, builder.order, n * sizeof(int32_t))
    return 0


cdef void build_node(TreeBuilder* builder, Py_ssize_t node, int level, bint recurse) noexcept nogil:
    cdef ReferenceSet* references = builder.references
    cdef Py_ssize_t low = 0, high = references.n_leaves, bit
    for bit in range(level - 1, -1, -1):
        if node >> bit & 1:
            low = get_midpoint(low, high)
        else:
            high = get_midpoint(low, high)
    references.nodes[node] = Node(INFINITY, 0, <int32_t>low)
    if high - low > 1:
        split_node(builder, node, low, high)
    if recurse and level == references.depth:
        compute_box(builder, node, low, high)
    elif recurse:
        build_node(builder, 2 * node, level + 1, True)
        build_node(builder, 2 * node + 1, level + 1, True)
        merge_boxes(builder, node)


cdef void split_node(
    TreeBuilder* builder, Py_ssize_t node, Py_ssize_t low, Py_ssize_t high
) noexcept nogil:
    """Partition the node's points at the median of their widest axis."""
    cdef ReferenceSet* references = builder.references
    cdef const Embedding* embedding = builder.embedding
    cdef int32_t* order = builder.order + low * references.leaf_size
    cdef Py_ssize_t n = (
        min(high * references.leaf_size, references.n_points) - low * references.leaf_size
    )
    cdef Py_ssize_t i
    cdef Py_ssize_t n_left = (get_midpoint(low, high) - low) * references.leaf_size
    cdef Py_ssize_t axis = find_widest_axis(builder, order, n), n_axes = embedding.n_axes

    # Each buffer is padded, so that adjacent nodes can be split concurrently.
    cdef float* keys = builder.scratch + 3 * low * (references.leaf_size + PADDING)
    cdef float* scratch = keys + n + PADDING
    cdef int32_t* partitioned = <int32_t*>scratch + n + PADDING
    for i in range(n):
        keys[i] = builder.coordinates[order[i] * n_axes + axis]
    cdef float median = select_kth_key(embedding.tile, keys, n, n_left + 1, scratch)
    i = embedding.tile.filter_keys(keys, order, n, median, BELOW, scratch, partitioned)
    i += embedding.tile.filter_keys(keys, order, n, median, EQUAL, scratch, partitioned + i)
    embedding.tile.filter_keys(keys, order, n, median, ABOVE, scratch, partitioned + i)
    memcpy(order, partitioned, n * sizeof(int32_t))

    cdef Py_ssize_t column = embedding.active_columns[embedding.axes[axis]]
    references.nodes[node].column = <int32_t>column
    references.nodes[node].threshold = (
        embedding.x[builder.rows[order[n_left]] * embedding.d + column]
    )


cdef Py_ssize_t find_widest_axis(
    const TreeBuilder* builder, const int32_t* order, Py_ssize_t n
) noexcept nogil:
    """Return the axis with the largest mean absolute difference in a sample of the points."""
    cdef Py_ssize_t n_axes = builder.embedding.n_axes, i, axis, widest = 0
    cdef float dispersions[MAX_AXES]
    cdef const float* previous = builder.coordinates + order[n - 1] * n_axes
    cdef const float* current
    if n_axes == 1:
        return 0
    memset(dispersions, 0, sizeof(dispersions))
    for i in range(64):
        current = builder.coordinates + order[i * 27 % 64 * n // 64] * n_axes
        for axis in range(n_axes):
            dispersions[axis] += abs(current[axis] - previous[axis])
        previous = current
    for axis in range(n_axes):
        if dispersions[axis] > dispersions[widest]:
            widest = axis
    return widest


cdef void compute_box(
    TreeBuilder* builder, Py_ssize_t node, Py_ssize_t low, Py_ssize_t high
) noexcept nogil:
    cdef ReferenceSet* references = builder.references
    cdef Py_ssize_t n_axes = builder.embedding.n_axes, point, axis
    cdef float lowest, highest, value
    for axis in range(n_axes):
        lowest, highest = INFINITY, -INFINITY
        for point in range(
            low * references.leaf_size, min(high * references.leaf_size, references.n_points)
        ):
            value = builder.coordinates[builder.order[point] * n_axes + axis]
            lowest, highest = min(lowest, value), max(highest, value)
        references.boxes[2 * node * n_axes + axis] = lowest
        references.boxes[(2 * node + 1) * n_axes + axis] = highest


cdef void merge_boxes(TreeBuilder* builder, Py_ssize_t node) noexcept nogil:
    cdef Py_ssize_t n_axes = builder.embedding.n_axes, axis
    cdef float* box = builder.references.boxes + 2 * n_axes * node
    cdef const float* left = builder.references.boxes + 4 * n_axes * node
    cdef const float* right = left + 2 * n_axes
    for axis in range(n_axes):
        box[axis] = min(left[axis], right[axis])
        box[n_axes + axis] = max(left[n_axes + axis], right[n_axes + axis])


cdef inline void find_containing_leaves(
    const ReferenceSet* references, const double** rows, int n, int32_t* containing_leaves
) noexcept nogil:
    """Find each row's leaf. All rows descend one level at a time, to overlap their cache misses."""
    cdef int i, _level
    cdef const Node* node
    for i in range(n):
        containing_leaves[i] = 1
    for _level in range(references.depth):
        for i in range(n):
            node = references.nodes + containing_leaves[i]
            containing_leaves[i] = (
                2 * containing_leaves[i] + (rows[i][node.column] >= node.threshold)
            )
    for i in range(n):
        containing_leaves[i] = references.nodes[containing_leaves[i]].leaf
