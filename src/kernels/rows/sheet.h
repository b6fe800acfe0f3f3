/* How a program that couples a row's classes is written.
 *
 * A sheet is a group of rows. A program sweeps it with passes, each of which reads and writes
 * matrices (a value per element) and columns (a value per row), and between sweeps it works on the
 * columns, a row to a lane.
 *
 * A pass walks strips, and is written once for both forms of a sheet: rows, or a panel, which suits
 * few classes and class-major data.
 *
 * Rows too long for the room are swept in segments. Sums then merge across the segments, and the
 * passes whose matrices are kept are replayed on each segment as it is loaded again. */
#ifndef LOSS_KERNELS_ROWS_SHEET_H
#define LOSS_KERNELS_ROWS_SHEET_H

#include "core/kernels.h"
#include "kernels/io/row_inputs.h"
#include "kernels/io/strip.h"
#include "simd/math.h"

/* Matrices are numbered by role, and programs may ask for a few more. */
enum { SPARE_MATRIX = ROLES, MATRICES = SPARE_MATRIX + 5 };

/* Asked for beside them, by a program whose every pass has the only matrix that is still needed. */
#define ONE_ROOM ROLE_BIT(MATRICES)

/* A value for each row of a sheet. Programs declare their own. */
typedef lane column[ROWS] __attribute__((aligned(64)));

/* With few classes, a transpose costs less than reducing each row across the lanes. The programs
 * that make do with one room do that in bands, which is cheaper. */
#define FEW_FOR_STRIPS BY_TYPE(40, 24)
#define FEW_FOR_BANDS (LANES + 3)

INLINE bool takes_panels(const plan *p, unsigned matrices)
{
    const view *v = leading_view(p);
    const size_t few = matrices & ONE_ROOM ? FEW_FOR_BANDS : FEW_FOR_STRIPS;
    return LANES > 1 && p->batch.rows > 1 + LANES / 8 &&
           (p->batch.classes <= few ||
            (view_is_class_major(v) && view_run(v, 0, p->batch.rows) >= LANES));
}

typedef struct matrix {
    real *data;
    ptrdiff_t pitch; /* from row to row or, in a panel, from class to class */
} matrix;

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

/* In the form that the sheet does not have, a strip has no rows. */
INLINE strip first_strip(const sheet *s, bool panel)
{
    const size_t width = panel ? 1 : LANES;
    return (strip){.panel = panel,
                   .rows = panel == (LANES > 1 && s->panel) ? s->part.rows : 0,
                   .whole = s->part.classes / width,
                   .tail = s->part.classes % width};
}

/* The outer loop is unrolled, so that the form is a constant in the body. */
/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define FOR_STRIPS(at, s)                                                                    \
    _Pragma("GCC unroll 2") for (int form = 0; form < 2; form++)                             \
        for (strip at = first_strip(s, form); at.row < at.rows; at.row += at.panel ? LANES : 1)
/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

INLINE line line_of(const sheet *s, strip at, int which)
{
    const matrix *m = &s->matrix[which];
    if (at.panel)
        return (line){m->data ? m->data + at.row : NULL, m->pitch};
    return (line){m->data ? m->data + (ptrdiff_t)at.row * m->pitch : NULL, LANES};
}

INLINE vec class_weight_at(strip at, const real *weights, strip_vector j)
{
    return at.panel ? splat(weights[j.index]) : get(at, (line){(real *)weights, LANES}, j);
}

/* Counted from the segment's start, and so exact in a float. */
INLINE vec class_at(strip at, strip_vector j)
{
    return at.panel ? splat((int)j.index) : splat((int)(j.index * LANES)) + lane_numbers();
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
        values[at.row] = first_lane(x);
}

/* A segmented sheet uses half of each column, and the other half carries the compensation. */
INLINE void merge_sum(sheet *s, strip at, real *sums, vec sum)
{
    real *compensations = sums + ROWS / 2;
    accumulator a = {0};
    if (s->part.first_class)
        a = (accumulator){.sum = get_row(at, sums), .compensation = get_row(at, compensations)};
    add_block(&a, sum);
    put_row(at, sums, a.sum);
    put_row(at, compensations, a.compensation);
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
