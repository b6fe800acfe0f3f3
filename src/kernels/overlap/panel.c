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
    const size_t rows = smaller(larger(SMALL_MATRIX / classes, LONG_LINE), LARGE_MATRIX / classes);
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
    const size_t matrices = plan_has(p, TARGET) ? 3 : 2;
    return p->batch.classes * (matrices * pitch_for(rows_per_panel(p)) * sizeof(real) +
                               CLASS_SUMS * sizeof(double)) +
           sizeof(double);
}

void start_panels(panel *s, const plan *p, const chunk *c, bool keeps_logits)
{
    s->plan = p;
    s->part = (block){state_of(p)->first_row + c->part.first_row, 0, 0, p->batch.classes};
    s->end_row = s->part.first_row + c->part.rows;
    s->most_rows = rows_per_panel(p);
    s->ignored = p->reduction.ignores ? (lane)p->reduction.ignore_label : NAN;
    s->bad_data = false;

    const size_t pitch = pitch_for(s->most_rows);
    const size_t size = pitch * p->batch.classes;
    real *room = c->scratch;
    s->z = (tile){room, (ptrdiff_t)pitch, true};
    s->e = (tile){keeps_logits ? room + size : room, (ptrdiff_t)pitch, true};
    s->t = (tile){room + 2 * size, (ptrdiff_t)pitch, true};
    s->spare = room + round_up((plan_has(p, TARGET) ? 3 : 2) * size, 2);
}

static void load_labels(panel *s)
{
    for (size_t done = 0; done < s->part.rows; done += ROWS) {
        row_inputs in;
        const size_t rows = smaller(ROWS, s->part.rows - done);
        s->bad_data |= !load_row_inputs(s->plan, s->part.first_row + done, rows, &in);
        for (size_t i = 0; i < whole_vectors(rows); i++)
            s->label[done + i] = (lane)in.label[i] + (in.weight[i] - 1);
    }
}

static void load_targets(panel *s, bool ignores_rows)
{
    load_block(&s->plan->batch.array[TARGET], &s->part, &s->t);
    for (size_t i = 0; i < s->width; i += LANES) {
        mask idle = less_equal(splat((int)(s->part.rows - i)), lane_numbers());
        for (size_t k = 0; ignores_rows && k < s->part.classes; k++)
            idle |= equal(load(row_of(s->t, k) + i), splat(s->ignored));
        store(s->label + i, only(idle, splat(-1)));
    }
}

static void find_peaks(panel *s)
{
    const tile z = s->z;
    const size_t classes = s->part.classes;
    for (size_t i = 0; i < s->width; i += LANES) {
        vec even = load(row_of(z, classes - 1) + i);
        vec odd = even;
        for (size_t k = 0; k + 1 < classes; k += 2) {
            even = max(even, load(row_of(z, k) + i));
            odd = max(odd, load(row_of(z, k + 1) + i));
        }
        store(s->peak + i, max(even, odd));
    }
}

bool next_panel(panel *s)
{
    const plan *p = s->plan;
    const size_t row = s->part.first_row += s->part.rows;
    if (row == s->end_row)
        return false;
    const size_t group_rows = state_of(p)->group_rows;
    s->part.rows = smaller(smaller(s->most_rows, s->end_row - row), group_rows - row % group_rows);
    s->width = whole_vectors(s->part.rows);

    const bool softmax = state_of(p)->job->activation == LOSS_SOFTMAX;
    load_block(&p->batch.array[PREDICTION], &s->part, &s->z);
    if (plan_has(p, LABEL))
        load_labels(s);
    else
        load_targets(s, softmax && p->reduction.ignores);
    if (softmax)
        find_peaks(s);
    return true;
}

/* Memory that will soon be needed, and the bytes that answer to a vector. */
typedef struct upcoming {
    uintptr_t address, step;
} upcoming;

/* Line k's share of an array's part of this panel, or of the next. */
INLINE upcoming upcoming_in(const panel *s, role r, size_t k, bool next)
{
    const view *v = &s->plan->batch.array[r];
    const size_t size = loss_type_size(v->type);
    const uintptr_t line =
        view_is_class_major(v) ? (uintptr_t)v->class_stride : s->part.rows * size;
    return (upcoming){(uintptr_t)view_at(v, s->part.first_row, 0) + k * line +
                          (next ? s->part.rows * (uintptr_t)v->row_stride : 0),
                      LANES * size};
}

/* The one slow loop, so it also hides the wait for memory. */
void exponentiate_line(const panel *s, size_t k, bool emits)
{
    const plan *p = s->plan;
    upcoming input = upcoming_in(s, PREDICTION, k, true);
    upcoming targets = plan_has(p, TARGET) ? upcoming_in(s, TARGET, k, true) : input;
    upcoming output = emits ? upcoming_in(s, GRADIENT, k, false) : input;
    const bool softmax = state_of(p)->job->activation == LOSS_SOFTMAX;
    const real *z = row_of(s->z, k);
    real *e = row_of(s->e, k);
    for (size_t i = 0; i < s->width; i += LANES) {
        prefetch_address(input.address);
        prefetch_address(targets.address);
        prefetch_address(output.address);
        input.address += input.step;
        targets.address += targets.step;
        output.address += output.step;
        store(e + i, softmax ? vexp2(from_peak(load(z + i), load(s->peak + i)) * splat(LOG2_E))
                             : vexp(-magnitude(load(z + i))));
    }
}
