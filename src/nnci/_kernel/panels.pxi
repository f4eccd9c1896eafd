# Packing of a reference set into panels, in the fastest key form that is precise enough.

cdef inline Py_ssize_t count_panels(const ReferenceSet* references) noexcept nogil:
    return (references.n_points - 1) // PANEL_SIZE + 1


cdef inline Py_ssize_t count_panel_points(
    const ReferenceSet* references, Py_ssize_t panel
) noexcept nogil:
    return min(<Py_ssize_t>PANEL_SIZE, references.n_points - panel * PANEL_SIZE)


cdef void choose_key_form(
    Embedding* embedding, const ReferenceSet* reference_sets, Py_ssize_t n_arms
) noexcept nogil:
    """Switch to an int16 key form if it is faster, and precise enough for 90% of the leaves."""
    cdef KeyForm form = L2_INT16 if embedding.form == L2_FLOAT32 else L1_INT16
    cdef Py_ssize_t arm, node, n_narrow = 0, n_leaves = 0
    if (
        embedding.n_active >= MIN_WIDE_COLUMNS
        and embedding.tile.scan_points[<int>form] != NULL
        and (
            embedding.form == L2_FLOAT32
            or embedding.form == L1_FLOAT32 and embedding.n_active < MAX_L1_INT16_COLUMNS
        )
    ):
        for arm in range(n_arms):
            n_leaves += reference_sets[arm].n_leaves
            for node in range(1 << reference_sets[arm].depth, 2 << reference_sets[arm].depth):
                n_narrow += is_leaf_too_narrow(
                    embedding, form, reference_sets[arm].boxes + 2 * embedding.n_axes * node
                )
        if 10 * n_narrow <= n_leaves:
            embedding.form = form
    if not is_quantized(embedding):
        embedding.n_binary = 0
    embedding.growth = compute_growth(embedding)


cdef bint is_leaf_too_narrow(
    const Embedding* embedding, KeyForm form, const float* box
) noexcept nogil:
    """Return whether the quantization error of ``form`` would dominate the distances in a leaf.

    The error of L2_INT16 grows with the distance from the center. The error of L1_INT16 is about
    step / 2 in each of d columns, while distances vary in proportion to sqrt(d) times the width.
    """
    cdef Py_ssize_t n_axes = embedding.n_axes, axis
    cdef float width = 0, width_sum = 0, offset = 0
    for axis in range(n_axes):
        width = max(width, box[n_axes + axis] - box[axis])
        width_sum += box[n_axes + axis] - box[axis]
        offset = max(offset, box[axis], -box[n_axes + axis])
    if form == L2_INT16:
        return 0 < width < 0.03 * offset
    return 0 < width_sum < 24 * n_axes * sqrt(embedding.n_active) * embedding.step


cdef int pack_panels(
    ReferenceSet* references, const Embedding* embedding, Arena arena, int n_threads
) except -1:
    cdef Py_ssize_t n = count_panels(references), buffer_size = 3 * embedding.n_active + 2 * PADDING
    cdef Py_ssize_t panel, thread
    cdef Panels* panels = &references.panels
    panels.n_points, panels.power = <int32_t>references.n_points, <float>embedding.key_power
    panels.n_terms = count_int16_terms(embedding) if is_quantized(embedding) else embedding.n_active
    panels.first_integer_term = embedding.n_active - embedding.n_integer
    panels.n_binary_terms = count_binary_terms(embedding)
    # A constant binary column can have any factor, so clip binary_key to avoid 0 * inf = NaN.
    panels.binary_key = <float>min(
        compute_power(
            embedding.factors[embedding.active_columns[embedding.n_active - 1]], embedding.p
        ),
        <double>FLT_MAX
    )
    panels.stride = (
        PANEL_SIZE * (panels.n_terms + 2 * is_quantized(embedding) + panels.n_binary_terms)
    )
    panels.terms = <float*>arena.allocate(n * panels.stride, sizeof(float))
    memset(panels.terms + (n - 1) * panels.stride, 0, panels.stride * sizeof(float))
    if embedding.n_active >= MIN_WIDE_COLUMNS:
        references.storage_bound = <StorageBound*>arena.allocate(
            references.n_points, sizeof(StorageBound)
        )

    n_threads = choose_thread_count(references.n_points * (3.0 * embedding.d + 20), n_threads)
    cdef Arena temporary_arena = Arena()
    cdef float* scratch = <float*>temporary_arena.allocate(n_threads * buffer_size, sizeof(float))
    for panel in prange(n, nogil=True, num_threads=n_threads):
        thread = threadid()
        pack_panel(references, embedding, panel, scratch + thread * buffer_size)
    references.max_storage_error = compute_max_storage_error(references, embedding)
    return 0


cdef void pack_panel(
    ReferenceSet* references, const Embedding* embedding, Py_ssize_t panel, float* z
) noexcept nogil:
    """Embed a panel's points, and store their terms in column-major order."""
    cdef Py_ssize_t n = embedding.n_active, n_rows = references.panels.stride // PANEL_SIZE, point
    cdef Py_ssize_t j
    cdef Py_ssize_t prefetch_distance = max(1, min(8, 512 // embedding.d))
    cdef float* terms = z + n if is_quantized(embedding) else z
    cdef float* lane = references.panels.terms + panel * references.panels.stride
    for point in range(
        panel * PANEL_SIZE, panel * PANEL_SIZE + count_panel_points(references, panel)
    ):
        prefetch_row(
            embedding.x
            + references.rows[min(point + prefetch_distance, references.n_points - 1)]
            * embedding.d, embedding.d
        )
        embed_row(embedding, embedding.x + references.rows[point] * embedding.d, z)
        if is_quantized(embedding):
            references.storage_bound[point] = quantize_row(
                embedding, z, bound_norm(z, n), terms, z + 2 * n
            )
        elif references.storage_bound:
            references.storage_bound[point] = bound_float32_storage(bound_norm(z, n))
        for j in range(n_rows):
            memcpy(lane + j * PANEL_SIZE, terms + j, sizeof(float))
        lane += 1


cdef MaxStorageError compute_max_storage_error(
    const ReferenceSet* references, const Embedding* embedding
) noexcept nogil:
    if not is_quantized(embedding):
        return MaxStorageError(2 * FLOAT32_ROUNDOFF, INFINITY)
    cdef MaxStorageError max_error = MaxStorageError(0, 0)
    cdef Py_ssize_t point
    for point in range(references.n_points):
        max_error.rounding = max(
            max_error.rounding,
            references.storage_bound[point].error / references.storage_bound[point].norm
        )
        max_error.error = max(max_error.error, references.storage_bound[point].error)
    return max_error


cdef inline void prefetch_row(const double* row, Py_ssize_t d) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(0, min(d, 1024), 8):
        prefetch(row + j)
