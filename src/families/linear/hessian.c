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
    memset(p->scratch + first, 0, h->units + outputs - first);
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

/* A block goes to the rows of output k's weights and bias, and to the columns of l's. */
static void deliver_block(const model *m, view sums, size_t k, size_t l)
{
    const size_t d = m->features;
    const size_t extents[] = {d, m->hessian.order - d};
    for (size_t i = 0; i < PARAMETERS; i++)
        for (size_t j = 0; j < PARAMETERS; j++) {
            const size_t row = i == BY_WEIGHT ? k * d : m->outputs * d + k;
            const size_t column = j == BY_WEIGHT ? l * d : m->outputs * d + l;
            if (extents[i] > 0 && extents[j] > 0)
                m->kernels->transfer(corner(m->hessian.output, row, column),
                                     corner(sums, i * d, j * d), extents[i], extents[j], 1,
                                     m->job->accumulate);
        }
}

void loss_linear_deliver_hessian(const pipeline *p, char *sums)
{
    const model *m = p->model;
    const hessian *h = &m->hessian;
    const size_t order = m->outputs * h->order;
    const bool has_zeros = m->rows == 0 || (!m->couples && m->outputs > 1);
    if (has_zeros && !m->job->accumulate)
        m->kernels->clear(&h->output, &(block){0, order, 0, order});
    view pair = placed(p, sums, p->hessian.sums);
    for (size_t k = 0; m->rows > 0 && k < m->outputs; k++)
        for (size_t l = m->couples ? 0 : k; l <= k; l++, pair.data += p->hessian.pair_stride) {
            m->kernels->symmetrise(pair, h->order, m->format != DENSE);
            deliver_block(m, pair, k, l);
            if (l < k)
                deliver_block(m, pair, l, k);
        }
}
