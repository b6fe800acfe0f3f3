/* The Hessian by (W, bias). With x a row and its 1 for the bias, and c the loss's second derivative
 * by the scores of outputs k and l, their block is the sum of c x x' over the rows. */
#include "families/linear/row_tile.h"

#define FOLDED_HESSIAN (16 * MB) /* a larger one is not kept three times */

void loss_linear_lay_out_hessian(pipeline *p)
{
    const model *m = p->model;
    const size_t order = m->hessian.order;
    const size_t cell = m->hessian.pairs * m->size;
    const area a = hessian_bytes(m) > FOLDED_HESSIAN ? IN_SCRATCH : IN_SUMS;
    hessian_layout *h = &p->hessian;
    if (m->format == DENSE) {
        const size_t pitch = pitch_for(order * m->size);
        h->pair_stride = round_up(order, 2) * pitch;
        h->sums = (place){a, reserve(p, a, m->hessian.pairs, h->pair_stride), pitch, m->size};
    } else {
        h->pair_stride = m->size;
        h->sums = (place){a, reserve(p, a, order, order * cell), order * cell, cell};
    }
    h->units = reserve(p, IN_SCRATCH, 2, m->outputs) + m->outputs - 1;
}

/* Sums in the scratch lie just before the units. */
void loss_linear_prepare_hessian(const pipeline *p)
{
    const hessian_layout *h = &p->hessian;
    const size_t outputs = p->model->outputs;
    const size_t first = h->sums.area == IN_SCRATCH ? h->sums.offset : h->units + 1 - outputs;
    loss_linear_clear(p->model, p->scratch + first, h->units + outputs - first);
    p->scratch[h->units] = 1;
}

typedef struct shared_gram {
    const model *model;
    gram whole;
} shared_gram;

static void add_portions(void *context, size_t begin, size_t end)
{
    const shared_gram *s = context;
    const linear_kernels *table = s->model->kernels;
    gram g = s->whole;
    if (end - begin == g.portion.count) /* which then share their reading of X */
        g.portion.count = end = 1;
    for (g.portion.number = begin; g.portion.number < end; g.portion.number++)
        (s->model->format == DENSE ? table->add_dense_gram : table->add_sparse_gram)(&g);
}

void loss_linear_add_to_hessian(const row_tile *t, sparse_lines sparse, size_t portions)
{
    const model *m = t->model;
    const hessian_layout *h = &t->pipeline->hessian;
    shared_gram s = {m,
                     {t->x, sparse, t->curvature, t->rows, m->features, m->hessian.pairs,
                      .has_bias = m->hessian.order > m->features,
                      .sums = placed(t->pipeline, t->chunk->sums, h->sums),
                      .pair_stride = h->pair_stride, .portion = {0, portions},
                      .upcoming = t->upcoming, .upcoming_bytes = t->upcoming_bytes}};
    loss_linear_parallel_for(m, portions, add_portions, &s);
}

/* Threads share the blocks in bands of GRAM_BAND rows. */
typedef struct delivery {
    const pipeline *pipeline;
    view sums;
    size_t bands; /* in a block */
} delivery;

static view block_of(const delivery *d, size_t pair)
{
    view sums = d->sums;
    sums.data += pair * d->pipeline->hessian.pair_stride;
    return sums;
}

/* The longest bands come first. */
static void symmetrise_bands(void *context, size_t begin, size_t end)
{
    const delivery *d = context;
    const model *m = d->pipeline->model;
    for (size_t i = begin; i < end; i++)
        m->kernels->symmetrise(block_of(d, i / d->bands), m->hessian.order,
                               (d->bands - 1 - i % d->bands) * GRAM_BAND, m->format != DENSE);
}

/* Some rows of block (k, l) go to those of output k's weights or bias, in the columns of l's. */
static void deliver_rows(const model *m, view sums, size_t k, size_t l, size_t first, size_t end)
{
    const size_t d = m->features;
    const size_t biases = m->outputs * d;
    const size_t row = first < d ? k * d + first : biases + k;
    if (first < end && d > 0)
        m->kernels->transfer(corner(m->hessian.output, row, l * d), corner(sums, first, 0),
                             end - first, d, 1, m->job->accumulate);
    if (first < end && m->hessian.order > d)
        m->kernels->transfer(corner(m->hessian.output, row, biases + l), corner(sums, first, d),
                             end - first, 1, 1, m->job->accumulate);
}

/* Each takes a band of one output's rows, from all its blocks. */
static void deliver_bands(void *context, size_t begin, size_t end)
{
    const delivery *d = context;
    const model *m = d->pipeline->model;
    for (size_t i = begin; i < end; i++) {
        const size_t k = i / d->bands;
        const size_t first = i % d->bands * GRAM_BAND;
        const size_t last = smaller(first + GRAM_BAND, m->hessian.order);
        for (size_t l = m->couples ? 0 : k; l < (m->couples ? m->outputs : k + 1); l++) {
            const size_t high = larger(k, l);
            const view sums = block_of(d, m->couples ? high * (high + 1) / 2 + smaller(k, l) : k);
            deliver_rows(m, sums, k, l, first, smaller(last, m->features));
            deliver_rows(m, sums, k, l, m->features, last);
        }
    }
}

void loss_linear_deliver_hessian(const pipeline *p, char *sums)
{
    const model *m = p->model;
    const hessian *h = &m->hessian;
    const size_t order = m->outputs * h->order;
    const bool has_zeros = m->rows == 0 || (!m->couples && m->outputs > 1);
    if (has_zeros && !m->job->accumulate)
        loss_linear_transfer(m, (transfer){h->output, .rows = order, .columns = order});
    if (m->rows == 0)
        return;
    delivery d = {p, placed(p, sums, p->hessian.sums), divide_up(h->order, GRAM_BAND)};
    const size_t band_bytes = smaller(GRAM_BAND, h->order) * h->order * m->size;
    loss_linear_share(m, h->pairs * d.bands, 2 * band_bytes, symmetrise_bands, &d);
    loss_linear_share(m, m->outputs * d.bands, 2 * band_bytes * (m->couples ? m->outputs : 1),
                      deliver_bands, &d);
}
