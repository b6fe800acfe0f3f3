#include "kernels/linear/entries.h"

#include "kernels/io/convert.h"

void stage_values(const sparse_product *p, size_t entry, size_t n, const size_t *rows, real *to)
{
    const view *values = &p->x.values;
    if (!values->data) {
        fill(to, n, splat(1));
        return;
    }
    const size_t size = loss_type_size(values->type);
    read_run(values->data + entry * size, values->type, (ptrdiff_t)size, n, to);
    for (size_t i = 0; p->squares && i < n; i++)
        to[i] *= to[i];
    for (size_t i = 0; p->guards && rows && i < n; i++)
        if (!isfinite(to[i]) && row_is_zero(&p->b, rows[i], p->outputs))
            to[i] = 0;
}

void read_indices(const view *indices, size_t entry, size_t n, size_t *restrict to)
{
    const char *from = indices->data;
    if (indices->type == LOSS_INT32)
        for (size_t i = 0; i < n; i++)
            to[i] = index_at(from, entry + i, LOSS_INT32);
    else
        for (size_t i = 0; i < n; i++)
            to[i] = index_at(from, entry + i, LOSS_INT64);
}

/* At most SEGMENT entries, unless they serve as they lie. Indices after the product's last line may
 * be unchecked. */
static entry_run stage_entries(const sparse_product *p, size_t entry, size_t n, size_t surplus,
                               line_reader *spare)
{
    const size_t size = loss_type_size(p->x.index.type);
    const char *indices = p->x.index.data + entry * size;
    const bool has_followers = entry + n + surplus <= start_of(&p->x, p->x.count);
    if (has_followers && values_in_place(p))
        return (entry_run){(const real *)p->x.values.data + entry, indices};
    size_t rows[SEGMENT];
    if (p->guards)
        read_indices(&p->x.index, entry, n, rows);
    stage_values(p, entry, n, p->guards ? rows : NULL, spare->values);
    memset(spare->values + n, 0, STEP * sizeof(real));
    if (has_followers)
        return (entry_run){spare->values, indices};
    memcpy(spare->indices, indices, n * size);
    memset(spare->indices + n * size, 0, STEP * sizeof(int64_t));
    return (entry_run){spare->values, spare->indices};
}

bool next_stretch(const sparse_product *p, size_t surplus, line_reader *r)
{
    const sparse_lines *x = &p->x;
    stretch *s = &r->stretch;
    s->is_part = s->is_cut; /* the last one's line goes on */
    s->line += s->is_part ? 0 : s->lines;
    if (s->line == x->count)
        return false;
    s->entry = s->is_part ? (size_t)r->end : start_of(x, s->line);

    const size_t line_end = start_of(x, s->line + 1);
    const size_t last = start_of(x, x->count);
    const bool lies_ready = values_in_place(p) && line_end + surplus <= last;
    const size_t limit = lies_ready ? last - surplus : s->entry + SEGMENT;
    const size_t end_line = last <= limit ? x->count : line_from(x, limit + 1) - 1;
    s->is_cut = line_end > limit;
    s->is_part |= s->is_cut;
    s->lines = s->is_part ? 1 : end_line - s->line;

    r->end = (int64_t)smaller(start_of(x, s->line + s->lines), limit);
    s->ends = s->is_cut ? (const char *)&r->end : corner(x->start, x->first + s->line + 1, 0).data;
    s->end_type = s->is_cut ? LOSS_INT64 : x->start.type;
    s->run = stage_entries(p, s->entry, (size_t)r->end - s->entry, surplus, r);
    return true;
}

bool all_below(view indices, size_t count, size_t limit)
{
    if (indices.type == LOSS_INT64) {
        uint64_t signs = 0;
        for (size_t i = 0; i < count; i++) {
            const uint64_t index = (uint64_t)((const stored_int64 *)indices.data)[i];
            signs |= index | ((uint64_t)limit - 1 - index);
        }
        return signs <= INT64_MAX;
    }
    uint32_t largest = 0; /* as which a negative index counts */
    for (size_t i = 0; i < count; i++) {
        const uint32_t index = (uint32_t)index_at(indices.data, i, LOSS_INT32);
        largest = index > largest ? index : largest;
    }
    return count == 0 || (largest <= INT32_MAX && largest < limit);
}

bool ascend(view indices, size_t count)
{
    const stored_int32 *int32s = (const stored_int32 *)indices.data;
    const stored_int64 *int64s = (const stored_int64 *)indices.data;
    int falls = 0;
    if (indices.type == LOSS_INT32)
        for (size_t i = 1; i < count; i++)
            falls |= int32s[i] < int32s[i - 1];
    else
        for (size_t i = 1; i < count; i++)
            falls |= int64s[i] < int64s[i - 1];
    return !falls;
}
