#include "kernels/overlap/panel.h"

#include "kernels/io/row_inputs.h"

/* The values in a matrix: near the L1 cache if its lines can then be long enough for memory to
 * deliver them well, and otherwise within the L2 cache. */
#define SMALL_MATRIX (24576 / sizeof(real))
#define LARGE_MATRIX (262144 / sizeof(real))
#define LONG_LINE (512 / sizeof(real))

static size_t rows_per_panel(const plan *p)
{
    const size_t classes = p->batch.classes;
    const size_t cached =
        smaller(larger(SMALL_MATRIX / classes, LONG_LINE), LARGE_MATRIX / classes);
    const size_t rows = smaller(cached, most_rows_held(p));
    const size_t most = smaller(PANEL_ROWS, whole_vectors(state_of(p)->group_rows));
    size_t fitting = LANES;
    while (2 * fitting <= rows)
        fitting *= 2;
    return smaller(fitting, most);
}

/* An odd number of vectors, so that the lines spread over the cache's sets. */
INLINE size_t pitch_for(size_t rows) { return rows | LANES; }

size_t panel_bytes(const plan *p)
{
    const size_t matrices = has_dense_targets(p) ? 3 : 2;
    return p->batch.classes * (matrices * pitch_for(rows_per_panel(p)) * sizeof(real) +
                               CELL_SUMS * sizeof(double)) +
           sizeof(double);
}

void start_panels(panel *s, const plan *p, const chunk *c, bool scans)
{
    s->plan = p;
    s->part = (block){state_of(p)->first_row + c->part.first_row, 0, 0, p->batch.classes};
    s->end_row = s->part.first_row + c->part.rows;
    s->most_rows = rows_per_panel(p);
    s->ignored = plan_has(p, TARGET) ? ignored_target(p) : NAN;
    s->group_end = s->part.first_row;
    s->marked_rows = 0;
    s->needs_targets = scans || !keeps_signed_slopes(p);
    s->bad_data = false;

    const size_t pitch = pitch_for(s->most_rows);
    const size_t size = pitch * p->batch.classes;
    real *room = c->scratch;
    const bool shares = !scans && job_of(p)->activation == LOSS_SOFTMAX;
    s->z_room = room;
    s->z = (tile){room, (ptrdiff_t)pitch, true};
    s->gradient = s->e = (tile){shares ? room : room + size, (ptrdiff_t)pitch, true};
    s->t_room = room + 2 * size;
    s->t = (tile){s->t_room, (ptrdiff_t)pitch, true};
    s->spare = room + round_up((has_dense_targets(p) ? 3 : 2) * size, 2);
}

/* Points a tile at an array's part, if that is whole vectors of lines; otherwise at `room`, and
 * then returns false. */
static bool place_panel(const panel *s, role r, real *room, tile *t)
{
    const view *v = &s->plan->batch.array[r];
    const size_t rows = s->part.rows;
    const bool fits = plan_has(s->plan, r) && view_holds(v, REAL_TYPE) &&
                      v->row_stride == sizeof(real) && rows == s->width &&
                      view_run(v, s->part.first_row, rows) == rows;
    t->data = fits ? (real *)view_at(v, s->part.first_row, 0) : room;
    t->pitch = fits ? v->class_stride / (ptrdiff_t)sizeof(real) : s->e.pitch;
    return fits;
}

static void load_labels(panel *s)
{
    for (size_t done = 0; done < s->part.rows; done += ROWS) {
        row_inputs in;
        const size_t rows = smaller(ROWS, s->part.rows - done);
        s->bad_data |= !load_row_inputs(s->plan, s->part.first_row + done, rows, &in);
        real *restrict to = s->label + done;
        for (size_t i = 0, n = whole_vectors(rows); i < n; i++)
            to[i] = (lane)in.label[i] + (in.weight[i] - 1);
    }
    for (size_t k = 0; has_dense_targets(s->plan) && k < s->part.classes; k++)
        for (size_t i = 0; i < s->width; i += LANES)
            store(row_of(s->t, k) + i, only(equal(load(s->label + i), splat((int)k)), splat(1)));
}

static void load_targets(panel *s, bool ignores_rows)
{
    if (!place_panel(s, TARGET, s->t_room, &s->t))
        load_block(&s->plan->batch.array[TARGET], &s->part, &s->t);
    if (s->marked_rows == s->part.rows && !ignores_rows)
        return;
    s->marked_rows = s->part.rows;
    const size_t last = s->width - LANES;
    fill(s->label, last, splat(0));
    store(s->label + last, choose(first_lanes(s->part.rows - last), splat(0), splat(-1)));
    for (size_t k = 0; ignores_rows && k < s->part.classes; k++)
        for (size_t i = 0; i < s->width; i += LANES) {
            const mask ignored = equal(load(row_of(s->t, k) + i), splat(s->ignored));
            store(s->label + i, choose(ignored, splat(-1), load(s->label + i)));
        }
}

INLINE void find_upcoming(const panel *s, role r, upcoming *next)
{
    const view *v = &s->plan->batch.array[plan_has(s->plan, r) ? r : PREDICTION];
    const size_t rows = s->part.rows, size = loss_type_size(v->type);
    next->address = (uintptr_t)view_at(v, s->part.first_row, 0) + rows * (uintptr_t)v->row_stride;
    next->run = view_is_class_major(v) ? (uintptr_t)v->class_stride : rows * size;
    next->step = LANES * size;
}

bool next_panel(panel *s)
{
    const plan *p = s->plan;
    const size_t row = s->part.first_row += s->part.rows;
    if (row == s->end_row)
        return false;
    const size_t group_rows = state_of(p)->group_rows;
    s->starts_group = row == s->group_end;
    if (s->starts_group)
        s->group_end = round_up(row + 1, group_rows);
    s->part.rows = smaller(s->most_rows, smaller(s->end_row, s->group_end) - row);
    s->width = whole_vectors(s->part.rows);
    place_panel(s, GRADIENT, s->e.data, &s->gradient);
    find_upcoming(s, PREDICTION, &s->next[NEXT_PREDICTION]);
    find_upcoming(s, GRADIENT, &s->next[NEXT_GRADIENT]);
    find_upcoming(s, TARGET, &s->next[NEXT_TARGET]);
    if (plan_has(p, LABEL))
        load_labels(s);
    else if (s->needs_targets)
        load_targets(s, job_of(p)->activation == LOSS_SOFTMAX && p->reduction.ignores);
    return true;
}

/* It also copies the lines to the panel's room, since an image's planes often share cache sets. */
static void find_peaks(panel *s)
{
    const tile from = s->z;
    const tile to = s->z = (tile){s->z_room, s->e.pitch, true};
    for (size_t i = 0, width = s->width; i < width; i += LANES)
        store(s->peak + i, splat(-INFINITY));
    for (size_t k = 0; k < s->part.classes; k++)
        for (size_t i = 0, width = s->width; i < width; i += LANES) {
            const vec z = in_register(load(row_of(from, k) + i));
            store(row_of(to, k) + i, z);
            store(s->peak + i, max(load(s->peak + i), z));
        }
}

void load_prediction(panel *s)
{
    if (!place_panel(s, PREDICTION, s->z_room, &s->z))
        load_block(&s->plan->batch.array[PREDICTION], &s->part, &s->z);
    if (job_of(s->plan)->activation == LOSS_SOFTMAX)
        find_peaks(s);
}

/* The one slow loop, so it also hides the wait for the next panel's data. `peak` is NULL under
 * sigmoid. */
INLINE void exponentiate(const panel *s, size_t k, const real *peak, real *copy)
{
    const real *z = row_of(s->z, k);
    real *e = row_of(s->e, k);
    const uintptr_t input = next_line(s, NEXT_PREDICTION, k),
                    output = next_line(s, NEXT_GRADIENT, k);
    const uintptr_t targets = next_line(s, NEXT_TARGET, k), step = s->next[NEXT_TARGET].step;
    for (size_t i = 0, n = s->width; i < n; i += LANES) {
        prefetch_address(input + i * sizeof(real));
        prefetch_address(output + i * sizeof(real));
        if (!peak)
            prefetch_address(targets + i / LANES * step);
        const vec x = peak ? vexp2(exponent_of(load(z + i), load(peak + i), splat(LOG2_E)))
                           : vexp(-magnitude(load(z + i)));
        store(e + i, x);
        if (peak)
            store(copy + i, x);
    }
}

void exponentiate_line(const panel *s, size_t k, bool keeps)
{
    if (job_of(s->plan)->activation == LOSS_SOFTMAX)
        exponentiate(s, k, s->peak, row_of(keeps ? s->gradient : s->e, k));
    else
        exponentiate(s, k, NULL, NULL);
}
