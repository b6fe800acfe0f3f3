#include "kernels/io/row_inputs.h"

#include "kernels/io/places.h"

enum { IGNORED = -1, OUT_OF_RANGE = -2 };

/* Narrows labels to a class or one of the marks above. The result is negative if there is a mark.
 */
INLINE int32_t narrow_labels(const plan *p, const char *restrict from, int type, size_t n,
                             int32_t *restrict to)
{
    const int64_t classes = (int64_t)p->batch.vocabulary;
    const int64_t ignored = p->reduction.ignore_label;
    const int64_t ignorable = p->reduction.ignores ? -1 : 0;
    int32_t marks = 0;
    for (size_t i = 0; i < n; i++) {
        int64_t label = loss_read_integer(from + i * loss_type_size(type), type);
        const int64_t is_ignored = (label == ignored ? -1 : 0) & ignorable;
        label = ((label >= 0) & (label < classes)) ? label : OUT_OF_RANGE;
        to[i] = (int32_t)(label | is_ignored);
        marks |= to[i];
    }
    return marks;
}

/* The same in half the instructions, for usual labels. False if one is out of range. */
static bool narrow_valid_labels(const char *restrict from, size_t n, uint64_t classes,
                                int32_t *restrict to)
{
    uint64_t signs = 0;
    for (size_t i = 0; i < n; i++) {
        const uint64_t label = (uint64_t)loss_read_integer(from + i * sizeof(int64_t), LOSS_INT64);
        signs |= label | (classes - 1 - label);
        to[i] = (int32_t)label;
    }
    return !(signs >> 63);
}

/* The rows' labels without gaps: where they lie if they can be, and otherwise copied to `spare`. */
static const char *pack_labels(const view *v, size_t first_row, size_t rows, char *spare)
{
    const size_t size = loss_type_size(v->type);
    row_run r = first_run(v, first_row, rows, 0);
    if (r.rows == rows) {
        for (size_t i = 0; i < rows; i += 8) /* the next tile's */
            prefetch(r.data, (ptrdiff_t)(rows + i) * v->row_stride);
        if (v->row_stride == (ptrdiff_t)size)
            return r.data;
    }
    while (r.rows > 0) {
        const size_t runs = larger(whole_runs(v, rows, r), 1);
        const places packed = dense_places(spare + r.done * size, (ptrdiff_t)r.rows, size);
        copy_places(size, runs, r.rows, &(places){r.data, v->outer_stride, v->row_stride}, &packed);
        skip_runs(v, rows, runs, &r);
    }
    return spare;
}

static bool load_labels(const plan *p, size_t first_row, size_t rows, row_inputs *to)
{
    const view *v = &p->batch.array[LABEL];
    ALIGNED char spare[ROWS * sizeof(int64_t)];
    const char *from = pack_labels(v, first_row, rows, spare);
    if (v->type == LOSS_INT64 && !p->reduction.ignores &&
        narrow_valid_labels(from, rows, p->batch.vocabulary, to->label))
        return true;

    int32_t marks = 0;
    /* The type is always a constant: GCC 12 would vectorise all loads, and overrun. */
#pragma GCC unroll 4
    for (int type = LOSS_INT32; type <= LOSS_BOOL; type++)
        if (v->type == type)
            marks = narrow_labels(p, from, type, rows, to->label);
    if (marks >= 0)
        return true;

    int32_t bad = 0;
    for (size_t i = 0; i < whole_vectors(rows); i++) {
        const int32_t label = to->label[i];
        const lane weight = to->weight[i];
        bad |= (label == OUT_OF_RANGE) & (weight != 0);
        to->weight[i] = label < 0 ? 0 : weight;
        to->label[i] = label < 0 ? 0 : label;
    }
    return !bad;
}

bool load_row_inputs(const plan *p, size_t first_row, size_t rows, row_inputs *to)
{
    if (rows == 0) /* then there is no last vector */
        return true;
    const size_t last_vector = whole_vectors(rows) - LANES;
    store(to->weight + last_vector, only(first_lanes(rows - last_vector), splat(1)));
    if (plan_has(p, SAMPLE_WEIGHT) && !plan_weighs_elements(p))
        load_block(&p->batch.array[SAMPLE_WEIGHT], &(block){first_row, rows, 0, 1},
                   &(tile){to->weight, 1, false});
    else
        fill(to->weight, last_vector, splat(1));
    if (!plan_has(p, LABEL))
        return true;

    memset(to->label + last_vector, 0, LANES * sizeof *to->label);
    const bool valid = load_labels(p, first_row, rows, to);
    store(to->label_weight + last_vector, splat(1));
    if (plan_has(p, CLASS_WEIGHT) && has_row_terms(p))
        load_picked(&p->batch.array[CLASS_WEIGHT], 0, rows, to->label, to->label_weight);
    else
        fill(to->label_weight, last_vector, splat(1));
    return valid;
}
