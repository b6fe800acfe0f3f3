/* The moments of a sparse X about an origin. The products cannot give them: entries that repeat
 * must be added before they are squared, and a cell that is not stored lies at -origin. */
#include "families/linear/moments.h"

#define MOST_PARTS ((size_t)16) /* balance the threads */
#define PART_ENTRIES 16384      /* repay a task */
#define SUMS_SHARE 16           /* entries for each sum that a part must clear and merge */
#define NONE SIZE_MAX

/* A sum in twice the precision, so that the difference of two is accurate. */
typedef struct doubled {
    double high, low;
} doubled;

/* Over a column's cells that are not 0, in rows that have weight. */
typedef struct column_sums {
    size_t count;
    doubled weight, first, second;
} column_sums;

/* A run of lines. Their number depends on the shape alone, and so do the bits. */
typedef struct part {
    column_sums *sums;
    double *cells; /* of one line; all 0 between lines */
    size_t bad_row, bad_column;
    double bad_value; /* of the first cell to reject, or 0 */
} part;

/* X by lines: the columns of CSC, and otherwise the rows. */
typedef struct walk {
    const model *model;
    const double *origin;
    size_t lines, length;
    size_t *head, *next; /* COO has no starts, so its entries are chained by row */
    double *weights;     /* of the rows, adding up to about 1 */
    size_t part_count;
    part parts[MOST_PARTS];
} walk;

/* Knuth's two-sum. */
static void add(doubled *sum, double x)
{
    const double high = sum->high + x;
    const double taken = high - sum->high;
    sum->low += (sum->high - (high - taken)) + (x - taken);
    sum->high = high;
}

static void merge(doubled *sum, doubled other)
{
    add(sum, other.high);
    sum->low += other.low;
}

static double rounded(doubled sum) { return isfinite(sum.high) ? sum.high + sum.low : sum.high; }

static size_t following(const walk *w, size_t entry)
{
    return w->next ? w->next[entry] : entry + 1;
}

static void add_line(const walk *w, part *p, size_t line)
{
    const sparse_lines *lines = lines_of(w->model);
    const view x = lines->values;
    const view index = lines->index;
    const bool is_column = w->model->format == CSC;
    const size_t begin = w->next ? w->head[line] : start_of(lines, line);
    const size_t end = w->next ? NONE : start_of(lines, line + 1);
    for (size_t entry = begin; entry != end; entry = following(w, entry))
        p->cells[index_in(&index, entry)] += x.data ? value_in(&x, entry, 0) : 1;

    for (size_t entry = begin; entry != end; entry = following(w, entry)) {
        const size_t at = index_in(&index, entry);
        const size_t i = is_column ? at : line;
        const size_t j = is_column ? line : at;
        const double cell = p->cells[at];
        const double weight = w->weights[i];
        p->cells[at] = 0; /* so that a repeat finds nothing */
        if (cell == 0 || weight == 0)
            continue;
        const double d = cell - w->origin[j];
        if (!isfinite(d) && p->bad_value == 0)
            *p = (part){p->sums, p->cells, i, j, cell};
        column_sums *s = &p->sums[j];
        s->count++;
        add(&s->weight, weight);
        add(&s->first, weight * d);
        add(&s->second, weight * d * d);
    }
}

static void add_parts(void *context, size_t begin, size_t end)
{
    walk *w = context;
    const size_t step = divide_up(w->lines, w->part_count);
    for (size_t k = begin; k < end; k++)
        for (size_t line = k * step; line < smaller((k + 1) * step, w->lines); line++)
            add_line(w, &w->parts[k], line);
}

static void chain_rows(walk *w)
{
    memset(w->head, 0xFF, w->lines * sizeof *w->head);
    for (size_t entry = w->model->job->nonzeros; entry-- > 0;) {
        size_t *head = &w->head[index_in(&w->model->x_rows.line, entry)];
        w->next[entry] = *head;
        *head = entry;
    }
}

/* Returns the count and the weight of a column that has every cell. */
static column_sums weigh_rows(walk *w)
{
    const model *m = w->model;
    const double scale = plan_reciprocal(&m->loss);
    column_sums all = {0};
    for (size_t i = 0; i < m->rows; i++) {
        w->weights[i] = scale * row_weight(&m->loss, i);
        all.count += w->weights[i] != 0;
        add(&all.weight, w->weights[i]);
    }
    return all;
}

static void finish_column(const walk *w, const column_sums *all, size_t j, const moments *about)
{
    column_sums s = {0};
    for (const part *p = w->parts; p < w->parts + w->part_count; p++) {
        s.count += p->sums[j].count;
        merge(&s.weight, p->sums[j].weight);
        merge(&s.first, p->sums[j].first);
        merge(&s.second, p->sums[j].second);
    }
    if (s.count < all->count) {
        const double of_zeros =
            fmax((all->weight.high - s.weight.high) + (all->weight.low - s.weight.low), 0);
        add(&s.first, -of_zeros * w->origin[j]);
        add(&s.second, of_zeros * w->origin[j] * w->origin[j]);
    }
    about->first[j] = rounded(s.first) / rounded(all->weight);
    about->second[j] = rounded(s.second) / rounded(all->weight);
}

static loss_status run(walk *w, column_sums *sums, double *cells, const moments *about)
{
    const model *m = w->model;
    const column_sums all = weigh_rows(w);
    if (w->next)
        chain_rows(w);
    for (size_t k = 0; k < w->part_count; k++)
        w->parts[k] = (part){.sums = sums + k * m->features, .cells = cells + k * w->length};
    loss_linear_parallel_for(m, w->part_count, add_parts, w);
    for (const part *p = w->parts; p < w->parts + w->part_count; p++)
        if (p->bad_value != 0)
            return reject_cell(p->bad_row, p->bad_column, p->bad_value);
    for (size_t j = 0; j < m->features; j++)
        finish_column(w, &all, j, about);
    return LOSS_OK;
}

loss_status loss_linear_sparse_moments(const model *m, const moments *about)
{
    const size_t entries = m->job->nonzeros;
    walk w = m->format == CSC ? (walk){m, about->origin, m->features, m->rows}
                              : (walk){m, about->origin, m->rows, m->features};
    const size_t paying = entries / SUMS_SHARE / larger(m->features, w.length);
    w.part_count = within(smaller(paying, entries / PART_ENTRIES), 1, MOST_PARTS);

    column_sums *sums = calloc(w.part_count * m->features, sizeof *sums);
    double *cells = calloc(w.part_count * w.length, sizeof *cells);
    w.weights = calloc(m->rows, sizeof *w.weights);
    w.head = m->format == COO ? calloc(m->rows + entries, sizeof *w.head) : NULL;
    w.next = w.head ? w.head + m->rows : NULL;
    const loss_status status =
        sums && cells && w.weights && (w.head || m->format != COO)
            ? run(&w, sums, cells, about)
            : FAIL(LOSS_OUT_OF_MEMORY, NULL,
                   "could not allocate the sums of %zu rows and %zu features", m->rows,
                   m->features);
    free(sums);
    free(cells);
    free(w.weights);
    free(w.head);
    return status;
}
