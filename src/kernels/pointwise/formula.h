/* How an elementwise loss is written. Its kernel first fills tiles with the transcendentals that it
 * needs (`stage`), and then hands a call-free formula to the one loop that weights, masks, stores
 * and sums (`evaluate`). */
#ifndef LOSS_KERNELS_FORMULA_H
#define LOSS_KERNELS_FORMULA_H

#include "core/roles.h"
#include "kernels/io/streaming.h"
#include "simd/math.h"
#include "simd/sum.h"

#define STAGES 3
#define UNUSED __attribute__((unused))

/* The values other than 0 that the factors of a chunk's logarithms have had so far. */
#define FEW_FACTORS 2
typedef struct factor_set {
    size_t count; /* above FEW_FACTORS once there are too many */
    lane value[FEW_FACTORS];
} factor_set;

/* Up to TILE elements. All pointers but z and t are optional, and no output is an input. */
typedef struct formula_tile {
    ALIGNED real staged[STAGES][TILE];
    vec sum;       /* a result, if wants_sum */
    bool in_range; /* a result: the formula has itself seen that z and t are in range */
    bool wants_sum;
    bool odds_staged; /* for formulas on logits: staged[0] holds exp(-|z|) already */
    size_t count;
    const real *z, *t, *parameter, *weight, *direction, *upstream;
    real *terms, *gradient, *hessian, *activation;
    const parameters *parameters;
    double reciprocal, gradient_scale; /* both multiply the derivatives */
    factor_set factors;
    unstreamed
        unstreamed; /* an output of the last tile, to be drained before this one's are written */
} formula_tile;

typedef void formula_kernel(formula_tile *e);

#define KERNEL(name) VARIANT(formula_##name)
#define FORMULA(name, ...) formula_kernel KERNEL(name);
#include "catalogue/losses.def"

#define formula_of VARIANT(formula_of)
formula_kernel *formula_of(loss_id id);

/* Sets `e` up for a plan, but gives it no arrays. */
INLINE void prepare_formula(const plan *p, formula_tile *e)
{
    e->odds_staged = e->in_range = false;
    e->unstreamed = (unstreamed){0};
    e->factors.count = 0;
    e->parameter = e->weight = e->direction = NULL;
    e->terms = e->gradient = e->hessian = NULL;
    e->wants_sum = false;
    e->parameters = &p->parameters;
    e->reciprocal = plan_reciprocal(p);
    e->gradient_scale = p->parameters.gradient_scale;
}

/* What a formula is given. */
typedef struct element {
    vec z, t, staged[STAGES];
    vec parameter, parameter_complement; /* for a single parameter, 1 less it before rounding */
} element;

/* What it returns, with derivatives by z. The logarithm in loss + log_factor log1p(excess) is left
 * to the loop, which needs only one per block when the terms are just summed. */
typedef struct term {
    vec loss, gradient, hessian, excess, log_factor;
    vec hessian_factor; /* if it SATURATES: multiplied in last, so that only the result overflows */
    vec gradient_factor; /* likewise, if it SCALES_GRADIENT */
    vec second_excess;   /* if it HAS_SECOND_EXCESS: left in staged[1], for the kernel to add */
} term;

typedef enum trait {
    ARITHMETIC = 0,
    ADDS_LOG1P = 1,                     /* the term has an excess >= 0 */
    SCALES_LOG1P = 1 << 1 | ADDS_LOG1P, /* and a log_factor other than 1 */
    ONLY_LOG1P = 1 << 2 | ADDS_LOG1P,   /* or no loss but that logarithm */
    HAS_SECOND_EXCESS = 1 << 3,         /* only for calls without terms or a Hessian */
    SATURATES = 1 << 4,                 /* weighted derivatives stop at the largest finite number */
    FETCHES = 1 << 5, /* it has no stage, and is slow enough to hide fetching the next tile */
    SCALES_GRADIENT = 1 << 6,
    LONG = 1 << 7, /* it takes so many instructions that a test of a flag is lost among them */
    VERY_LONG = 1 << 8 | LONG /* and so are the tests of all flags */
} trait;

typedef vec stage_function(element x, const parameters *p);
typedef term formula(element x, const parameters *p);

INLINE bool wants_loss(const formula_tile *e) { return e->wants_sum || e->terms; }

/* A copy of a formula_tile that no store can alias, so that it stays in registers. */
typedef struct cursor {
    real (*staged)[TILE];
    const real *z, *t, *parameter, *weight, *direction;
    real *terms, *gradient, *hessian;
    parameters parameters;
} cursor;

INLINE cursor cursor_on(formula_tile *e)
{
    return (cursor){e->staged,    e->z,     e->t,        e->parameter, e->weight,
                    e->direction, e->terms, e->gradient, e->hessian,   *e->parameters};
}

/* Loads that a formula does not use are compiled away. */
INLINE element element_at(const cursor *c, size_t i, size_t n)
{
    const double single = c->parameters.parameter;
    const vec parameter = c->parameter ? load_some(c->parameter + i, n) : splat(single);
    return (element){
        .z = in_register(load_some(c->z + i, n)),
        .t = in_register(load_some(c->t + i, n)),
        .parameter = parameter,
        .parameter_complement = c->parameter ? 1 - parameter : splat(1 - single),
        .staged = {load(c->staged[0] + i), load(c->staged[1] + i), load(c->staged[2] + i)},
    };
}

INLINE void fetch_next_tile(const cursor *c, size_t i)
{
    if (LANES == 1) /* too slow to outrun the hardware's own fetching */
        return;
    prefetch(c->z + i, TILE * sizeof(real));
    prefetch(c->t + i, TILE * sizeof(real));
}

/* Vectors that a loop computes before it stores any. Their chains of instructions overlap, and no
 * load waits to learn that it has missed a store. */
#define BUNDLE ((size_t)2 + 2 * (LANES > 1))
#define FOR_BUNDLE(k, n) _Pragma("GCC unroll 4") for (size_t k = 0; (k) < (n); (k)++)

/* Fills staged[slot]. The first stage is slow enough to hide fetching the next tile, and
 * streaming the last one out. */
INLINE void stage(formula_tile *e, int slot, stage_function *f)
{
    const cursor c = cursor_on(e);
    const size_t count = e->count;
    const size_t width = SLEEF_IS_INLINED ? BUNDLE : 1;
    const size_t fetches = slot == 0 && LANES > 1 ? width : 0;
    const unstreamed out = e->unstreamed;
    size_t i = 0;
    for (; i + width * LANES <= count; i += width * LANES) {
        /* GCC would step a pointer for each array. They outnumber the registers that a call keeps,
         * and one that lives in memory waits for the streaming store. */
        __asm__("" : "+r"(i));
        vec y[BUNDLE];
        FOR_BUNDLE (k, fetches) {
            const size_t at = i + k * LANES;
            fetch_next_tile(&c, at);
            if (at < out.count)
                stream(out.to + at, load(out.from + at));
            else
                prefetch(c.gradient ? c.gradient + at : c.z, 0);
        }
        FOR_BUNDLE (k, width)
            y[k] = f(element_at(&c, i + k * LANES, LANES), &c.parameters);
        FOR_BUNDLE (k, width)
            store(c.staged[slot] + i + k * LANES, y[k]);
    }
    if (slot == 0 && i >= out.count)
        e->unstreamed.count = 0;
    for (; i < count; i += LANES)
        store(c.staged[slot] + i, f(element_at(&c, i, smaller(LANES, count - i)), &c.parameters));
}

/* Adds factor log1p(x), for `count` values, to the terms, and returns their sum. `factor` may be
 * NULL for 1. */
#define add_logarithms VARIANT(add_logarithms)
vec add_logarithms(formula_tile *e, const real *x, size_t count, const real *factor);

/* The sum of log1p(x) is log1p of the x compounded, (1 + a)(1 + b) - 1, which in this form stays
 * accurate however small they are. If that overflows, the driver asks for the terms instead. */
INLINE vec compound(vec a, vec b) { return a + mul_add(a, b, b); }

/* The losses of some vectors, but for their logarithms, and their excesses compounded. */
typedef struct subtotal {
    vec loss, excess;
} subtotal;

INLINE bool compounds(const cursor *c, trait traits)
{
    return (traits & SCALES_LOG1P) == ADDS_LOG1P && !c->weight && !c->terms;
}

typedef struct scales {
    vec reciprocal, gradient_scale;
} scales;

/* `width` vectors from the i-th value on, of n <= LANES elements each. Steps test a flag once for
 * them all. */
typedef struct bundle {
    size_t i, n, width;
} bundle;

INLINE vec read_vector(const real *from, bundle b, size_t k)
{
    return load_some(from + b.i + k * LANES, b.n);
}

INLINE void write_bundle(real *to, bundle b, const vec *x)
{
    FOR_BUNDLE (k, b.width)
        store_some(to + b.i + k * LANES, x[k], b.n);
}

INLINE void weigh_derivatives(const cursor *c, bundle b, vec *x, scales s, trait traits)
{
    const vec factor = traits & SATURATES ? s.reciprocal : s.reciprocal * s.gradient_scale;
    if (!c->weight) {
        FOR_BUNDLE (k, b.width)
            x[k] *= factor;
        return;
    }
    FOR_BUNDLE (k, b.width) {
        const vec w = read_vector(c->weight, b, k);
        /* Where it saturates, a weight that is flushed may meet an overflow. */
        x[k] = only(is_nonzero(traits & SATURATES ? w * factor : w), w * factor * x[k]);
    }
}

INLINE vec saturated(vec x, scales s, trait traits)
{
    return traits & SATURATES ? times(clamp(x, splat(-REAL_MAX), splat(REAL_MAX)), s.gradient_scale)
                              : x;
}

INLINE void store_derivatives(const cursor *c, bundle b, const term *y, scales s, trait traits)
{
    vec x[BUNDLE];
    if (c->gradient) {
        FOR_BUNDLE (k, b.width)
            x[k] = y[k].gradient;
        weigh_derivatives(c, b, x, s, traits);
        FOR_BUNDLE (k, b.width)
            x[k] = saturated(traits & SCALES_GRADIENT ? times(x[k], y[k].gradient_factor) : x[k], s,
                             traits);
        write_bundle(c->gradient, b, x);
    }
    if (c->hessian) {
        FOR_BUNDLE (k, b.width)
            x[k] = y[k].hessian;
        if (c->direction)
            FOR_BUNDLE (k, b.width)
                x[k] = times(read_vector(c->direction, b, k), x[k]);
        weigh_derivatives(c, b, x, s, traits);
        FOR_BUNDLE (k, b.width)
            x[k] =
                saturated(traits & SATURATES ? times(x[k], y[k].hessian_factor) : x[k], s, traits);
        write_bundle(c->hessian, b, x);
    }
}

INLINE vec counted(vec x, bundle b) { return b.n == LANES ? x : only(first_lanes(b.n), x); }

/* Evaluates, weights, stores and sums. Even and odd vectors have a sum each. */
INLINE void evaluate_bundle(const cursor *c, bundle b, formula *f, trait traits, scales s,
                            subtotal sum[2])
{
    term y[BUNDLE];
    vec loss[BUNDLE];
    FOR_BUNDLE (k, b.width) {
        y[k] = f(element_at(c, b.i + k * LANES, b.n), &c->parameters);
        loss[k] = y[k].loss;
        if (traits & FETCHES)
            fetch_next_tile(c, b.i + k * LANES);
    }
    const bool has_loss = (traits & ONLY_LOG1P) != ONLY_LOG1P;
    if (c->weight && has_loss)
        FOR_BUNDLE (k, b.width) {
            loss[k] = times(read_vector(c->weight, b, k), loss[k]);
            /* An infinite weight must not make NaN of a term that is all logarithm. A sum needs no
             * such care, since the driver asks for the terms if it is NaN. */
            if (traits & ADDS_LOG1P && c->terms)
                loss[k] = only(is_nonzero(y[k].loss), loss[k]);
            y[k].log_factor = times(read_vector(c->weight, b, k), y[k].log_factor);
        }
    store_derivatives(c, b, y, s, traits);
    if (c->terms)
        write_bundle(c->terms, b, loss);
    FOR_BUNDLE (k, b.width) {
        if (compounds(c, traits))
            sum[k % 2].excess = compound(sum[k % 2].excess, counted(y[k].excess, b));
        else if (traits & ADDS_LOG1P)
            store(c->staged[0] + b.i + k * LANES, counted(y[k].excess, b));
        if ((traits & SCALES_LOG1P) == SCALES_LOG1P)
            store(c->staged[1] + b.i + k * LANES, y[k].log_factor);
        if (traits & HAS_SECOND_EXCESS)
            store(c->staged[1] + b.i + k * LANES, counted(y[k].second_excess, b));
        if (has_loss)
            sum[k % 2].loss += counted(loss[k], b);
    }
}

/* Evaluates whole bundles of `width` vectors, [0, count), on top of `first`. The k-th block's
 * compounded excess goes to the k-th vector of staged[0], which has been read by then. */
INLINE vec evaluate_bundles(const cursor *c, size_t count, formula *f, trait traits, scales s,
                            subtotal first, size_t width)
{
    vec total = splat(0);
    for (size_t i = 0; i < count; first = (subtotal){0}) {
        real *const excess = c->staged[0] + i / SUM_BLOCK;
        subtotal sum[2] = {first};
        for (const size_t end = smaller(count, i + SUM_BLOCK * LANES); i < end; i += width * LANES)
            evaluate_bundle(c, (bundle){i, LANES, width}, f, traits, s, sum);
        if (compounds(c, traits))
            store(excess, compound(sum[0].excess, sum[1].excess));
        total += sum[0].loss + sum[1].loss;
    }
    return total;
}

/* The loop is instantiated for a gradient, a weighted gradient and a value alone, and once more
 * with run-time flags. A long formula has only the first and the last, and smaller bundles. A
 * very long one has only the last. */
INLINE void evaluate(formula_tile *e, formula *f, trait traits)
{
    drain_before(&e->unstreamed, e->z, e->t);
    cursor c = cursor_on(e);
    if (traits & HAS_SECOND_EXCESS)
        c.terms = c.hessian = NULL;
    const scales s = {splat(e->reciprocal), splat(e->gradient_scale)};
    const size_t whole = e->count / (BUNDLE * LANES) * (BUNDLE * LANES);
    subtotal tails[2] = {0};
    for (size_t i = whole; i < e->count; i += LANES)
        evaluate_bundle(&c, (bundle){i, smaller(LANES, e->count - i), 1}, f, traits, s, tails);
    const subtotal tail = tails[0];
    const bool is_plain =
        (traits & VERY_LONG) != VERY_LONG && !c.parameter && !c.hessian && !c.terms;
    const bool is_short = !(traits & LONG);
    cursor plain = c;
    plain.parameter = plain.weight = plain.hessian = plain.terms = NULL;
    if (whole == 0) {
        e->sum = tail.loss;
        if (compounds(&c, traits))
            store(c.staged[0], tail.excess);
    } else if (is_plain && c.gradient && !c.weight) {
        e->sum = evaluate_bundles(&plain, whole, f, traits, s, tail, is_short ? BUNDLE : 2);
    } else if (is_short && is_plain && c.gradient && c.weight) {
        plain.weight = c.weight;
        e->sum = evaluate_bundles(&plain, whole, f, traits, s, tail, 2);
    } else if (is_short && is_plain && !c.weight) {
        plain.gradient = NULL;
        e->sum = evaluate_bundles(&plain, whole, f, traits, s, tail, 2);
    } else {
        e->sum = evaluate_bundles(&c, whole, f, traits, s, tail, 2);
    }
    if (!(traits & ADDS_LOG1P) || !wants_loss(e))
        return;
    const size_t compounded = whole ? (whole + SUM_BLOCK - 1) / SUM_BLOCK : 1;
    e->sum += add_logarithms(e, e->staged[0],
                             compounds(&c, traits) ? whole_vectors(compounded) : e->count,
                             (traits & SCALES_LOG1P) == SCALES_LOG1P ? e->staged[1] : e->weight);
}

#endif
