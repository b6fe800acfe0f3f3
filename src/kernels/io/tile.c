#include "kernels/io/tile.h"

#include "kernels/io/convert.h"
#include "kernels/io/places.h"
#include "kernels/io/transpose.h"

/* A transpose of another type passes through this many converted values, at most STAGED_LINES of
 * the tile's lines at a time. */
#define STAGED ((size_t)1024)
#define STAGED_LINES (STAGED / 16)

/* The hardware cannot follow so many short lines that lie far apart, as an image's classes do. */
#define MANY_LINES 48
#define SHORT_BYTES ((size_t)512)
#define LINES_AHEAD 6

typedef enum direction { IN, OUT, ONTO /* out, adding */ } direction;

INLINE void move_lines(direction way, stored_lines p)
{
    if (p.pitch == (ptrdiff_t)p.length && p.line_stride == p.pitch * p.step) {
        p.length *= p.lines;
        p.lines = 1;
    }
    if (way != ONTO && (p.type != REAL_TYPE || p.step != sizeof(real))) {
        const stored_lines escaping = p;
        if (p.lines > 1)
            (way == IN ? read_lines : write_lines)(&escaping);
        else if (way == IN)
            read_run(p.data, p.type, p.step, p.length, p.tile);
        else
            write_run(p.tile, p.length, p.data, p.type, p.step);
        return;
    }
    const bool is_scattered = LANES > 1 && p.lines >= MANY_LINES &&
                              p.length * sizeof(real) <= SHORT_BYTES &&
                              stride_size(p.line_stride) > 2 * SHORT_BYTES;
    const size_t fetched = is_scattered ? p.length * sizeof(real) + CACHE_LINE - 1 : 0;
    for (ptrdiff_t i = 0; i < (ptrdiff_t)p.lines; i++) {
        char *stored = p.data + i * p.line_stride;
        real *line = p.tile + i * p.pitch;
        for (size_t j = 0; j < fetched; j += CACHE_LINE)
            prefetch(stored, LINES_AHEAD * p.line_stride + (ptrdiff_t)j);
        if (way == ONTO)
            add_run(line, p.length, stored, p.type, p.step);
        else
            copy(way == IN ? (real *)stored : line, p.length, way == IN ? line : (real *)stored);
    }
}

/* For lines whose values lie across the tile's lines. */
INLINE void move_across(direction way, stored_lines p)
{
    if (way != ONTO && p.type == REAL_TYPE && p.line_stride == sizeof(real)) {
        const ptrdiff_t pitch = p.step / (ptrdiff_t)sizeof(real);
        if (way == IN)
            transpose((real *)p.data, pitch, p.length, p.lines, p.tile, p.pitch, p.fetches);
        else
            transpose(p.tile, p.pitch, p.lines, p.length, (real *)p.data, pitch, p.fetches);
        return;
    }
    ALIGNED real staged[STAGED];
    for (size_t i = 0; i < p.lines; i += STAGED_LINES) {
        const size_t lines = smaller(STAGED_LINES, p.lines - i);
        const size_t most = STAGED / lines / LANES * LANES;
        for (size_t j = 0; j < p.length; j += most) {
            const size_t length = smaller(most, p.length - j);
            char *stored = p.data + (ptrdiff_t)i * p.line_stride + (ptrdiff_t)j * p.step;
            real *corner = p.tile + (ptrdiff_t)i * p.pitch + j;
            const ptrdiff_t pitch = (ptrdiff_t)lines;
            if (way != IN)
                transpose(corner, p.pitch, lines, length, staged, pitch, false);
            move_lines(way, (stored_lines){stored, p.type, length, lines, p.step, p.line_stride,
                                           staged, pitch});
            if (way == IN)
                transpose(staged, pitch, length, lines, corner, p.pitch, false);
        }
    }
}

/* For lines of one value. */
static void spread_values(stored_lines p)
{
    ALIGNED real values[STAGED];
    for (size_t first = 0; first < p.lines; first += STAGED) {
        const size_t lines = smaller(STAGED, p.lines - first);
        read_run(p.data + (ptrdiff_t)first * p.line_stride, p.type, p.line_stride, lines, values);
        for (size_t i = 0; i < lines; i++)
            fill(p.tile + (ptrdiff_t)(first + i) * p.pitch, p.length, splat(values[i]));
    }
}

static void move_shifted(direction way, stored_lines p, int shift)
{
    for (ptrdiff_t i = 0; i < (ptrdiff_t)p.lines; i++) {
        char *stored = p.data + i * p.line_stride;
        if (way == IN)
            read_shifted(stored, p.type, p.step, p.length, shift, p.tile + i * p.pitch);
        else
            write_shifted(p.tile + i * p.pitch, p.length, shift, stored, p.type, p.step);
    }
}

INLINE void move_any_lines(direction way, stored_lines p, int shift)
{
    if (shift)
        move_shifted(way, p, shift);
    else if (way == IN && p.step == 0)
        spread_values(p);
    else if (p.lines > 1 && p.line_stride != 0 && stride_size(p.line_stride) < stride_size(p.step))
        move_across(way, p);
    else
        move_lines(way, p);
}

INLINE void move_block(direction way, const view *v, const block *b, const tile *t)
{
    /* A tile with one class to a row is a panel's line as well. */
    const bool along_rows = t->panel || (b->classes == 1 && t->pitch == 1);
    const ptrdiff_t row_pitch = along_rows ? 1 : t->pitch;
    for (row_run r = first_run(v, b->first_row, b->rows, b->first_class); r.rows > 0;) {
        real *corner = t->data + (ptrdiff_t)r.done * row_pitch;
        const stored_lines run =
            along_rows
                ? (stored_lines){r.data,        v->type, b->classes, r.rows,    v->class_stride,
                                 v->row_stride, corner,  t->pitch,   t->fetches}
                : (stored_lines){r.data,        v->type,         r.rows, b->classes,
                                 v->row_stride, v->class_stride, corner, t->pitch};
        /* If there are more runs than a run has lines, each move takes one line of every run. */
        const size_t runs = whole_runs(v, b->rows, r);
        const bool joins = runs > run.lines;
        const ptrdiff_t moves = joins ? (ptrdiff_t)run.lines : 1;
        stored_lines p = run;
        if (joins) {
            p.lines = runs;
            p.line_stride = v->outer_stride;
            p.pitch = (ptrdiff_t)r.rows * row_pitch;
            p.fetches = false;
        }
        for (ptrdiff_t i = 0; i < moves; i++) {
            p.data = run.data + i * run.line_stride;
            p.tile = run.tile + i * run.pitch;
            move_any_lines(way, p, v->shift);
        }
        skip_runs(v, b->rows, joins ? runs : 1, &r);
    }
}

void load_block(const view *from, const block *b, const tile *to) { move_block(IN, from, b, to); }
void store_block(const tile *from, const block *b, const view *to)
{
    if (to->adds)
        move_block(ONTO, to, b, from);
    else
        move_block(OUT, to, b, from);
}

/* Up to this size, vector stores beat memset, and leave the zeros in the cache for the next write.
 */
#define CACHED_ZEROS ((size_t)128 << 10)

static void zero_bytes(char *to, size_t bytes)
{
    const size_t step = 4 * sizeof(vec);
    if (LANES == 1 || bytes < step || bytes > CACHED_ZEROS) {
        memset(to, 0, bytes);
        return;
    }
    const vec zero = in_register(splat(0)); /* or the compiler calls memset */
    store((real *)to, zero);
    for (size_t i = -(uintptr_t)to % sizeof(vec); i < bytes; i += step) {
        real *const start = (real *)(to + smaller(i, bytes - step));
#pragma GCC unroll 4
        for (size_t k = 0; k < 4; k++)
            store(start + k * LANES, zero);
    }
}

void zero_block(const view *to, const block *b)
{
    if (to->adds)
        return;
    const size_t size = loss_type_size(to->type);
    const bool by_class = b->classes == 1 || view_is_class_major(to);
    const ptrdiff_t step = by_class ? to->row_stride : to->class_stride;
    const ptrdiff_t line_stride = by_class ? to->class_stride : to->row_stride;
    size_t runs;
    for (row_run r = first_run(to, b->first_row, b->rows, b->first_class); r.rows > 0;
         skip_runs(to, b->rows, runs, &r)) {
        size_t lines = by_class ? b->classes : r.rows;
        size_t length = by_class ? r.rows : b->classes;
        if (line_stride == (ptrdiff_t)length * step) {
            length *= lines;
            lines = 1;
        }
        const bool adjoins = lines == 1 && to->outer_stride == (ptrdiff_t)length * step;
        runs = adjoins ? larger(whole_runs(to, b->rows, r), 1) : 1;
        length *= runs;
        const size_t run = step == (ptrdiff_t)size ? length : 1;
        for (ptrdiff_t i = 0; i < (ptrdiff_t)lines; i++)
            for (size_t j = 0; j < length; j += run)
                zero_bytes(r.data + i * line_stride + (ptrdiff_t)j * step, run * size);
    }
}

INLINE void move_picked_bytes(size_t size, direction way, const view *v, size_t first_row, size_t n,
                              const int32_t *classes, char *packed)
{
    const view own = *v; /* which no store can change */
    for (row_run r = first_run(&own, first_row, n, 0); r.rows > 0; skip_runs(&own, n, 1, &r))
#pragma GCC unroll 2
        for (size_t i = 0; i < r.rows; i++) {
            char *stored =
                r.data + ((ptrdiff_t)i * own.row_stride + classes[r.done + i] * own.class_stride);
            char *value = packed + (r.done + i) * size;
            memcpy(way == IN ? value : stored, way == IN ? stored : value, size);
        }
}

/* Takes whole groups of rows whose classes lie side by side, with one instruction for each load and
 * store. Returns the number of rows. */
INLINE size_t move_picked_groups(direction way, const view *v, size_t first_row, size_t n,
                                 const int32_t *classes, real *values)
{
    enum { GROUP_ROWS = 8 };
    if (v->class_stride != sizeof(real))
        return 0;
    const size_t rows = view_run(v, first_row, n) / GROUP_ROWS * GROUP_ROWS;
    const ptrdiff_t stride = v->row_stride;
    /* Picks from short rows need most lines, but in no pattern that the hardware would follow. */
    const ptrdiff_t ahead = stride_size(stride) <= 2 * CACHE_LINE ? 4 * GROUP_ROWS * stride : 0;
    char *first = view_at(v, first_row, 0);
    for (size_t i = 0; i < rows; i += GROUP_ROWS) {
#pragma GCC unroll 8
        for (size_t k = 0; k < GROUP_ROWS; k++) {
            char *stored =
                first + (ptrdiff_t)(i + k) * stride + classes[i + k] * (ptrdiff_t)sizeof(real);
            char *value = (char *)(values + i + k);
            if (way == IN)
                prefetch(stored, ahead);
            memcpy(way == IN ? value : stored, way == IN ? stored : value, sizeof(real));
        }
    }
    return rows;
}

INLINE void move_picked(direction way, const view *v, size_t first_row, size_t n,
                        const int32_t *classes, real *values)
{
    if (view_holds(v, REAL_TYPE)) {
        const size_t done = move_picked_groups(way, v, first_row, n, classes, values);
        move_picked_bytes(sizeof(real), way, v, first_row + done, n - done, classes + done,
                          (char *)(values + done));
        return;
    }
    ALIGNED char packed[TILE * sizeof(double)];
    const size_t size = loss_type_size(v->type);
    if (way == OUT)
        write_run(values, n, packed, v->type, (ptrdiff_t)size);
    WITH_ITEM_SIZE(size, move_picked_bytes, way, v, first_row, n, classes, packed);
    if (way == IN && v->shift)
        read_shifted(packed, v->type, (ptrdiff_t)size, n, v->shift, values);
    else if (way == IN)
        read_run(packed, v->type, (ptrdiff_t)size, n, values);
}

void load_picked(const view *from, size_t first_row, size_t n, const int32_t *classes, real *to)
{
    move_picked(IN, from, first_row, n, classes, to);
}

void store_picked(const real *from, size_t first_row, size_t n, const int32_t *classes,
                  const view *to)
{
    if (!to->adds)
        move_picked(OUT, to, first_row, n, classes, (real *)from);
    for (size_t i = 0; to->adds && i < n; i++)
        add_run(from + i, 1, view_at(to, first_row + i, (size_t)classes[i]), to->type, 0);
}
