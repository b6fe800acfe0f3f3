/* How a job will run. The route follows from its shape and never from the threads, so neither do
 * the bits. */
#ifndef LOSS_LINEAR_ROUTE_H
#define LOSS_LINEAR_ROUTE_H

#include "families/linear/model.h"

/* In a dense tile, and so in one product with the vector of ones. */
#define MOST_TILE_ROWS ((size_t)1024)
/* Weights, or sums of their size, that each thread can keep in its share of the cache. */
#define NARROW_WEIGHTS (4 * MB)
/* Chunks come in multiples of this where they can, to balance the threads. */
#define EVEN_CHUNKS 16
/* Of sums that runs of a scatter have to themselves. Beyond, they miss the cache too often. The
 * last doubling of the runs may bring them to twice as much. */
#define RUN_SUMS (12 * MB)

/* On the first route each thread takes chunks of rows through all steps. The others have one tile
 * at a time, and threads share each step. Sparse routes differ in their derivatives by W. */
typedef enum route_name {
    NARROW,          /* a dense X, and weights that stay in the cache */
    WIDE,            /* any other dense X */
    WIDE_ON_GEMM,    /* the same, with the caller's products */
    SCATTER,         /* from X's rows into one sum, of which each thread writes its own features */
    DOUBLED_SCATTER, /* from runs of entries into a sum for each run, in doubled precision */
    GATHER           /* from X's columns */
} route_name;

typedef struct route {
    route_name name;
    size_t tile_rows, chunk_rows;
    size_t most_chunks; /* never falls as rows are added */

    bool skips_rows;  /* dense tiles leave out the rows of weight 0 */
    bool copies_x;    /* always, and not only where rows are left out */
    bool x_by_column; /* is how a narrow tile has it */
    bool in_pairs;    /* products that may round to bfloat16 use the CPU's instruction for it */

    size_t runs;            /* of a doubled scatter */
    size_t score_runs;      /* with scores of their own, for one output of CSC or COO; or 0 */
    size_t most_score_runs; /* for any batch with no more entries */
    bool is_cached;         /* as in the sparse_product of those scores */
    bool checks_indices;    /* they are checked by the tiles, as they first read them */
} route;

route loss_linear_route(const model *m);

#endif
