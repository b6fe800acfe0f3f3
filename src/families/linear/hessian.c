/* The Hessian by (W, bias). With x a row and its 1 for the bias, and c the loss's second derivative
 * by the scores of outputs k and l, their block is the sum of c x x' over the rows. */
#include "families/linear/row_tile.h"

#define DENSE_PORTIONS 16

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

static view sums_in(const model *m, char *chunk_sums)
{
    return placed(m, m->hessian.home == IN_CHUNKS ? chunk_sums : m->scratch, m->hessian.sums);
}

void loss_linear_add_to_hessian(const row_tile *t)
{
    const model *m = t->model;
    const hessian *h = &m->hessian;
    const size_t portions = m->format != DENSE ? loss_linear_portions(t)
                            : m->wide          ? DENSE_PORTIONS
                                               : 1;
    shared_gram s = {m,
                     {t->x,
                      sparse_rows(t),
                      t->curvature,
                      t->rows,
                      m->features,
                      h->pairs,
                      h->order > m->features,
                      sums_in(m, t->chunk->sums),
                      h->pair_stride,
                      {0, portions},
                      t->upcoming,
                      t->share}};
    loss_linear_share(m, portions, add_portions, &s);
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

void loss_linear_deliver_hessian(const model *m, char *sums)
{
    const hessian *h = &m->hessian;
    const size_t order = m->outputs * h->order;
    const bool has_zeros = m->rows == 0 || (!m->couples && m->outputs > 1);
    if (has_zeros && !m->job->accumulate)
        m->kernels->clear(&h->output, &(block){0, order, 0, order});
    view pair = sums_in(m, sums);
    for (size_t k = 0; m->rows > 0 && k < m->outputs; k++)
        for (size_t l = m->couples ? 0 : k; l <= k; l++, pair.data += h->pair_stride) {
            m->kernels->symmetrise(pair, h->order, m->format != DENSE);
            deliver_block(m, pair, k, l);
            if (l < k)
                deliver_block(m, pair, l, k);
        }
}
