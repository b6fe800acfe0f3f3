/* The cells of losses and activations, and of their options. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench.h"

/* A loss of the catalogue, and the data that it is timed on. */
typedef struct loss {
    const loss_entry *entry;
    const char *suffix; /* of its name */
    distribution prediction, target;
    bool has_classes;
} loss;

static distribution prediction_of(const loss_entry *e)
{
    if (e->prediction == RANGE_UNIT)
        return e->traits & IS(per_row) ? SIMPLEX : UNIT;
    if (e->traits & IS(on_probabilities))
        return LOG_SIMPLEX;
    /* The textbook's log(1 - softmax) needs moderate logits. */
    return e->activation == LOSS_SOFTMAX && e->target == RANGE_UNIT ? UNIT : NORMAL;
}

static distribution target_of(const loss_entry *e)
{
    if (!e->function || e->traits & IS(targetless))
        return NOTHING;
    if (e->traits & IS(between_logits))
        return NORMAL;
    if (e->traits & IS(per_row))
        return e->traits & IS(unlabelled) ? SIMPLEX : LABELS;
    if (e->activation == LOSS_SOFTMAX)
        return SIMPLEX;
    if (e->traits & IS(residual)) /* at a kink, the textbook's gradient is another */
        return e->traits & IS(kinked) ? UNIT : NORMAL;
    return e->traits & IS(log_link) ? POSITIVE : BINARY;
}

/* Its entry is NULL if it has no such targets. */
static loss loss_with(const loss_entry *e, targets kind)
{
    const bool has_classes = e->traits & IS(per_row) || e->activation >= LOSS_SOFTMAX;
    const loss usual = {e, "", prediction_of(e), target_of(e), has_classes};
    if (kind == USUAL_TARGETS)
        return usual;
    if (!e->function)
        return (loss){e, "/backward", usual.prediction, NORMAL, has_classes};
    if (e->traits & IS(cross_entropy) && (usual.target == LABELS || usual.target == BINARY))
        return (loss){e, "/soft", usual.prediction, has_classes ? SIMPLEX : UNIT, has_classes};
    return (loss){0};
}

/* The bytes of the prediction. A tiny call has 8 elements. */
typedef enum size { TINY = 0, L1 = 8 << 10, L2 = 128 << 10, L3 = 4 << 20, MEMORY = 64 << 20 } size;

/* ---- One call -------------------------------------------------------------------------------- */

typedef struct call {
    loss_job job;
    loss_activation_job activation;
    loss_options options;
    double value;
    double *statistics; /* if the classes are in shards */
} call;

static void prepare(call *c, const loss *l, size_t rows, size_t classes, loss_type type)
{
    *c = (call){.job = LOSS_INIT(loss_job), .options = LOSS_INIT(loss_options)};
    loss_job *job = &c->job;
    job->function = l->entry->function;
    job->activation = l->entry->activation;
    job->outer = rows;
    job->classes = classes;
    job->prediction.data = random_array(rows, classes, type, l->prediction);
    job->prediction.type = type;
    if (l->target == LABELS)
        job->label.data = random_array(rows, classes, LOSS_INT64, LABELS);
    else
        job->target.data = random_array(rows, classes, type, l->target);
    job->gradient.data = new_array(rows * classes, type);
    job->value = &c->value;
    c->activation = (loss_activation_job){.size = sizeof c->activation,
                                          .activation = l->entry->activation,
                                          .outer = rows,
                                          .classes = classes,
                                          .logit = job->prediction,
                                          .upstream = job->target,
                                          .output = job->gradient};
}

static void run_libloss(void *context)
{
    const call *c = context;
    require(c->job.function ? loss_evaluate(&c->job, &c->options)
                            : loss_activate(&c->activation, &c->options));
}

static void run_release(void *context)
{
    const call *c = context;
    if (c->job.function ? released_evaluate(&c->job, &c->options)
                        : released_activate(&c->activation, &c->options))
        errx(EXIT_FAILURE, "the release refuses a call that it took before");
}

/* Empty if there is no release to compare with, or if it lacks the loss or the option. */
static contender release_of(call *c, size_t elements)
{
    if (!released_evaluate || (c->job.function && released_evaluate(&c->job, &c->options)))
        return (contender){0};
    return (contender){run_release, c, (double)elements};
}

/* Names the cell, and returns its rows: 0 if a row does not fit or the cell is not selected. */
static size_t describe(cell *c, const loss *l, const char *option, size_t classes, size bytes)
{
    const size_t rows = (bytes == TINY ? 8 : bytes / type_size(c->type)) / classes;
    const char *level = bytes == TINY ? "tiny"
                        : bytes == L1 ? "L1"
                        : bytes == L2 ? "L2"
                        : bytes == L3 ? "L3"
                                      : "memory";
    snprintf(c->name, sizeof c->name, "%s%s%s%s", l->entry->name, l->suffix, option ? ":" : "",
             option ? option : "");
    snprintf(c->size, sizeof c->size, classes > 1 ? "%s %zux%zu" : "%s %zu", level, rows, classes);
    release_arrays();
    return selected(c) ? rows : 0;
}

/* ---- Losses against their baselines ---------------------------------------------------------- */

typedef struct rivals {
    const baselines *baselines;
    const textbook_loop *textbook;
    batch batch;
    sleef_calls calls;
} rivals;

static void run_stream(void *r) { ((rivals *)r)->baselines->stream(&((rivals *)r)->batch); }
static void run_textbook(void *r) { ((rivals *)r)->textbook->run(&((rivals *)r)->batch); }
static void run_sleef(void *r) { ((rivals *)r)->baselines->sleef(((rivals *)r)->calls); }

static void time_loss(const loss *l, targets kind, loss_type type, size_t classes, size bytes)
{
    cell c = {.group = LOSSES, .type = type};
    const size_t rows = describe(&c, l, NULL, classes, bytes), n = rows * classes;
    if (!rows)
        return;
    call ours;
    prepare(&ours, l, rows, classes, type);

    /* SLEEF's calls stay in L1, so a sample of them is enough. */
    const size_t sample = n < 32768 ? n : 32768;
    const textbook_loop *textbook = &baselines_for(type)->textbook[l->entry->id][kind];
    const sleef_calls calls = textbook->calls;
    rivals r = {baselines_for(type),
                textbook,
                {rows, classes, ours.job.prediction.data, ours.job.target.data, ours.job.label.data,
                 new_array(n, type), new_array(classes, type)},
                {calls.exp * sample, calls.exp2 * sample, calls.log * sample}};
    if (textbook->run) {
        run_libloss(&ours);
        const double value = textbook->run(&r.batch);
        check_agreement(&c, "gradient", ours.job.gradient.data, r.batch.gradient, n, type);
        if (type == LOSS_FLOAT64 || bytes < MEMORY) /* beyond, the textbook's float sum stalls */
            check_agreement(&c, "value", &ours.value, &value, 1, LOSS_FLOAT64);
    }

    r.batch.gradient = ours.job.gradient.data;
    const bool needs_sleef = calls.exp || calls.exp2 || calls.log;
    race(&c, (contender[COLUMNS]){
                 [LIBLOSS] = {run_libloss, &ours, (double)n},
                 [STREAM] = {run_stream, &r, (double)n},
                 [TEXTBOOK_LOOP] = {textbook->run ? run_textbook : NULL, &r, (double)n},
                 [SLEEF_CALLS] = {needs_sleef ? run_sleef : NULL, &r, (double)sample},
                 [RELEASE] = release_of(&ours, n),
             });
    report(&c);
}

static void time_sizes(const loss *l, targets kind, loss_type type)
{
    static const size sizes[] = {L1, L2, MEMORY};
    static const size_t widths[] = {2, 3, 32, 33, 100, 1000, 50257, 250000};
    time_loss(l, kind, type, l->has_classes ? 8 : 1, TINY);
    for (size_t i = 0; i < COUNT(sizes); i++)
        time_loss(l, kind, type, l->has_classes ? 10 : 1, sizes[i]);
    if (l->entry->id == ID_softmax_cross_entropy && kind == USUAL_TARGETS)
        for (size_t i = 0; i < COUNT(widths); i++) {
            time_loss(l, kind, type, widths[i], widths[i] <= 1000 ? L2 : L3);
            time_loss(l, kind, type, widths[i], MEMORY);
        }
    else if (l->has_classes)
        time_loss(l, kind, type, 1000, L2);
}

void time_losses(loss_type type)
{
    for (const loss_entry *e = loss_catalogue; e < loss_catalogue + LOSS_COUNT; e++)
        for (targets kind = 0; kind < TARGET_KINDS; kind++) {
            const loss l = loss_with(e, kind);
            if (l.entry)
                time_sizes(&l, kind, type);
        }
}

/* ---- Options against the plain call ---------------------------------------------------------- */

static size_t elements(const call *c) { return c->job.outer * c->job.classes; }

static void *random_like(const call *c, size_t rows, size_t classes, distribution d)
{
    return random_array(rows, classes, c->job.prediction.type, d);
}

static void sample_weights(call *c)
{
    c->options.sample_weight.data = random_like(c, c->job.outer, 1, POSITIVE);
}

static void sample_mask(call *c)
{
    c->options.sample_weight.data = random_like(c, c->job.outer, 1, BINARY);
}

static void class_weights(call *c)
{
    c->options.class_weight.data = random_like(c, 1, c->job.classes, POSITIVE);
}

static void saturated(call *c)
{
    c->job.prediction.data = random_like(c, c->job.outer, c->job.classes, SATURATED);
}

static void far_from_0(call *c)
{
    c->job.prediction.data = random_like(c, c->job.outer, c->job.classes, DISTANT);
}

static void masked(call *c)
{
    c->job.prediction.data = random_like(c, c->job.outer, c->job.classes, MASKED);
}

static void terms(call *c)
{
    c->options.reduction = LOSS_NO_REDUCTION;
    c->job.terms.data = new_array(c->job.outer, c->job.prediction.type);
}

static void smoothing(call *c) { c->options.label_smoothing = 0.1; }
static void pos_weight(call *c) { c->options.pos_weight = 3; }
static void ignored_label(call *c) { c->options.ignore_label = 1; }
static void z_loss(call *c) { c->options.z_loss = 1e-4; }
static void softcap(call *c) { c->options.softcap = 30; }
static void value_only(call *c) { c->job.gradient.data = NULL; }
static void in_place(call *c) { c->job.gradient.data = (void *)c->job.prediction.data; }
static void hessian(call *c)
{
    c->job.hessian.data = new_array(elements(c), c->job.prediction.type);
}

static void float_derivatives(call *c) { c->job.gradient.type = LOSS_FLOAT32; }

static void int32_labels(call *c)
{
    c->job.label = (loss_input){
        .data = random_array(c->job.outer, c->job.classes, LOSS_INT32, LABELS), .type = LOSS_INT32};
}

static void store_as(call *c, loss_type type)
{
    c->job.prediction.type = type;
    c->job.prediction.data = random_like(c, c->job.outer, c->job.classes, NORMAL);
    if (c->job.target.data)
        c->job.target.data = random_like(c, c->job.outer, c->job.classes, BINARY);
}

static void bfloat16(call *c) { store_as(c, LOSS_BFLOAT16); }
static void float16(call *c) { store_as(c, LOSS_FLOAT16); }

static void padded_rows(call *c)
{
    const size_t rows = c->job.outer, stride = (c->job.classes + 8) / 8 * 8;
    const loss_type type = c->job.prediction.type;
    c->job.prediction =
        (loss_input){random_like(c, rows, stride, NORMAL), type, 1, {(ptrdiff_t)stride, 1, 1}};
    c->job.gradient =
        (loss_output){new_array(rows * stride, type), type, 1, {(ptrdiff_t)stride, 1, 1}};
}

static void class_major(call *c)
{
    c->job.inner = c->job.outer;
    c->job.outer = 1;
}

/* Images of up to 64 x 64, whose planes are a power of two apart: the hard case for a cache. */
static void nchw(call *c)
{
    for (c->job.inner = 4096; c->job.inner > c->job.outer;)
        c->job.inner /= 4;
    c->job.outer /= c->job.inner;
}

enum { SHARDS = 2 };

static void shards(call *c)
{
    c->statistics = new_array(SHARDS * c->job.outer * LOSS_SHARD_STATISTICS, LOSS_FLOAT64);
}

/* Each shard's classes lie together, as they would in its own process. */
static void run_shards(void *context)
{
    const call *c = context;
    for (size_t step = 0; step < (size_t)2 * SHARDS; step++) {
        const size_t s = step % SHARDS, first = c->job.classes * s / SHARDS;
        const size_t offset = c->job.outer * first * type_size(c->job.prediction.type);
        const loss_shard shard = {sizeof shard, .first_class = first, .vocabulary = c->job.classes};
        loss_job job = c->job;
        job.classes = c->job.classes * (s + 1) / SHARDS - first;
        job.prediction.data = (const char *)job.prediction.data + offset;
        job.gradient.data = (char *)job.gradient.data + offset;
        double *block = c->statistics + s * job.outer * LOSS_SHARD_STATISTICS;
        require(step < SHARDS
                    ? loss_shard_scan(&job, &shard, block, &c->options)
                    : loss_shard_finish(&job, &shard, SHARDS, c->statistics, &c->options));
    }
}

/* The losses whose options are timed. */
#define OF(name) (UINT64_C(1) << ID_##name)
#define SOFTMAX OF(softmax_cross_entropy)
#define ON_LOGITS (SOFTMAX | OF(binary_cross_entropy_with_logits))
#define ON_ANY_INPUT (ON_LOGITS | OF(mse))
#define MAIN (ON_ANY_INPUT | OF(binary_cross_entropy))

typedef struct option {
    const char *name;
    void (*apply)(call *c);
    uint64_t losses;
    uint64_t needs; /* what the catalogue must say that the loss takes */
    loss_type only; /* the one type that it is timed in, if any */
    bool is_layout;
} option;

#define NAMED(function) #function, function

static const option options[] = {
    {NAMED(sample_weights), MAIN | OF(huber) | OF(poisson), TAKES(sample_weight)},
    {NAMED(sample_mask), MAIN, TAKES(sample_weight)},
    {NAMED(class_weights), SOFTMAX, TAKES(class_weight)},
    {NAMED(ignored_label), SOFTMAX, TAKES(ignore_label)},
    {NAMED(smoothing), MAIN, TAKES(label_smoothing)},
    {NAMED(pos_weight), MAIN, TAKES(pos_weight)},
    {NAMED(z_loss), MAIN, TAKES(z_loss)},
    {NAMED(softcap), MAIN, TAKES(softcap)},
    {NAMED(hessian), MAIN | OF(poisson)},
    {NAMED(value_only), MAIN},
    {NAMED(terms), MAIN},
    {NAMED(in_place), ON_ANY_INPUT},
    {NAMED(saturated), ON_LOGITS},
    {NAMED(far_from_0), SOFTMAX},
    {NAMED(masked), SOFTMAX},
    {NAMED(bfloat16), ON_ANY_INPUT, .only = LOSS_FLOAT32},
    {NAMED(float16), ON_ANY_INPUT, .only = LOSS_FLOAT32},
    {NAMED(float_derivatives), ON_ANY_INPUT, .only = LOSS_FLOAT64},
    {NAMED(int32_labels), SOFTMAX},
    {NAMED(padded_rows), SOFTMAX, .is_layout = true},
    {NAMED(class_major), SOFTMAX, .is_layout = true},
    {NAMED(nchw), SOFTMAX, .is_layout = true},
    {NAMED(shards), SOFTMAX},
};

/* Of the prediction, the gradient, the targets and the sample weights. */
static size_t bytes_moved(const call *c)
{
    const size_t rows = c->job.outer * (c->job.inner ? c->job.inner : 1);
    const size_t items =
        c->job.classes * (c->job.target.data ? 3 : 2) + !!c->options.sample_weight.data;
    return rows * (items * type_size(c->job.prediction.type) + (c->job.label.data ? 8 : 0));
}

static void time_option(const option *o, const loss *l, loss_type type, size_t classes, size bytes)
{
    cell c = {.group = OPTIONS, .type = type};
    const size_t rows = describe(&c, l, o->name, classes, bytes);
    if (!rows)
        return;
    call plain, changed;
    prepare(&plain, l, rows, classes, type);
    prepare(&changed, l, rows, classes, type);
    o->apply(&changed);
    const size_t n = elements(&changed) * (changed.job.inner ? changed.job.inner : 1);
    race(&c, (contender[COLUMNS]){
                 [LIBLOSS] = {changed.statistics ? run_shards : run_libloss, &changed, (double)n},
                 [PLAIN] = {run_libloss, &plain, (double)elements(&plain)},
                 [RELEASE] = changed.statistics ? (contender){0} : release_of(&changed, n),
             });
    c.bytes[LIBLOSS] = bytes_moved(&changed) * elements(&plain) / n;
    c.bytes[PLAIN] = bytes_moved(&plain);
    report(&c);
}

static void time_shapes(const option *o, const loss *l, loss_type type)
{
    static const size_t widths[] = {3, 10, 32, 100, 1000};
    if (o->is_layout) {
        for (size_t i = 0; i < COUNT(widths); i++)
            time_option(o, l, type, widths[i], widths[i] <= 32 ? L2 : L3);
        time_option(o, l, type, 21, MEMORY);
    } else if (o->apply == shards) {
        time_option(o, l, type, 1000, L3);
        time_option(o, l, type, 50257, L3);
    } else {
        time_option(o, l, type, l->has_classes ? 10 : 1, L2);
        if (l->has_classes)
            time_option(o, l, type, 1000, L2);
        else if (o->apply == bfloat16 || o->apply == float16)
            time_option(o, l, type, 1, MEMORY);
    }
}

void time_options(loss_type type)
{
    for (const option *o = options; o < options + COUNT(options); o++)
        for (const loss_entry *e = loss_catalogue; e < loss_catalogue + LOSS_COUNT; e++) {
            const loss l = loss_with(e, USUAL_TARGETS);
            if (o->losses >> e->id & 1 && !(o->needs & ~e->options) &&
                (!o->only || o->only == type))
                time_shapes(o, &l, type);
        }
}
