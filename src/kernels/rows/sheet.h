/* How a program that couples a row's classes is written.
 *
 * A sheet is a group of rows. A program sweeps it with passes, each of which reads and writes
 * matrices (a value per element) and columns (a value per row), and between sweeps it works on the
 * columns, a row to a lane.
 *
 * A pass walks strips of vectors, and is written once for both forms of a sheet. In a panel, a
 * strip is LANES rows with a row to a lane, which suits few classes and class-major data.
 * Otherwise a strip is one row with its classes across the lanes.
 *
 * Rows too long for the room are swept in segments. Sums then merge across the segments, and the
 * passes whose matrices are kept are replayed on each segment as it is loaded again. */
#ifndef LOSS_KERNELS_ROWS_SHEET_H
#define LOSS_KERNELS_ROWS_SHEET_H

#include "core/kernels.h"
#include "kernels/io/row_inputs.h"
#include "simd/math.h"
#include "simd/sum.h"

/* Matrices are numbered by role, and programs may ask for a few more. */
enum { SPARE_MATRIX = ROLES, MATRICES = SPARE_MATRIX + 5 };

/* Asked for beside them, by a program whose every pass has the only matrix that is still needed. */
#define ONE_ROOM ROLE_BIT(MATRICES)

/* A value for each row of a sheet. Programs declare their own. */
typedef lane column[ROWS] __attribute__((aligned(64)));

/* With few classes, a transpose costs less than reducing each row across the lanes. The programs
 * that make do with one room do that in bands, which is cheaper. */
INLINE bool takes_panels(const plan *p, unsigned matrices)
{
    const view *v = leading_view(p);
    const size_t few = matrices & ONE_ROOM ? LANES + 3 : BY_TYPE(40, 24);
    return p->batch.rows > 1 + LANES / 8 &&
           (p->batch.classes <= few ||
            (view_is_class_major(v) && view_run(v, 0, p->batch.rows) >= LANES));
}

typedef struct matrix {
    real *data;
    ptrdiff_t pitch; /* from row to row or, in a panel, from class to class */
} matrix;

/* Memory that will soon be needed, and the bytes that answer to a matrix's run and to its vector.
 */
typedef struct upcoming {
    uintptr_t address, run, step;
} upcoming;

enum { UPCOMING = 3 };

typedef struct sheet sheet;
typedef void pass(sheet *s, void *columns);

struct sheet {
    column term;        /* a program's result: the row's weighted loss */
    column label_place; /* the label less the segment's first class */
    row_inputs in;
    const plan *plan;
    bool panel, segmented;
    block part; /* the rows, and the segment that is loaded */
    matrix matrix[MATRICES];
    const real *class_weight; /* the segment's; NULL if there are none, or only labels need them */
    upcoming upcoming[UPCOMING];
    int upcoming_count; /* 0, UPCOMING, or one fewer */

    /* The driver's own. */
    size_t segment;
    unsigned inputs, outputs, buffered;
    bool one_room;
    real *class_weight_room;
    struct kept_pass {
        pass *run;
        void *columns;
    } kept[6];
    size_t kept_count, replayed;
    bool replaying;
};

/* Takes a chunk through a program, a sheet at a time. `matrices` are those that the program needs
 * whether or not the job has them. */
#define run_sheets VARIANT(run_sheets)
outcome run_sheets(const plan *p, const chunk *c, void (*program)(sheet *s), unsigned matrices);

typedef enum sweep_kind {
    SCAN, /* the pass only makes columns */
    KEEP, /* later passes read the matrices that it writes */
    EMIT  /* the outputs are complete after it */
} sweep_kind;

#define sweep VARIANT(sweep)
void sweep(sheet *s, pass *run, void *columns, sweep_kind kind);

/* Loads the inputs of a sheet that is not segmented again, after a pass has written over them. */
#define reload VARIANT(reload)
void reload(sheet *s);

/* Runs a pass for its matrices alone, when the next sweep comes. */
INLINE void defer(sheet *s, pass *run, void *columns)
{
    s->kept[s->kept_count++] = (struct kept_pass){run, columns};
}

/* ---- Inside a pass ----
 *
 * Any store might change the sheet, for all that a compiler knows, unless the pass takes it as
 * `restrict`. */

typedef struct strip {
    bool panel;
    size_t row, rows;
    size_t whole, tail; /* its whole vectors, and the classes that are left for one more */
    int at_tail;        /* whether FOR_VECTORS has come to that one */
} strip;

/* In the form that the sheet does not have, a strip has no rows. */
INLINE strip first_strip(const sheet *s, bool panel)
{
    const size_t width = panel ? 1 : LANES;
    return (strip){.panel = panel,
                   .rows = panel == s->panel ? s->part.rows : 0,
                   .whole = s->part.classes / width,
                   .tail = s->part.classes % width};
}

INLINE bool has_vector(strip at, size_t j)
{
    return at.at_tail ? at.tail > 0 && j == at.whole : j < at.whole;
}

/* Each outer loop is unrolled, so that the form and the tail are constants in the body. */
/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define FOR_STRIPS(at, s)                                                                    \
    _Pragma("GCC unroll 2") for (int form = 0; form < 2; form++)                             \
        for (strip at = first_strip(s, form); at.row < at.rows; at.row += at.panel ? LANES : 1)
#define FOR_VECTORS(j, at)                                                                   \
    _Pragma("GCC unroll 2") for (size_t j = at.at_tail = 0; at.at_tail < 2; at.at_tail++)    \
        for (; has_vector(at, j); j++)
/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

/* A strip's part of a matrix. */
typedef struct line {
    real *data;
    ptrdiff_t step;
} line;

INLINE line line_of(const sheet *s, strip at, int which)
{
    const matrix *m = &s->matrix[which];
    if (at.panel)
        return (line){m->data ? m->data + at.row : NULL, m->pitch};
    return (line){m->data ? m->data + (ptrdiff_t)at.row * m->pitch : NULL, LANES};
}

/* Takes a line's first four vectors if it has them, which are then no part of `x` and `at`.
 * Reducing them as a tree shortens the chain of dependent instructions. */
INLINE bool take_four(strip *at, line *x, vec four[4])
{
    if (at->whole < 4)
        return false;
#pragma GCC unroll 4
    for (int k = 0; k < 4; k++)
        four[k] = load(x->data + k * x->step);
    at->whole -= 4;
    x->data += 4 * x->step;
    return true;
}

/* Past the last class, lanes hold 0. */
INLINE vec get(strip at, line x, size_t j)
{
    const real *from = x.data + (ptrdiff_t)j * x.step;
    return at.at_tail ? load_partial(from, at.tail) : load(from);
}

INLINE vec or_past_the_end(strip at, vec x, double filler)
{
    return at.at_tail ? choose(first_lanes(at.tail), x, splat(filler)) : x;
}

/* Past the last class, lanes are masked classes. */
INLINE vec get_logit(strip at, line x, size_t j)
{
    return or_past_the_end(at, get(at, x, j), -INFINITY);
}
INLINE mask is_unmasked(vec logit) { return not_equal(logit, splat(-INFINITY)); }

INLINE void put(strip at, line x, size_t j, vec value)
{
    real *to = x.data + (ptrdiff_t)j * x.step;
    if (at.at_tail)
        store_partial(to, value, at.tail);
    else
        store(to, value);
}

/* A whole vector is quicker to store. It may run on into the next row of a spare matrix, which the
 * pass must therefore not read. */
INLINE void put_padded(strip at, line x, size_t j, vec value, bool padded)
{
    at.at_tail &= !padded;
    put(at, x, j, value);
}

INLINE vec class_weight_at(strip at, const real *weights, size_t j)
{
    return at.panel ? splat(weights[j]) : get(at, (line){(real *)weights, LANES}, j);
}

/* Counted from the segment's start, and so exact in a float. */
INLINE vec class_at(strip at, size_t j)
{
    return at.panel ? splat((int)j) : splat((int)(j * LANES)) + lane_numbers();
}

INLINE vec get_row(strip at, const real *values)
{
    return at.panel ? load(values + at.row) : splat(values[at.row]);
}

INLINE void put_row(strip at, real *values, vec x)
{
    if (at.panel)
        store(values + at.row, x);
    else
        memcpy(values + at.row, &x, sizeof(real));
}

INLINE vec row_sum(strip at, vec x) { return at.panel ? x : splat(reduce_sum(x)); }
INLINE vec row_max(strip at, vec x) { return at.panel ? x : splat(reduce_max(x)); }

INLINE vec unless_one(vec x) { return only(not_equal(x, splat(1)), x); }
INLINE vec summand(vec x, bool without_ones) { return without_ones ? unless_one(x) : x; }

INLINE vec sum_line(strip at, line values, bool without_ones)
{
    accumulator sum = {0};
    vec x[4];
    for (size_t n = 0; take_four(&at, &values, x); n++)
        add(&sum,
            (summand(x[0], without_ones) + summand(x[1], without_ones)) +
                (summand(x[2], without_ones) + summand(x[3], without_ones)),
            n);
    FOR_VECTORS (j, at)
        sum.recent += summand(get(at, values, j), without_ones);
    return row_sum(at, lane_totals(&sum));
}

/* A segmented sheet uses half of each column, and the other half carries the compensation. */
INLINE void merge_sum(sheet *s, strip at, real *sums, vec sum)
{
    real *excesses = sums + ROWS / 2;
    accumulator a = {0};
    if (s->part.first_class)
        a = (accumulator){.sum = get_row(at, sums), .excess = get_row(at, excesses)};
    add_block(&a, sum);
    put_row(at, sums, a.sum);
    put_row(at, excesses, a.excess);
}

/* Gives a column this segment's share of each row's sum. */
INLINE void report_row_sum(sheet *s, strip at, real *sums, vec sum)
{
    if (s->replaying)
        return;
    if (s->segmented)
        merge_sum(s, at, sums, sum);
    else
        put_row(at, sums, sum);
}

INLINE void report_sum(sheet *s, strip at, real *sums, const accumulator *sum)
{
    report_row_sum(s, at, sums, row_sum(at, lane_totals(sum)));
}

INLINE void report_max(sheet *s, strip at, real *maxima, vec x)
{
    x = row_max(at, x);
    put_row(at, maxima, s->part.first_class ? max(x, get_row(at, maxima)) : x);
}

/* A matrix as it lies in memory, for passes that take no notice of rows. */
typedef struct runs {
    real *data;
    ptrdiff_t pitch;
    size_t count, length;
} runs;

INLINE runs runs_of(const sheet *s, int which)
{
    const matrix *m = &s->matrix[which];
    return s->panel ? (runs){m->data, m->pitch, s->part.classes, whole_vectors(s->part.rows)}
                    : (runs){m->data, m->pitch, s->part.rows, s->part.classes};
}

/* ---- Between sweeps ---- */

#define FOR_ROWS(i, s) for (size_t i = 0; (i) < (s)->part.rows; (i) += LANES)

INLINE vec get_column(const sheet *s, const real *values, size_t i)
{
    return load_some(values + i, smaller(LANES, s->part.rows - i));
}

INLINE void put_column(real *values, size_t i, vec x) { store(values + i, x); }

/* To an output with a value per row, if the plan has it. */
INLINE void store_column(const sheet *s, const real *values, role r)
{
    if (plan_has(s->plan, r))
        store_run(values, &(block){s->part.first_row, s->part.rows, 0, 1},
                  &s->plan->batch.array[r]);
}

/* Of those per element. If the plan has none, it does not have this one either. */
INLINE role first_output(const plan *p)
{
    return plan_has(p, GRADIENT) ? GRADIENT : plan_has(p, HESSIAN) ? HESSIAN : ACTIVATION;
}

INLINE bool wants_terms(const plan *p) { return p->reduction.wants_sum || plan_has(p, TERMS); }

/* What multiplies all derivatives, and those of LANES rows. */
INLINE vec derivative_factor(const plan *p)
{
    return splat(plan_reciprocal(p) * p->parameters.gradient_scale);
}

INLINE vec derivative_scale(const sheet *s, size_t i)
{
    return times(load(s->in.weight + i), derivative_factor(s->plan));
}

#endif
