/* The driver for row programs: it cuts a block into sheets, and loads and stores their matrices. */
#include "kernels/rows/sheet.h"

#include "core/system.h"

/* In values. Matrices share the room on the stack, or else at most HEAP_ROOM. */
#define STACK_ROOM (32768 / sizeof(real))
#define HEAP_ROOM (4194304 / sizeof(real))
#define MOST_IN_SEGMENT ((size_t)1 << 22) /* so that a float counts its classes exactly */
#define PACKED_ROW (32 * LANES)           /* beside a longer one, padding wastes little */

/* The values in each of up to four matrices: near the L1 cache, or for class-major data, the L2
 * cache. */
#define PANEL_VALUES (8192 / sizeof(real))
#define ROW_MAJOR_VALUES (16384 / sizeof(real))
#define CLASS_MAJOR_VALUES (262144 / sizeof(real))

/* Whether the batch is one sheet, and has nothing worth fetching ahead. */
INLINE bool is_small(const plan *p)
{
    return p->batch.rows <= ROWS && p->batch.rows * p->batch.classes <= PANEL_VALUES / 2;
}

static size_t rows_per_sheet(const sheet *s)
{
    const plan *p = s->plan;
    if (is_small(p))
        return ROWS;
    const size_t crowding = __builtin_popcount(s->inputs | s->outputs | s->buffered) > 4 ? 2 : 1;
    if (!s->panel) {
        const view *v = leading_view(p);
        const size_t rows = within(ROW_MAJOR_VALUES / crowding / p->batch.classes, 1, ROWS);
        /* Rows that are interleaved are read together. */
        const size_t together = view_is_class_major(v)
                                    ? view_run(v, 0, smaller(p->batch.rows, ROWS))
                                : rows >= LANES ? LANES
                                                : 1;
        return larger(rows / together, 1) * together;
    }
    const size_t share = s->one_room ? 2 : 1;
    /* Class-major data is read in runs of many cache lines, which memory delivers best. */
    if (view_is_class_major(leading_view(p)) && p->batch.classes * ROWS > PANEL_VALUES)
        return within(share * CLASS_MAJOR_VALUES / p->batch.classes / LANES * LANES, ROWS / 8,
                      ROWS / 2);
    return within(share * PANEL_VALUES / crowding / p->batch.classes / LANES * LANES, 2 * LANES,
                  ROWS);
}

/* Decides which matrices come from the job, and which of them cannot be used where they lie. */
static void choose_matrices(sheet *s, unsigned asked)
{
    const plan *p = s->plan;
    const unsigned weights = plan_weighs_elements(p) ? ROLE_BIT(SAMPLE_WEIGHT) : 0;
    const unsigned terms = has_row_terms(p) ? 0 : ROLE_BIT(TERMS);
    s->inputs = p->batch.roles & (ELEMENT_INPUTS | weights);
    s->outputs = p->batch.roles & (ELEMENT_OUTPUTS | terms);
    s->one_room = asked & ONE_ROOM;
    s->buffered = asked & ~(s->inputs | s->outputs | ONE_ROOM);
    for (unsigned roles = s->inputs | s->outputs; roles;) {
        const role r = take_role(&roles);
        const view *v = &p->batch.array[r];
        if (s->panel || !view_holds(v, REAL_TYPE) || v->class_stride != sizeof(real) ||
            p->batch.in_place & ROLE_BIT(r))
            s->buffered |= ROLE_BIT(r);
    }
}

/* A panel's pitch is an odd number of vectors, so that its lines spread over the cache's sets.
 * Short rows are packed, so that a pass that takes no notice of rows wastes no lanes. */
INLINE size_t pitch_of(const sheet *s, size_t rows)
{
    return s->panel                  ? whole_vectors(rows) | LANES
           : s->segment < PACKED_ROW ? s->segment
                                     : whole_vectors(s->segment);
}

INLINE size_t matrix_size(const sheet *s, size_t rows)
{
    return whole_vectors(pitch_of(s, rows) * (s->panel ? s->segment : rows)) + LANES;
}

INLINE size_t room_needed(const sheet *s, size_t rows, bool class_weights)
{
    const size_t matrices = (size_t)__builtin_popcount(s->buffered);
    return (s->one_room ? smaller(matrices, 1) : matrices) * matrix_size(s, rows) +
           (class_weights ? s->segment : 0);
}

/* Shortens the segment until the matrices fit, and returns the rows that a sheet then has. */
static size_t fit(sheet *s, size_t rows, bool class_weights, size_t room)
{
    while (s->segment > MOST_IN_SEGMENT || room_needed(s, rows, class_weights) > room) {
        const size_t shorter = whole_vectors(s->segment / 2);
        if (shorter == 0 || shorter >= s->segment)
            rows = (rows + 1) / 2;
        else
            s->segment = shorter;
        rows = smaller(rows, ROWS / 2); /* merge_sum uses the rest of each column */
    }
    return rows;
}

static void share_room(sheet *s, size_t rows, bool class_weights, real *room)
{
    const ptrdiff_t pitch = (ptrdiff_t)pitch_of(s, rows);
    for (int m = 0; m < MATRICES; m++)
        s->matrix[m].data = NULL;
    for (unsigned left = s->buffered; left;) {
        const role r = take_role(&left);
        /* Packed rows are converted from and to the caller's in one run. */
        const bool packed =
            !s->panel && (s->inputs | s->outputs) & (s->one_room ? s->buffered : ROLE_BIT(r));
        s->matrix[r] = (matrix){room, packed ? (ptrdiff_t)s->segment : pitch};
        if (s->one_room && left)
            continue;
        room += matrix_size(s, rows);
        /* A partial vector that reaches into a page not yet touched takes a hundred times longer.
         */
        store(room - LANES, splat(0));
    }
    s->class_weight_room = class_weights ? room : NULL;
    s->class_weight = NULL;
}

/* A softmax fetches the next sheet during its exponentials. On the widest vectors, those are over
 * before memory has delivered three arrays. */
INLINE bool transposes_fetch(const plan *p)
{
    return p->batch.streams &&
           (p->loss->activation < LOSS_SOFTMAX ||
            (sizeof(vec) == 64 && (plan_has(p, TARGET) || plan_has(p, UPSTREAM))));
}

INLINE tile tile_of(const sheet *s, role r)
{
    return (tile){s->matrix[r].data, s->matrix[r].pitch, s->panel, transposes_fetch(s->plan)};
}

/* The next sheet's part of an array, or this one's. */
INLINE upcoming upcoming_in(const sheet *s, role r, bool next)
{
    const view *v = &s->plan->batch.array[r];
    const size_t size = loss_type_size(v->type);
    const ptrdiff_t stride = s->panel ? v->class_stride : v->row_stride;
    const size_t after = s->part.first_row + s->part.rows;
    const size_t row = next && after < s->plan->batch.rows ? after : s->part.first_row;
    const bool is_compact = !view_is_class_major(v) || v->even_rows < s->part.rows;
    return (upcoming){(uintptr_t)view_at(v, row, s->part.first_class),
                      s->panel && is_compact ? s->part.rows * size : (uintptr_t)stride,
                      LANES * size};
}

static void look_ahead(sheet *s)
{
    const plan *p = s->plan;
    const role input = plan_has(p, TARGET) ? TARGET : plan_has(p, UPSTREAM) ? UPSTREAM : DIRECTION;
    const role output = first_output(p);
    s->upcoming[0] = s->upcoming[1] = upcoming_in(s, p->batch.leader, true);
    if (plan_has(p, output))
        s->upcoming[1] = upcoming_in(s, output, !(s->buffered & ROLE_BIT(output)));
    if (plan_has(p, input))
        s->upcoming[2] = upcoming_in(s, input, s->buffered & ROLE_BIT(input));
    s->upcoming_count = plan_has(p, input) ? UPCOMING : UPCOMING - 1;
}

static void load_segment(sheet *s, size_t first_class)
{
    const plan *p = s->plan;
    s->part.first_class = first_class;
    s->part.classes = smaller(s->segment, p->batch.classes - first_class);
    s->replayed = 0;
    for (unsigned roles = s->inputs | s->outputs; roles;) {
        const role r = take_role(&roles);
        const view *v = &p->batch.array[r];
        if (!(s->buffered & ROLE_BIT(r))) {
            s->matrix[r] = (matrix){(real *)view_at(v, s->part.first_row, first_class),
                                    v->row_stride / (ptrdiff_t)sizeof(real)};
        } else if (s->inputs & ROLE_BIT(r)) {
            const tile to = tile_of(s, r);
            for (size_t k = 0; s->panel && s->part.rows % LANES && k < s->part.classes; k++)
                store(to.data + (ptrdiff_t)k * to.pitch + s->part.rows / LANES * LANES, splat(0));
            load_block(v, &s->part, &to);
        }
    }

    const size_t start = p->batch.first_class + first_class;
    if (s->class_weight_room && (!s->class_weight || s->segmented))
        s->class_weight = load_run(&p->batch.array[CLASS_WEIGHT],
                                   &(block){0, 1, start, s->part.classes}, s->class_weight_room);
    if (plan_has(p, LABEL))
        for (size_t i = 0, n = whole_vectors(s->part.rows); i < n; i++)
            s->label_place[i] = (lane)(s->in.label[i] - (int32_t)start);

    s->upcoming_count = 0;
    if (!is_small(p))
        look_ahead(s);
}

void reload(sheet *s) { load_segment(s, 0); }

void sweep(sheet *s, pass *run, void *columns, sweep_kind kind)
{
    for (size_t first = 0; first < s->plan->batch.classes; first += s->segment) {
        if (s->segmented)
            load_segment(s, first);
        for (s->replaying = true; s->replayed < s->kept_count; s->replayed++)
            s->kept[s->replayed].run(s, s->kept[s->replayed].columns);
        s->replaying = false;
        run(s, columns);
        for (unsigned roles = kind == EMIT ? s->outputs & s->buffered : 0; roles;) {
            const role r = take_role(&roles);
            const tile from = tile_of(s, r);
            store_block(&from, &s->part, &s->plan->batch.array[r]);
        }
    }
    if (kind == KEEP) {
        defer(s, run, columns);
        s->replayed++;
    }
}

outcome run_sheets(const plan *p, const chunk *c, void (*program)(sheet *s), unsigned matrices)
{
    const block b = c->part;
    sheet s;
    s.plan = p;
    s.replaying = false;
    s.panel = takes_panels(p, matrices);
    s.segment = p->batch.classes;
    choose_matrices(&s, matrices);

    const bool class_weights =
        plan_has(p, CLASS_WEIGHT) &&
        !(plan_has(p, LABEL) && has_row_terms(p) && p->parameters.label_smoothing == 0);
    size_t rows = fit(&s, smaller(rows_per_sheet(&s), b.rows), class_weights, HEAP_ROOM);
    ALIGNED real stack_room[STACK_ROOM];
    real *heap_room = NULL;
    const size_t needed = room_needed(&s, rows, class_weights);
    if (needed > STACK_ROOM) {
        heap_room = loss_allocate(needed * sizeof(real));
        if (!heap_room) /* shorter segments are only slower */
            rows = fit(&s, rows, class_weights, STACK_ROOM);
    }
    s.segmented = s.segment < p->batch.classes;
    share_room(&s, rows, class_weights, heap_room ? heap_room : stack_room);

    term_sum total = {0};
    bool bad_data = false;
    for (size_t row = b.first_row; row < b.first_row + b.rows; row += s.part.rows) {
        s.part.first_row = row;
        s.part.rows = smaller(rows, b.first_row + b.rows - row);
        for (unsigned direct = (s.inputs | s.outputs) & ~s.buffered; direct;)
            s.part.rows = view_run(&p->batch.array[take_role(&direct)], row, s.part.rows);
        bad_data |= !load_row_inputs(p, row, s.part.rows, &s.in);
        s.kept_count = 0;
        if (!s.segmented)
            load_segment(&s, 0);
        program(&s);
        if (p->reduction.wants_sum && !isnan(total.overflow))
            add_terms(&total, s.term, s.part.rows);
        if (has_row_terms(p))
            store_column(&s, s.term, TERMS);
    }
    loss_release(heap_room);
    return (outcome){term_total(&total), bad_data};
}
