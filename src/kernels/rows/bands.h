/* The passes that take most of the time apart from exponentials, without a strip's fixed costs.
 *
 * A band is GROUP strips that are walked side by side. Their chains of additions overlap, and rows
 * share the steps across the lanes. Past the sheet's last strip, a band repeats that. */
#ifndef LOSS_KERNELS_ROWS_BANDS_H
#define LOSS_KERNELS_ROWS_BANDS_H

#include "core/routes.h"
#include "kernels/rows/sheet.h"

#define FOR_BAND(k) _Pragma("GCC unroll 4") for (size_t k = 0; (k) < GROUP; (k)++)

/* The first row of the k-th strip of the band that starts with `at`. */
INLINE size_t row_in_band(strip at, size_t k)
{
    const size_t step = at.panel ? LANES : 1;
    return k == 0 ? at.row : smaller(at.row + k * step, (at.rows - 1) / step * step);
}

INLINE real *start_in_band(strip at, matrix m, size_t k)
{
    return m.data + (ptrdiff_t)row_in_band(at, k) * (at.panel ? 1 : m.pitch);
}

/* Whether a line's sum needs no compensation. */
INLINE bool has_short_lines(const sheet *s)
{
    return !s->segmented && s->part.classes <= SUM_BLOCK * (s->panel ? 1 : LANES);
}

INLINE bool takes_bands(const sheet *s)
{
    return has_short_lines(s) && takes_route(ROUTE_BANDS, true);
}

/* ---- From a matrix to one or two columns ---- */

typedef struct fold {
    double neutral;
    vec (*join)(vec a, vec b);
    vec (*second)(vec x); /* what the second column joins; NULL if there is none */
} fold;

INLINE vec plus(vec a, vec b) { return a + b; }

typedef struct band {
    vec first[GROUP], second[GROUP];
} band;

/* Folds each lane by itself. A row's last vector overlaps the one before it, and is taken first. */
INLINE band fold_band(strip at, matrix m, size_t classes, fold f)
{
    const size_t last = at.panel || classes < LANES ? 0 : classes - LANES;
    const size_t count = at.panel ? classes - 1 : (classes - 1) / LANES;
    const ptrdiff_t step = at.panel ? m.pitch : (ptrdiff_t)LANES;
    const mask spare = classes < LANES ? less_equal(splat((int)classes), lane_numbers())
                                       : first_lanes(count * LANES - last);
    const real *x[GROUP];
    band b;
    FOR_BAND(k)
    {
        x[k] = start_in_band(at, m, k);
        b.first[k] = at.panel ? load(x[k] + (ptrdiff_t)count * step)
                              : choose(spare, splat(f.neutral),
                                       load_some(x[k] + last, smaller(classes, LANES)));
        b.second[k] = f.second ? f.second(b.first[k]) : b.first[k];
    }
    for (ptrdiff_t j = 0; j != (ptrdiff_t)count * step; j += step)
        FOR_BAND(k)
        {
            const vec value = in_register(load(x[k] + j));
            b.first[k] = f.join(b.first[k], value);
            if (f.second)
                b.second[k] = f.join(b.second[k], f.second(value));
        }
    return b;
}

/* Leaves each of a band's rows a lane in every group. */
INLINE vec join_within_groups(vec x[GROUP], fold f)
{
    transpose_groups(x);
#pragma GCC unroll 2
    for (size_t width = GROUP / 2; width > 0; width /= 2)
#pragma GCC unroll 2
        for (size_t k = 0; k < width; k++)
            x[k] = f.join(x[k], x[k + width]);
    return x[0];
}

/* From LANES / GROUP such vectors to a lane for each row. */
INLINE vec join_groups(const real *bands, fold f)
{
    vec x = load_groups(bands, LANES);
#pragma GCC unroll 4
    for (size_t k = GROUP; k < LANES; k += GROUP)
        x = f.join(x, load_groups(bands + k, LANES));
    return x;
}

/* For a sheet that is not segmented. */
INLINE void fold_rows(const sheet *s, int which, fold f, real *first, real *second)
{
    const matrix m = s->matrix[which];
    const size_t classes = s->part.classes;
    for (strip at = first_strip(s, true); at.row < at.rows; at.row += GROUP * LANES) {
        const band b = fold_band(at, m, classes, f);
        FOR_BAND(k)
        {
            put_column(first, row_in_band(at, k), b.first[k]);
            if (f.second)
                put_column(second, row_in_band(at, k), b.second[k]);
        }
    }
    ALIGNED real firsts[LANES / GROUP * LANES], seconds[LANES / GROUP * LANES];
    for (strip at = first_strip(s, false); at.row < at.rows;) {
        const size_t row = at.row;
        vec joined[2] = {0};
        for (size_t k = 0; k < LANES / GROUP; k++, at.row += GROUP) {
            if (at.row < at.rows) {
                band b = fold_band(at, m, classes, f);
                joined[0] = join_within_groups(b.first, f);
                joined[1] = join_within_groups(b.second, f);
            }
            store(firsts + k * LANES, joined[0]);
            if (f.second)
                store(seconds + k * LANES, joined[1]);
        }
        put_column(first, row, join_groups(firsts, f));
        if (f.second)
            put_column(second, row, join_groups(seconds, f));
    }
}

/* ---- From a matrix to another, or to itself ---- */

/* A value's image, given two more that belong to its row. */
typedef struct mapping {
    vec (*image)(vec x, vec a, vec b);
    const real *a, *b; /* columns; a b of NULL stands for the constant */
    vec constant;
} mapping;

INLINE void map_panel(strip at, matrix from, mapping f, matrix to)
{
    for (; at.row < at.rows; at.row += GROUP * LANES) {
        size_t row[GROUP];
        vec a[GROUP], b[GROUP], y[GROUP];
        FOR_BAND(k)
        {
            row[k] = row_in_band(at, k);
            a[k] = load(f.a + row[k]);
            b[k] = f.b ? load(f.b + row[k]) : f.constant;
        }
        for (ptrdiff_t j = 0; j < (ptrdiff_t)at.whole; j++) {
            FOR_BAND(k)
            y[k] = f.image(load(from.data + j * from.pitch + row[k]), a[k], b[k]);
            FOR_BAND(k)
            store(to.data + j * to.pitch + row[k], y[k]);
        }
    }
}

/* A row's last vector overlaps the one before it, and is read first. */
INLINE void map_row(const real *x, size_t n, mapping f, size_t row, real *y)
{
    const vec a = splat(f.a[row]);
    const vec b = f.b ? splat(f.b[row]) : f.constant;
    if (n < LANES) {
        store_partial(y, f.image(load_partial(x, n), a, b), n);
        return;
    }
    const vec last = f.image(load(x + n - LANES), a, b);
    size_t j = 0;
    for (; j + 2 * LANES < n; j += 2 * LANES) {
        store(y + j, f.image(load(x + j), a, b));
        store(y + j + LANES, f.image(load(x + j + LANES), a, b));
    }
    if (j + LANES < n)
        store(y + j, f.image(load(x + j), a, b));
    store(y + n - LANES, last);
}

INLINE void map_rows(const sheet *s, int from, mapping f, int to)
{
    matrix x = s->matrix[from];
    matrix y = s->matrix[to];
    const block part = s->part;
    if (s->panel) {
        map_panel(first_strip(s, true), x, f, y);
        return;
    }
    for (size_t row = 0; row < part.rows; row++)
        map_row(x.data + (ptrdiff_t)row * x.pitch, part.classes, f, row,
                y.data + (ptrdiff_t)row * y.pitch);
}

#define report_matrix_sums VARIANT(report_matrix_sums)
void report_matrix_sums(sheet *s, int which, real *sums);

#endif
