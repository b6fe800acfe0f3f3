/* CTC, a sequence at a time. With s the softmax of a frame's logits, and q the posterior that the
 * frame emits a class:
 *
 *     loss = -log Z,   gradient s - q by logits, and -q by log-probabilities.
 *
 * q is 0 but for the sequence's symbols, which are its labels and the blank. So the forward pass
 * writes the gradient as if q were 0, and the backward pass corrects those classes. */
#include "core/routes.h"
#include "kernels/io/whole_rows.h"
#include "kernels/sequences/lattice.h"
#include "kernels/sequences/table.h"
#include "kernels/softmax/steps.h"

#define MOST_FRAMES ((size_t)16)           /* in a block */
#define BLOCK_VALUES (8192 / sizeof(real)) /* of its frames, if they are plain */

/* Of the frames' sums. A block multiplies it by less than 2^(31 MOST_FRAMES). */
#define LARGEST_PRODUCT 0x1p500

/* A label that comes again, and the last place where it does. */
typedef struct repeat {
    int32_t place, last;
} repeat;

typedef struct sequence {
    const plan *plan;
    const loss_ctc_job *job;
    view input, gradient;
    size_t frames, block_frames;
    lane scale; /* of the gradient */
    lattice lattice;

    int32_t *symbol; /* the labels, then blanks to the lattice's width */
    repeat *repeats;
    size_t repeat_count;
    int32_t *last_place; /* for each class among the labels */

    real *staged, *exponentials; /* a block of frames each */
    real *posteriors;
    real *inverse_sum; /* of each frame's exponentials, at t & ring */

    double product, logarithm; /* the log of all frames' sums is log(product) + logarithm */
    bool undefined;            /* a NaN or +inf was read */
} sequence;

INLINE bool takes_logits(const sequence *s) { return s->job->activation == LOSS_SOFTMAX; }

/* Whether every class gets an exponential. With fewer classes than labels, that saves some. */
INLINE bool exponentiates_classes(const sequence *s)
{
    return takes_logits(s) || s->job->classes < s->lattice.labels;
}

/* ---- Scratch ---- */

typedef struct room {
    char *base; /* NULL to find the size alone */
    size_t used;
} room;

static void *take(room *r, size_t count, size_t size)
{
    void *start = r->base ? r->base + r->used : NULL;
    r->used += round_up(count * size, CACHE_LINE);
    return start;
}

static size_t start_sequence(sequence *s, const plan *p, size_t frames, size_t labels,
                             void *scratch)
{
    s->plan = p;
    s->job = p->job;
    s->frames = frames;
    const size_t classes = s->job->classes;
    const view *input = &p->batch.array[CTC_PREDICTION];
    const bool class_major = stride_size(input->outer_stride) < stride_size(input->row_stride);
    s->block_frames = class_major ? MOST_FRAMES : within(BLOCK_VALUES / classes, 1, MOST_FRAMES);

    lattice *l = &s->lattice;
    l->labels = labels;
    l->width = whole_vectors(labels + 1);
    l->ring = plan_has(p, CTC_GRADIENT) ? SIZE_MAX : 2 * MOST_FRAMES - 1;
    const size_t rows = smaller(frames, l->ring) + 1;
    const size_t held = smaller(s->block_frames, frames);

    room r = {scratch, 0};
    s->symbol = take(&r, l->width, sizeof(int32_t));
    s->repeats = take(&r, labels, sizeof(repeat));
    s->last_place = take(&r, classes, sizeof(int32_t));
    s->staged = take(&r, held * classes, sizeof(real));
    s->exponentials =
        take(&r, exponentiates_classes(s) ? held * whole_vectors(classes) : 0, sizeof(real));
    s->posteriors = take(&r, MOST_FRAMES * l->width, sizeof(real));
    s->inverse_sum = take(&r, rows, sizeof(real));
    l->differs = take(&r, l->width, sizeof(real));
    l->beta = take(&r, STATES_SIZE * l->width, sizeof(real));
    l->rows = take(&r, rows * ROW_SIZE * l->width, sizeof(real));
    return r.used;
}

static size_t scratch_bytes(const plan *p, size_t frames, size_t labels)
{
    sequence s;
    return start_sequence(&s, p, frames, labels, NULL);
}

/* Returns the fewest frames that a path needs. */
static size_t read_labels(sequence *s, size_t index, size_t earlier)
{
    const lattice *l = &s->lattice;
    for (size_t i = 0; i < l->width; i++)
        s->symbol[i] = s->job->blank;
    fill(l->differs, l->width, splat(1));
    size_t needed = l->labels;
    for (size_t i = 0; i < l->labels; i++) {
        s->symbol[i] = (int32_t)ctc_label(s->plan, index, earlier, i);
        s->last_place[s->symbol[i]] = (int32_t)i;
        const bool is_double = i > 0 && s->symbol[i] == s->symbol[i - 1];
        l->differs[i] = !is_double;
        needed += is_double;
    }
    s->repeat_count = 0;
    for (int32_t i = 0; i < (int32_t)l->labels; i++)
        if (s->last_place[s->symbol[i]] != i)
            s->repeats[s->repeat_count++] = (repeat){i, s->last_place[s->symbol[i]]};
    return needed;
}

/* ---- Forward ---- */

/* Of the frames of an array, from `first` on. */
INLINE upcoming frames_from(const view *v, size_t first)
{
    const uintptr_t stride = (uintptr_t)v->row_stride;
    return (upcoming){(uintptr_t)v->data + first * stride, stride, sizeof(vec)};
}

/* In place. Not inlined, so that its calls have no registers to spill. */
static __attribute__((noinline)) void exponentiate(runs e, const upcoming ahead[2])
{
    exponentiate_runs(vexp2, e, e, ahead, 2);
}

INLINE tile exponentials_of(const sequence *s)
{
    return (tile){s->exponentials, (ptrdiff_t)whole_vectors(s->job->classes), false};
}

/* Finds each frame's largest logit, its exponentials and their sum. */
static void take_softmax(sequence *s, tile logits, const block *b, lane *peak)
{
    const size_t classes = b->classes;
    const tile e = exponentials_of(s);
    const strip at = one_row(classes);
    for (size_t t = 0; t < b->rows; t++) {
        const line z = {row_of(logits, t), LANES};
        const line exponents = {row_of(e, t), LANES};
        const vec m = splat(peak[t] = reduce_max(lane_maxima(at, z)));
        FOR_VECTORS (j, at)
            put_padded(at, exponents, j, (get_logit(at, z, j) - m) * splat(LOG2_E), true);
    }

    const bool writes = plan_has(s->plan, CTC_GRADIENT);
    const upcoming next = frames_from(&s->input, b->first_row + b->rows);
    exponentiate((runs){e.data, e.pitch, b->rows, (size_t)e.pitch},
                 (upcoming[]){next, writes ? frames_from(&s->gradient, b->first_row) : next});

    for (size_t t = 0; t < b->rows; t++) {
        const lane sum =
            first_lane(sum_line(one_row((size_t)e.pitch), (line){row_of(e, t), LANES}, false));
        s->product *= sum;
        s->inverse_sum[(b->first_row + t) & s->lattice.ring] = 1 / sum;
    }
    if (s->product > LARGEST_PRODUCT) {
        s->logarithm += log(s->product);
        s->product = 1;
    }
}

/* As the gradient, which may take the place of the staged logits. */
static void write_softmax(const sequence *s, const block *b)
{
    const tile e = exponentials_of(s);
    const tile out = place_rows(&s->gradient, b, s->staged);
    const size_t classes = b->classes;
    for (size_t t = 0; t < b->rows; t++) {
        const real *from = row_of(e, t);
        real *to = row_of(out, t);
        const vec f = splat(s->scale * s->inverse_sum[b->first_row + t]);
        FOR_LANES (i, n, classes)
            store_some(to + i, load(from + i) * f, n);
    }
    store_rows(&out, b, &s->gradient);
}

static void gather_symbols(const sequence *s, tile frames, const block *b)
{
    const int32_t *symbol = s->symbol;
    for (size_t t = 0; t < b->rows; t++) {
        const real *from = row_of(frames, t);
        real *to = emissions(&s->lattice, b->first_row + t).m;
        store(to + s->lattice.width - LANES, splat(from[s->job->blank]));
#pragma GCC unroll 4
        for (size_t i = 0, labels = s->lattice.labels; i < labels; i++)
            to[i] = from[symbol[i]];
    }
}

/* Takes the emissions from the classes' exponentials, unless one of them is not a normal number. */
static bool reuse_exponentials(const sequence *s, tile frames, const block *b)
{
    const tile all = exponentials_of(s);
    if (!takes_logits(s))
        exponentiate_runs(vexp, (runs){frames.data, frames.pitch, b->rows, b->classes},
                          (runs){all.data, all.pitch}, NULL, 0);
    gather_symbols(s, all, b);
    mask lost = is_nan(splat(0));
    for (size_t t = 0, width = s->lattice.width; t < b->rows; t++) {
        const extended_run run = emissions(&s->lattice, b->first_row + t);
        for (size_t i = 0; i < width; i += LANES) {
            const vec e = load(run.m + i);
            lost |= not_equal(clamp(e, splat(REAL_MIN), splat(REAL_MAX)), e);
            store_extended(run, i, normalised((extended){e, splat(0)}));
        }
    }
    return !any(lost) && route_was_taken(ROUTE_REUSED_EXP);
}

/* Computes each symbol's e^(z - peak), in the extended range. */
static void make_emissions(sequence *s, tile frames, const block *b, const lane *peak)
{
    gather_symbols(s, frames, b);
    const size_t width = s->lattice.width;
    mask undefined = is_nan(splat(0));
    for (size_t t = 0; t < b->rows; t++) {
        const extended_run run = emissions(&s->lattice, b->first_row + t);
        const vec m = splat(peak[t]);
        for (size_t i = 0; i < width; i += LANES) {
            const extended x = reduce_exponent(load(run.m + i) - m);
            undefined |= is_nan(x.e - splat(INFINITY));
            store_extended(run, i, x);
        }
    }
    s->undefined |= any(undefined);
    for (size_t t = 0; t < b->rows; t++) {
        real *m = emissions(&s->lattice, b->first_row + t).m;
        for (size_t i = 0; i < width; i += LANES)
            store(m + i, vexp(load(m + i)));
    }
}

/* Asks for a frame's classes if they lie together, in fewer cache lines than it has symbols. */
INLINE void prefetch_frame(const sequence *s, const view *v, size_t t)
{
    const uintptr_t bytes = s->job->classes * (uintptr_t)v->class_stride;
    const uintptr_t start = frames_from(v, t).address;
    for (size_t i = 0; bytes <= s->lattice.width * CACHE_LINE && i < bytes + CACHE_LINE - 1;
         i += CACHE_LINE)
        prefetch_address(start + i);
}

/* Returns -log Z. */
static double go_forward(sequence *s)
{
    s->product = 1;
    s->logarithm = 0;
    s->undefined = false;
    start_forward(&s->lattice);
    bool reuses = exponentiates_classes(s) && route_is_wanted(ROUTE_REUSED_EXP, true);
    for (size_t first = 0; first < s->frames; first += s->block_frames) {
        const block b = {first, smaller(s->block_frames, s->frames - first), 0, s->job->classes};
        const tile frames = load_rows(&s->input, &b, s->staged);
        lane peak[MOST_FRAMES] = {0};
        if (takes_logits(s))
            take_softmax(s, frames, &b, peak);
        /* An exponential that underflows once is likely to do so again. */
        reuses = reuses && reuse_exponentials(s, frames, &b);
        if (!reuses)
            make_emissions(s, frames, &b, peak);
        if (plan_has(s->plan, CTC_GRADIENT) && takes_logits(s))
            write_softmax(s, &b);
        else if (plan_has(s->plan, CTC_GRADIENT))
            zero_block(&s->gradient, &b);
        for (size_t t = first; t < first + b.rows; t++) {
            step_forward(&s->lattice, t);
            if (takes_logits(s) || t + b.rows >= s->frames)
                continue;
            prefetch_frame(s, &s->input, t + b.rows); /* a step leaves the memory idle */
            if (plan_has(s->plan, CTC_GRADIENT))
                prefetch_frame(s, &s->gradient, t + b.rows);
        }
    }
    if (s->undefined)
        return NAN;
    const extended z = all_paths(&s->lattice, s->frames);
    const double loss =
        s->logarithm + log(s->product / reduce_max(z.m)) - LN_2 * (double)reduce_max(z.e);
    /* Rounding alone must not make it negative. Log-probabilities that sum to more than 1 can.
     * This takes half of the error bound, and leaves the other half to the rounding itself. */
    const double rounding = 2 * BY_TYPE(FLT_EPSILON, DBL_EPSILON) * (double)s->frames;
    return loss <= 0 && (takes_logits(s) || loss >= -rounding) ? 0 : loss;
}

/* ---- Backward ---- */

/* Turns a frame's posteriors into its symbols' gradients, and writes them. Of a class's places the
 * last has the whole posterior, and is written last. */
INLINE void correct_frame(const sequence *s, size_t t, real *posterior, lane total)
{
    const lattice *l = &s->lattice;
    const extended_run emission = emissions(l, t);
    const vec by_posterior = splat(total > 0 ? 1 / total : 0);
    const vec inverse_sum = splat(takes_logits(s) ? s->inverse_sum[t] : 0);
    const vec scale = splat(s->scale);
    for (size_t i = 0; i < l->width; i += LANES) {
        const extended e = load_extended(emission, i);
        const vec softmax = takes_logits(s) ? e.m * inverse_sum * two_to_the(e.e) : splat(0);
        store(posterior + i, mul_add(-load(posterior + i), by_posterior, softmax) * scale);
    }
    if (has_plain_rows(&s->gradient, s->job->classes)) {
        real *to = (real *)view_at(&s->gradient, t, 0);
        const int32_t *symbol = s->symbol;
#pragma GCC unroll 4
        for (size_t i = 0, labels = l->labels; i <= labels; i++)
            to[symbol[i]] = posterior[i];
        return;
    }
    const view frame = matrix_at(view_at(&s->gradient, t, 0), 0, (size_t)s->gradient.class_stride,
                                 s->gradient.type);
    for (size_t i = 0; i <= l->labels; i += TILE)
        store_picked(posterior + i, 0, smaller(TILE, l->labels + 1 - i), s->symbol + i, &frame);
}

static void go_backward(const sequence *s)
{
    const lattice *l = &s->lattice;
    const lane z_exponent = reduce_max(all_paths(l, s->frames).e);
    const tile posteriors = {s->posteriors, (ptrdiff_t)l->width, false};
    start_backward(l);
    for (size_t end = s->frames, count; end > 0; end -= count) {
        count = smaller(MOST_FRAMES, end);
        lane total[MOST_FRAMES];
        for (size_t k = count; k--;)
            total[k] = step_backward(l, end - count + k, z_exponent, row_of(posteriors, k));
        for (const repeat *r = s->repeats; r < s->repeats + s->repeat_count; r++)
            for (size_t k = 0; k < count; k++)
                row_of(posteriors, k)[r->last] += row_of(posteriors, k)[r->place];
        for (size_t k = 0; k < count; k++)
            correct_frame(s, end - count + k, row_of(posteriors, k), total[k]);
    }
}

/* Returns the weighted term. */
static double evaluate(sequence *s, size_t index, size_t earlier_labels)
{
    const plan *p = s->plan;
    real given_weight = 1;
    if (plan_has(p, CTC_WEIGHT))
        load_block(&p->batch.array[CTC_WEIGHT], &(block){index, 1, 0, 1},
                   &(tile){&given_weight, 1, false});
    const size_t per = p->reduction.kind == LOSS_MEAN ? larger(s->lattice.labels, 1) : 1;
    const double weight = given_weight / (double)per;
    s->scale = (lane)(weight * plan_reciprocal(p) * p->parameters.gradient_scale);
    if (s->job->frames > 0)
        s->input = ctc_frames(p, CTC_PREDICTION, index);
    if (plan_has(p, CTC_GRADIENT))
        s->gradient = ctc_frames(p, CTC_GRADIENT, index);

    const bool may_align = weight != 0 && read_labels(s, index, earlier_labels) <= s->frames;
    const double loss = may_align ? go_forward(s) : INFINITY;
    if (plan_has(p, CTC_GRADIENT)) {
        const size_t written = loss == INFINITY ? 0 : s->frames;
        s->scale = isnan(loss) ? NAN : s->scale;
        if (written > 0)
            go_backward(s);
        zero_block(&s->gradient, &(block){written, s->job->frames - written, 0, s->job->classes});
    }
    return weight == 0 || (loss == INFINITY && s->job->zero_infinity) ? 0 : weight * loss;
}

static outcome ctc(const plan *p, const chunk *c)
{
    const loss_ctc_job *job = p->job;
    const ctc_state *state = p->state;
    size_t earlier_labels = state->first_label[c->part.first_row / state->chunk_rows];
    double sum = 0;
    for (size_t i = c->part.first_row; i < c->part.first_row + c->part.rows; i++) {
        const size_t frames = (size_t)ctc_count(p, CTC_FRAME_COUNT, i, job->frames);
        const size_t labels = (size_t)ctc_count(p, CTC_LABEL_COUNT, i, job->labels);
        sequence s;
        start_sequence(&s, p, frames, labels, c->scratch);
        const double term = evaluate(&s, i, earlier_labels);
        if (plan_has(p, CTC_TERMS))
            store_run(&(real){(lane)term}, &(block){i, 1, 0, 1}, &p->batch.array[CTC_TERMS]);
        sum += term;
        earlier_labels += labels;
    }
    return (outcome){sum, false};
}

extern const sequences_kernels VARIANT(sequences_kernels);
const sequences_kernels VARIANT(sequences_kernels) = {ctc, scratch_bytes};
