/* A route is a second way to the same result, for calls where it is faster. Tests force or bar one,
 * and see whether it ran. They link the library's objects, since no symbol of this is exported. */
#ifndef LOSS_ROUTES_H
#define LOSS_ROUTES_H

#include <stdatomic.h>
#include <stdbool.h>

typedef enum route_id {
    ROUTE_DIRECT,           /* families/general/direct.c */
    ROUTE_FEW_ROWS,         /* kernels/softmax/few_rows.c */
    ROUTE_UNSHIFTED,        /* kernels/softmax/unshifted.c */
    ROUTE_BFLOAT16,         /* kernels/linear/packed.c */
    ROUTE_SLABS,            /* kernels/overlap/slab.c */
    ROUTE_SHORT_SUMS,       /* kernels/overlap/slab_passes.c */
    ROUTE_CONVERTED,        /* families/linear/multiply.c */
    ROUTE_SORTED,           /* families/linear/sparse.c */
    ROUTE_TWO_THREADS,      /* families/linear/two_threads.c */
    ROUTE_COMPOUNDED,       /* kernels/pointwise/formula.c */
    ROUTE_SMOOTHED_OUTCOME, /* kernels/pointwise/formulas/bernoulli.c */
    ROUTE_WEIGHED_OUTCOME,  /* the same file */
    ROUTE_HALVES,           /* kernels/pointwise/halves.c */
    ROUTE_PAIR_PANELS,      /* kernels/pairs/embeddings.c */
    ROUTE_ABREAST,          /* families/ssim/ssim.c */
    ROUTE_USUAL_WINDOW,     /* kernels/ssim/windows.c */
    ROUTE_SOFT_TARGETS,     /* kernels/pointwise/formulas/bernoulli.c */
    ROUTE_USUAL_POWER,      /* kernels/pointwise/formulas/log_link.c */
    ROUTE_BRIER,            /* kernels/softmax/brier.c */
    ROUTE_BANDS,            /* kernels/rows/bands.h */
    ROUTE_COMPARED_LABELS,  /* kernels/rows/targets.c */
    ROUTE_STREAMING,        /* kernels/io/streaming.c */
    ROUTE_CROSSING,         /* core/crossing.h */
    ROUTE_REUSED_EXP,       /* kernels/sequences/ctc.c */
    ROUTE_SIGNED_SLOPES,    /* kernels/overlap/panel.h */
} route_id;

#define ROUTE_BIT(id) (1U << (id))

/* Sets of routes. */
typedef struct route_probe {
    unsigned forced, barred;
    atomic_uint taken;
} route_probe;

/* NULL, unless a test has set it between calls. */
extern route_probe *loss_route_probe;

/* Whether to try a route, given whether it would be faster. Whether it is correct for the call is
 * the route's own test, which no probe overrides. */
static inline bool route_is_wanted(route_id id, bool pays)
{
    const route_probe *probe = loss_route_probe;
    if (__builtin_expect(!probe, 1))
        return pays;
    return (pays || probe->forced & ROUTE_BIT(id)) && !(probe->barred & ROUTE_BIT(id));
}

/* A route ends with this once it has given the result. Returns true. */
static inline bool route_was_taken(route_id id)
{
    if (__builtin_expect(!!loss_route_probe, 0))
        loss_route_probe->taken |= ROUTE_BIT(id);
    return true;
}

/* Both, for a route that gives the result whenever it is tried. */
static inline bool takes_route(route_id id, bool pays)
{
    return route_is_wanted(id, pays) && route_was_taken(id);
}

#endif
