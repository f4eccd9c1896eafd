# Platform-specific code: instruction set detection, OpenMP and aligned allocation.

cdef extern from * nogil:
    """
    #ifdef _MSC_VER
    #include <intrin.h>
    static int find_lowest_bit(uint64_t mask) {
        unsigned long i;
        _BitScanForward64(&i, mask);
        return i;
    }
    #ifdef _M_X64
    #define prefetch(address) _mm_prefetch((const char*)(address), _MM_HINT_T0)
    #else
    #define prefetch(address) ((void)0)
    #endif
    #else
    #define find_lowest_bit(mask) __builtin_ctzll(mask)
    #define prefetch(address) __builtin_prefetch(address)
    #endif

    #ifdef NNCI_X86_TILES
    // MSVC has no __builtin_cpu_supports, so every build calls CPUID directly.
    struct Cpuid { int eax, ebx, ecx, edx; };
    #ifdef _MSC_VER
    static Cpuid query_cpuid(int leaf) {
        int r[4];
        __cpuidex(r, leaf, 0);
        return {r[0], r[1], r[2], r[3]};
    }
    static int read_xcr0() { return int(_xgetbv(0)); }
    #else
    static Cpuid query_cpuid(int leaf) {
        Cpuid r;
        __asm__("cpuid" : "=a"(r.eax), "=b"(r.ebx), "=c"(r.ecx), "=d"(r.edx) : "a"(leaf), "c"(0));
        return r;
    }
    static int read_xcr0() {
        int low;
        __asm__ volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
        return low;
    }
    #endif
    static bool has_bits(int word, int bits) { return (word & bits) == bits; }

    // The OS must also save the wide registers. XGETBV faults unless OSXSAVE is set.
    static bool supports_avx2() {
        enum { FMA = 1 << 12, OSXSAVE = 1 << 27, AVX = 1 << 28, AVX2 = 1 << 5, YMM = 0x06 };
        return query_cpuid(0).eax >= 7 && has_bits(query_cpuid(1).ecx, FMA | OSXSAVE | AVX) &&
               has_bits(query_cpuid(7).ebx, AVX2) && has_bits(read_xcr0(), YMM);
    }
    static bool supports_avx512() {
        enum { F = 1 << 16, DQ = 1 << 17, BW = 1 << 30, VNNI = 1 << 11, ZMM = 0xe0 };
        return supports_avx2() && has_bits(query_cpuid(7).ebx, F | DQ | BW) &&
               has_bits(query_cpuid(7).ecx, VNNI) && has_bits(read_xcr0(), ZMM);
    }
    #define get_avx2_tile() (supports_avx2() ? &avx2_tile : nullptr)
    #define get_avx512_tile() (supports_avx512() ? &avx512_tile : nullptr)
    #else
    #define get_avx2_tile() nullptr
    #define get_avx512_tile() nullptr
    #endif

    #ifdef _OPENMP
    #include <omp.h>
    #define HAS_OPENMP 1
    #else
    #define HAS_OPENMP 0
    #define omp_get_max_threads() 1
    #define omp_get_num_procs() 1
    #endif

    #if defined(_OPENMP) && __GNUC__ >= 9 && !defined(__clang__)
    #define stop_idle_threads() omp_pause_resource_all(omp_pause_soft)
    #else
    #define stop_idle_threads() ((void)0)
    #endif

    #ifdef __SANITIZE_ADDRESS__
    #define ALIGNMENT 8  // alignment padding would hide a buffer overrun
    #else
    #define ALIGNMENT 64
    #endif
    """
    const int ALIGNMENT
    const Tile baseline_tile
    const Tile* get_avx2_tile()
    const Tile* get_avx512_tile()
    bint HAS_OPENMP
    int omp_get_max_threads()
    int omp_get_num_procs()
    void stop_idle_threads()
    void prefetch(const void*)
    int find_lowest_bit(uint64_t)

OPENMP = HAS_OPENMP
# Detected once, at import, because CPUID is slow in a virtual machine.
cdef const Tile* AVX2_TILE = get_avx2_tile()
cdef const Tile* AVX512_TILE = get_avx512_tile()


cdef const Tile* get_tile(str name) noexcept:
    if name == "avx512":
        return AVX512_TILE
    if name == "avx2":
        return AVX2_TILE
    return &baseline_tile


def get_instruction_sets():
    """Return the instruction sets that this CPU supports, fastest first."""
    return [name for name in ("avx512", "avx2", "baseline") if get_tile(name) != NULL]


def get_thread_limits():
    """Return OpenMP's thread limit, and the number of CPUs available to this thread."""
    return omp_get_max_threads(), omp_get_num_procs()


def release_threads():
    """Stop GNU OpenMP's idle workers, which would deadlock a forked child."""
    with nogil:
        stop_idle_threads()


cdef inline int choose_thread_count(double nanoseconds, int n_threads) noexcept nogil:
    """Return 1 for work under 1 ms, which a barrier can cost on a loaded machine."""
    return n_threads if nanoseconds > 1e6 else 1


@cython.final
cdef class Arena:
    """An allocator of cache-line-aligned blocks, which are freed with this object."""

    cdef list blocks

    def __cinit__(self):
        self.blocks = []

    cdef void* allocate(self, Py_ssize_t count, Py_ssize_t item_size) except NULL:
        # NumPy requests huge pages, which halves the page-fault cost of a large block.
        block = np.empty(count * item_size + ALIGNMENT - 8, np.uint8)
        self.blocks.append(block)
        cdef unsigned char[::1] view = block
        return <void*>((<uintptr_t>&view[0] + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT)
