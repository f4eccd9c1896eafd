// The SIMD micro-kernels of the neighbour search. ../_knn.pyx describes the algorithm and its
// terms.
//
// Without NNCI_TILE, this file only declares them. The build also compiles it once per instruction
// set, with NNCI_TILE set to the name of the dispatch table to define.
#pragma once
#include <cstddef>
#include <cstdint>

enum {
    PANEL_SIZE = 64,    // points per panel, stored in column-major order
    BATCH_SIZE = 64,    // queries per batch; each has one bit of a uint64_t mask
    SMALL_SIZE = 32,    // the maximum key count for which select_kth_small is exact
    PADDING = 16,       // entries past the end of a list that a loop may read or overwrite
    MIXED_GROUPS = -2,  // the group of a point whose rows are in several groups
};
enum KeyForm { L2_FLOAT32, L1_FLOAT32, LINF_FLOAT32, LP_FLOAT32, L2_INT16, L1_INT16, N_FORMS };
enum Comparison { BELOW = 1, EQUAL = 2, ABOVE = 4 };

// With L2_INT16 and L1_INT16, a term holds two int16 values, and a row's terms are followed by its
// scale and offset. A key is offset_a + offset_b - 2 scale_a scale_b S, where S is the sum of
// products (L2) or of minima (L1). Binary terms come last, with four bits per byte, and each
// differing bit adds binary_key.
struct Panels {
    float* terms;
    int32_t* point_groups;
    ptrdiff_t n_terms, n_binary_terms, stride;
    ptrdiff_t first_integer_term;  // with LINF_FLOAT32, terms from this index on are exact
    int32_t n_points;
    float power, binary_key;
};

struct Collector {
    float* terms;
    float cutoff;
    int32_t group, count;
    float* keys;  // the candidates' approximate distances, without the p-th root
    int32_t* points;
};

// The keys between two panels. Bit c of row_masks[r] is set if key (r, c) is within the cutoff of
// row r, and bit c of column_masks[r] if it is within the cutoff of column c.
struct KeyBlock {
    alignas(64) float keys[PANEL_SIZE * PANEL_SIZE];
    uint64_t row_masks[PANEL_SIZE], column_masks[PANEL_SIZE];
};

struct Tile {
    // Append to each collector the points of panels [first, last) that are within its cutoff and
    // not in its group. The int16 entries are null where they are no faster than float32.
    void (*scan_points[N_FORMS])(const Panels*, ptrdiff_t first, ptrdiff_t last, Collector**,
                                 int n_collectors);
    // Fill a KeyBlock. `by_group` masks out the pairs that share a group other than MIXED_GROUPS.
    void (*compare_panels[N_FORMS])(const Panels* rows, ptrdiff_t row_panel,
                                    const float* row_cutoffs, const Panels* columns,
                                    ptrdiff_t column_panel, const float* column_cutoffs,
                                    bool by_group, KeyBlock*);
    // Return the mask of active queries whose cutoff reaches the bounding box.
    uint64_t (*test_box[N_FORMS])(const float* box, int n_axes, const float* queries,
                                  const float* cutoffs, uint64_t active, float power);
    // Return the k-th smallest key, or an upper bound on it if n > SMALL_SIZE.
    // Requires k <= SMALL_SIZE.
    float (*select_kth_small)(const float* keys, ptrdiff_t n, int k);
    // Stably copy the entries whose key satisfies `comparisons` with `pivot`. Works in place too.
    ptrdiff_t (*filter_keys)(const float* keys, const int32_t* points, ptrdiff_t n, float pivot,
                             int comparisons, float* out_keys, int32_t* out_points);
    // Return the weighted Chebyshev distance in float64.
    double (*compute_chebyshev_distance)(const double* a, const double* b, const double* weights,
                                         ptrdiff_t n);
    bool supports_binary_columns;
};

extern const Tile baseline_tile, avx2_tile, avx512_tile;

#ifdef NNCI_TILE
#include <cmath>
#include <cstring>
#include <type_traits>

#if defined(NNCI_SCALAR) || !(defined(__GNUC__) || defined(__clang__))
#define LANES 1
#elif defined(__AVX512VNNI__)
#define LANES 16
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
#define LANES 8
#define X86(name) _mm256_##name
#else
#define LANES 4
#ifdef __SSE2__
#define X86(name) _mm_##name
#endif
#endif
#ifdef X86
#include <immintrin.h>
#endif

namespace {

template <class To, class From> To load(const From* from) {
    To to;
    memcpy(&to, from, sizeof to);
    return to;
}
template <class To, class From> void store(To* to, From from) { memcpy(to, &from, sizeof from); }
template <class To, class From> To bit_cast(From from) { return load<To>(&from); }

#if LANES == 1
using Floats = float;
using Ints = int32_t;
using Doubles = double;
template <class To, class From> To convert(From from) { return static_cast<To>(from); }
#define UNROLL
#define INLINE inline
#else
typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef double Doubles __attribute__((vector_size(4 * LANES)));
template <class To, class From> To convert(From from) { return __builtin_convertvector(from, To); }
#define UNROLL _Pragma("GCC unroll 16")
#define INLINE inline __attribute__((always_inline))
#endif

const int32_t LANE_INDICES[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
Ints make_index_vector(int32_t first) { return load<Ints>(LANE_INDICES) + first; }
Floats broadcast(float value) { return value - Floats{}; }
Floats compute_abs(Floats a) { return bit_cast<Floats>(bit_cast<Ints>(a) & INT32_MAX); }
unsigned make_lane_mask(ptrdiff_t n) { return (1u << (n < 0 ? 0 : n < LANES ? n : LANES)) - 1; }

template <class Vector> Vector take_max(Vector a, Vector b) { return a > b ? a : b; }
#ifdef X86
using Words = decltype(X86(cvtps_epi32)(Floats{}));
Doubles take_max(Doubles a, Doubles b) { return X86(max_pd)(a, b); }
Floats take_max(Floats a, Floats b) { return X86(max_ps)(a, b); }
Floats take_min(Floats a, Floats b) { return X86(min_ps)(a, b); }
#else
Floats take_min(Floats a, Floats b) { return a < b ? a : b; }
#endif

// compare_le and compare_ne return one bit per lane. compress_store writes the selected lanes
// contiguously, and returns their count.
#if LANES == 16
unsigned compare_le(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }
unsigned compare_ne(Ints a, Ints b) { return _mm512_cmpneq_epi32_mask(Words(a), Words(b)); }
float reduce_max(Floats a) { return _mm512_reduce_max_ps(a); }
double reduce_max(Doubles a) { return _mm512_reduce_max_pd(a); }
int compress_store(unsigned lanes, Floats keys, Ints points, float* out_keys, int32_t* out_points) {
    store(out_keys, _mm512_maskz_compress_ps(lanes, keys));
    store(out_points, _mm512_maskz_compress_epi32(lanes, Words(points)));
    return __builtin_popcount(lanes);
}
#else
unsigned pack_mask(Ints condition) {
#ifdef X86
    return X86(movemask_ps)(bit_cast<Floats>(condition));
#else
    unsigned lanes = 0;
    UNROLL for (int i = 0; i < LANES; i++) lanes |= (((int32_t*)&condition)[i] & 1) << i;
    return lanes;
#endif
}
unsigned compare_le(Floats a, Floats b) { return pack_mask(a <= b); }
unsigned compare_ne(Ints a, Ints b) { return pack_mask(a != b); }
template <class Lane, class Vector> Lane reduce_max_as(Vector a) {
    Lane lanes[sizeof a / sizeof(Lane)];
    store(lanes, a);
    UNROLL for (int half = sizeof a / sizeof(Lane) / 2; half; half /= 2)
        UNROLL for (int i = 0; i < half; i++) lanes[i] = take_max(lanes[i], lanes[i + half]);
    return lanes[0];
}
float reduce_max(Floats a) { return reduce_max_as<float>(a); }
double reduce_max(Doubles a) { return reduce_max_as<double>(a); }
#if LANES == 8
constexpr struct Shuffles {
    uint64_t order[256] = {};
    constexpr Shuffles() {
        for (int lanes = 0; lanes < 256; lanes++)
            for (int i = 7; i >= 0; i--)
                if (lanes >> i & 1) order[lanes] = order[lanes] << 8 | i;
    }
} SHUFFLES;
int compress_store(unsigned lanes, Floats keys, Ints points, float* out_keys, int32_t* out_points) {
    Words order = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(SHUFFLES.order[lanes]));
    store(out_keys, _mm256_permutevar8x32_ps(keys, order));
    store(out_points, _mm256_permutevar8x32_epi32(Words(points), order));
    return __builtin_popcount(lanes);
}
#else
int compress_store(unsigned lanes, Floats keys, Ints points, float* out_keys, int32_t* out_points) {
    int n = 0;
    UNROLL for (int i = 0; i < LANES; i++) {
        out_keys[n] = ((float*)&keys)[i];
        out_points[n] = ((int32_t*)&points)[i];
        n += lanes >> i & 1;
    }
    return n;
}
#endif
#endif

// Return max(t^p, 2^-120) within a factor of 2^(0.008 p + 0.006). A float's bit pattern is a
// piecewise-linear approximation of its log2; a quadratic in the mantissa corrects both
// conversions.
Floats approximate_power(Floats t, float power) {
    const float unit = 1 << 23, one = 127 * unit;
    auto compute_correction = [=](Ints raw) {
        Floats mantissa = convert<Floats>(raw & 0x7fffff);
        return mantissa * (0.3466f - mantissa * (0.3466f / unit));
    };
    Floats log = convert<Floats>(bit_cast<Ints>(t)) - one + compute_correction(bit_cast<Ints>(t));
    Floats raw = take_max(log * power + one, broadcast(7 * unit));
    return bit_cast<Floats>(convert<Ints>(raw - compute_correction(convert<Ints>(raw))));
}

template <KeyForm form> Floats add_term(Floats sum, Floats a, Floats b, float power) {
    if constexpr (form == L2_FLOAT32) return sum + (a - b) * (a - b);
    if constexpr (form == L1_FLOAT32) return sum + compute_abs(a - b);
    if constexpr (form == LINF_FLOAT32) return take_max(sum, compute_abs(a - b));
    return sum + approximate_power(compute_abs(a - b), power);
}

#ifdef X86
template <KeyForm form> Ints add_term(Ints sum, Ints a, Ints b, float) {
    if constexpr (form == L1_INT16) {
        a = Ints(X86(min_epi16)(Words(a), Words(b)));
        b = Ints{} + 0x10001;  // a multiply-add with ones widens and sums the minima
    }
#if LANES == 16
    return Ints(_mm512_dpwssd_epi32(Words(sum), Words(a), Words(b)));
#else
    return sum + Ints(X86(madd_epi16)(Words(a), Words(b)));
#endif
}
#endif

// Compute the Hamming distances between ROWS queries and WIDTH vectors of points. The arguments are
// those of compute_keys.
template <int ROWS, int WIDTH, class TermGetter>
INLINE void count_differing_bits(const Panels& p, const float* terms, TermGetter get_term,
                                 Ints distances[ROWS][WIDTH]) {
#if LANES >= 8
    const int32_t a = 0x02010100, b = 0x03020201, c = 0x04030302;  // popcounts of 0 to 15
    const int32_t TABLE[] = {a, b, b, c, a, b, b, c, a, b, b, c, a, b, b, c};
    const Words table = load<Words>(TABLE);
    ptrdiff_t j = p.n_terms + 2;
    const ptrdiff_t last = j + p.n_binary_terms;
    do {
        Words counts[ROWS][WIDTH] = {};
        // A byte can accumulate 63 counts of up to 4.
        const ptrdiff_t stop = j + 63 < last ? j + 63 : last;
        do {
            UNROLL for (int q = 0; q < ROWS; q++)
                UNROLL for (int v = 0; v < WIDTH; v++) {
                    Ints differing = load<Ints>(terms + j * PANEL_SIZE + v * LANES) ^
                                     load<int32_t>(get_term(q, j));
                    counts[q][v] =
                        X86(add_epi8)(counts[q][v], X86(shuffle_epi8)(table, Words(differing)));
                }
        } while (++j < stop);
        UNROLL for (int q = 0; q < ROWS; q++)
            UNROLL for (int v = 0; v < WIDTH; v++) {
                Words halves = X86(maddubs_epi16)(counts[q][v], Words(Ints{} + 0x01010101));
                distances[q][v] += Ints(X86(madd_epi16)(halves, Words(Ints{} + 0x10001)));
            }
    } while (j < last);
#endif
}

// The register tile: compute the keys of ROWS queries against WIDTH vectors of points.
// get_term(q, j) returns the address of term j of query q, and consume(q, keys) receives its keys.
template <KeyForm form, bool HAS_BINARY, int ROWS, int WIDTH, class TermGetter, class Consumer>
INLINE void compute_keys(const Panels& p, const float* terms, TermGetter get_term,
                         Consumer consume) {
    using Terms = std::conditional_t<(form >= L2_INT16), Ints, Floats>;
    Ints n_differing[ROWS][WIDTH] = {};
    if constexpr (HAS_BINARY) count_differing_bits<ROWS, WIDTH>(p, terms, get_term, n_differing);
    Terms sums[ROWS][WIDTH] = {};
    ptrdiff_t j = 0;
    do {
        // Set the last bit of keys from inexact terms, as integer_columns.pxi requires.
        if constexpr (form == LINF_FLOAT32)
            if (j == p.first_integer_term)
                UNROLL for (int q = 0; q < ROWS; q++)
                    UNROLL for (int v = 0; v < WIDTH; v++)
                        sums[q][v] =
                            bit_cast<Floats>(bit_cast<Ints>(sums[q][v] * (1 + 0x1p-12f)) | 1);
        UNROLL for (int q = 0; q < ROWS; q++) {
            Terms a = bit_cast<Terms>(Ints{} + load<int32_t>(get_term(q, j)));
            UNROLL for (int v = 0; v < WIDTH; v++)
                sums[q][v] = add_term<form>(sums[q][v], a, load<Terms>(terms + v * LANES), p.power);
        }
        terms += PANEL_SIZE;
    } while (++j < p.n_terms);
    UNROLL for (int q = 0; q < ROWS; q++) {
        Floats keys[WIDTH];
        UNROLL for (int v = 0; v < WIDTH; v++) {
            keys[v] = convert<Floats>(sums[q][v]);
            if constexpr (form >= L2_INT16)
                keys[v] = load<Floats>(terms + PANEL_SIZE + v * LANES) + *get_term(q, j + 1) -
                          keys[v] * load<Floats>(terms + v * LANES) * (2 * *get_term(q, j));
            if constexpr (HAS_BINARY) keys[v] += convert<Floats>(n_differing[q][v]) * p.binary_key;
        }
        consume(q, keys);
    }
}

constexpr int get_tile_width(int rows) { return LANES == 16 || rows == 1 ? 4 : 2; }

template <KeyForm form, bool HAS_BINARY, int ROWS>
void scan_panel(const Panels& p, ptrdiff_t panel, Collector** collectors) {
    constexpr int WIDTH = get_tile_width(ROWS);
    for (int offset = 0; offset < PANEL_SIZE; offset += WIDTH * LANES) {
        const int32_t first = int32_t(panel * PANEL_SIZE + offset);
        auto get_term = [&](int q, ptrdiff_t j) { return collectors[q]->terms + j; };
        auto consume = [&](int q, const Floats* keys) {
            Floats cutoff = broadcast(collectors[q]->cutoff), min_key = keys[0];
            UNROLL for (int v = 1; v < WIDTH; v++) min_key = take_min(min_key, keys[v]);
            if (!compare_le(min_key, cutoff)) return;
            Collector collector = *collectors[q];
            UNROLL for (int v = 0; v < WIDTH; v++) {
                int32_t point = first + v * LANES;
                unsigned lanes =
                    compare_le(keys[v], cutoff) & make_lane_mask(p.n_points - point) &
                    compare_ne(load<Ints>(p.point_groups + point), Ints{} + collector.group);
                collector.count += compress_store(lanes, keys[v], make_index_vector(point),
                                                  collector.keys + collector.count,
                                                  collector.points + collector.count);
            }
            collectors[q]->count = collector.count;
        };
        compute_keys<form, HAS_BINARY, ROWS, WIDTH>(p, p.terms + panel * p.stride + offset,
                                                    get_term, consume);
    }
}

// HAS_BINARY is a template parameter, because a run-time branch slows other tables by 6%.
template <KeyForm form, bool HAS_BINARY = false>
void scan_points(const Panels* panels, ptrdiff_t first, ptrdiff_t last, Collector** collectors,
                 int n_collectors) {
    if constexpr (form >= L2_INT16 && !HAS_BINARY)
        if (panels->n_binary_terms)
            return scan_points<form, true>(panels, first, last, collectors, n_collectors);
    const Panels p = *panels;
    for (ptrdiff_t panel = first; panel < last; panel++) {
        int q = 0;
        for (; q + 4 <= n_collectors; q += 4)
            scan_panel<form, HAS_BINARY, 4>(p, panel, collectors + q);
        for (; q < n_collectors; q++) scan_panel<form, HAS_BINARY, 1>(p, panel, collectors + q);
    }
}

template <KeyForm form, bool HAS_BINARY = false>
void compare_panels(const Panels* rows, ptrdiff_t row_panel, const float* row_cutoffs,
                    const Panels* columns, ptrdiff_t column_panel, const float* column_cutoffs,
                    bool by_group, KeyBlock* out) {
    if constexpr (form >= L2_INT16 && !HAS_BINARY)
        if (rows->n_binary_terms)
            return compare_panels<form, true>(rows, row_panel, row_cutoffs, columns, column_panel,
                                              column_cutoffs, by_group, out);
    constexpr int ROWS = 4, WIDTH = get_tile_width(ROWS);
    using LaneMask = std::conditional_t<LANES == 16, uint16_t, uint8_t>;
    const Panels p = *columns;
    const float* queries = rows->terms + row_panel * p.stride;
    if (LANES < 8) memset(out->row_masks, 0, sizeof out->row_masks);
    if (LANES < 8) memset(out->column_masks, 0, sizeof out->column_masks);
    auto set_mask_bits = [](uint64_t& mask, int column, unsigned lanes) {
        if (LANES < 8)
            mask |= uint64_t(lanes) << column;
        else
            store((char*)&mask + column / 8, LaneMask(lanes));  // x86 is little-endian
    };
    for (int offset = 0; offset < PANEL_SIZE; offset += WIDTH * LANES) {
        for (int row = 0; row < PANEL_SIZE; row += ROWS) {
            auto get_term = [&](int q, ptrdiff_t j) { return queries + j * PANEL_SIZE + row + q; };
            auto consume = [&](int q, const Floats* keys) {
                Floats cutoff = broadcast(row_cutoffs[row + q]);
                UNROLL for (int v = 0; v < WIDTH; v++) {
                    int column = offset + v * LANES;
                    store(out->keys + (row + q) * PANEL_SIZE + column, keys[v]);
                    set_mask_bits(out->row_masks[row + q], column, compare_le(keys[v], cutoff));
                    set_mask_bits(out->column_masks[row + q], column,
                                  compare_le(keys[v], load<Floats>(column_cutoffs + column)));
                }
            };
            compute_keys<form, HAS_BINARY, ROWS, WIDTH>(
                p, p.terms + column_panel * p.stride + offset, get_term, consume);
        }
    }

    const ptrdiff_t n_rows = rows->n_points - row_panel * PANEL_SIZE,
                    n_columns = p.n_points - column_panel * PANEL_SIZE;
    if (!by_group && n_rows >= PANEL_SIZE && n_columns >= PANEL_SIZE) return;
    for (int row = 0; row < PANEL_SIZE; row++) {
        const int32_t group = rows->point_groups[row_panel * PANEL_SIZE + row];
        uint64_t allowed = 0;
        for (int column = 0; column < PANEL_SIZE && row < n_rows; column += LANES) {
            Ints point_groups = load<Ints>(p.point_groups + column_panel * PANEL_SIZE + column);
            unsigned lanes = group == MIXED_GROUPS ? ~0u : compare_ne(point_groups, Ints{} + group);
            allowed |= uint64_t(lanes & make_lane_mask(n_columns - column)) << column;
        }
        out->row_masks[row] &= allowed;
        out->column_masks[row] &= allowed;
    }
}

template <KeyForm form>
uint64_t test_box(const float* box, int n_axes, const float* queries, const float* cutoffs,
                  uint64_t active, float power) {
    uint64_t within = 0;
    for (int q = 0; q < BATCH_SIZE; q += LANES) {
        if (!(active >> q & make_lane_mask(LANES))) continue;
        Floats key = {};
        for (int j = 0; j < n_axes; j++) {
            Floats a = load<Floats>(queries + j * BATCH_SIZE + q);
            Floats nearest = take_min(take_max(a, broadcast(box[j])), broadcast(box[n_axes + j]));
            key = add_term<form>(key, a, nearest, power);
        }
        within |= uint64_t(compare_le(key, load<Floats>(cutoffs + q))) << q;
    }
    return within & active;
}

// Reduce the keys to SIZE strided minima, and select the k-th of those without branches.
template <int SIZE> float select_kth_of_minima(const float* keys, ptrdiff_t n, int k) {
    constexpr int WIDTH = SIZE / LANES;
    Floats minima[WIDTH], kth = broadcast(-INFINITY);
    Ints below[WIDTH] = {};
    UNROLL for (int v = 0; v < WIDTH; v++) minima[v] = broadcast(INFINITY);
    for (ptrdiff_t i = 0; i < n; i += SIZE) {
        UNROLL for (int v = 0; v < WIDTH; v++) {
            ptrdiff_t index = i + v * LANES < n ? i + v * LANES : n;
            Floats min_key = take_min(minima[v], load<Floats>(keys + index));
            minima[v] = make_index_vector(0) < int32_t(n - index) ? min_key : minima[v];
        }
    }
    float values[SIZE];
    memcpy(values, minima, sizeof values);
    for (int i = 0; i < SIZE; i++) {
        UNROLL for (int v = 0; v < WIDTH; v++)
            below[v] = broadcast(values[i]) < minima[v] ? below[v] + 1 : below[v];
    }
    UNROLL for (int v = 0; v < WIDTH; v++) kth = below[v] < k ? take_max(kth, minima[v]) : kth;
    return reduce_max(kth);
}

float select_kth_small(const float* keys, ptrdiff_t n, int k) {
    bool half = n <= SMALL_SIZE / 2 || (n > SMALL_SIZE && k <= SMALL_SIZE / 8);
    return half ? select_kth_of_minima<SMALL_SIZE / 2>(keys, n, k)
                : select_kth_of_minima<SMALL_SIZE>(keys, n, k);
}

ptrdiff_t filter_keys(const float* keys, const int32_t* points, ptrdiff_t n, float pivot,
                      int comparisons, float* out_keys, int32_t* out_points) {
    const unsigned below = comparisons & BELOW ? ~0u : 0, equal = comparisons & EQUAL ? ~0u : 0,
                   above = comparisons & ABOVE ? ~0u : 0;
    ptrdiff_t n_kept = 0;
    for (ptrdiff_t i = 0; i < n; i += LANES) {
        Floats key = load<Floats>(keys + i);
        unsigned low = compare_le(key, broadcast(pivot)), high = compare_le(broadcast(pivot), key);
        unsigned lanes =
            ((~high & below) | (low & high & equal) | (~low & above)) & make_lane_mask(n - i);
        n_kept += compress_store(lanes, key, load<Ints>(points + i), out_keys + n_kept,
                                 out_points + n_kept);
    }
    return n_kept;
}

double compute_chebyshev_distance(const double* a, const double* b, const double* weights,
                                  ptrdiff_t n) {
    constexpr int WIDTH = sizeof(Doubles) / sizeof(double);
    if (n < WIDTH) {
        double max_term = 0;
        for (ptrdiff_t j = 0; j < n; j++)
            max_term = take_max(max_term, fabs(a[j] - b[j]) * weights[j]);
        return max_term;
    }
    Doubles max_terms = {};
    for (ptrdiff_t next = 0; next < n; next += WIDTH) {
        // The last load overlaps the previous one.
        ptrdiff_t j = next + WIDTH < n ? next : n - WIDTH;
        Doubles term = (load<Doubles>(a + j) - load<Doubles>(b + j)) * load<Doubles>(weights + j);
        max_terms = take_max(max_terms, take_max(term, -term));
    }
    return reduce_max(max_terms) + 0.0;
}

}  // namespace

const Tile NNCI_TILE = {
    {
        scan_points<L2_FLOAT32>,
        scan_points<L1_FLOAT32>,
        scan_points<LINF_FLOAT32>,
        scan_points<LP_FLOAT32>,
#ifdef X86
        scan_points<L2_INT16>,
        scan_points<L1_INT16>,
#endif
    },
    {
        compare_panels<L2_FLOAT32>,
        compare_panels<L1_FLOAT32>,
        compare_panels<LINF_FLOAT32>,
        compare_panels<LP_FLOAT32>,
#ifdef X86
        compare_panels<L2_INT16>,
        compare_panels<L1_INT16>,
#endif
    },
    {test_box<L2_FLOAT32>, test_box<L1_FLOAT32>, test_box<LINF_FLOAT32>, test_box<LP_FLOAT32>,
     test_box<L2_FLOAT32>, test_box<L1_FLOAT32>},
    select_kth_small,
    filter_keys,
    compute_chebyshev_distance,
    LANES >= 8,
};
#endif
