/* The cells of losses and activations, and of their options. */
#include <stdio.h>
#include <string.h>

#include "bench.h"

typedef struct loss {
    const char *name;
    loss_function function; /* 0 for an activation by itself */
    loss_activation activation;
    distribution prediction, target;
    bool has_classes;
    sleef_calls calls; /* the fewest that an element needs, if only the total is wanted */
} loss;

/* clang-format off */
static const loss losses[] = {
    {"mse",                  LOSS_SQUARED_ERROR,             LOSS_IDENTITY,    NORMAL,      NORMAL,   false, {0}},
    {"half_squared",         LOSS_HALF_SQUARED_ERROR,        LOSS_IDENTITY,    NORMAL,      NORMAL,   false, {0}},
    {"bce",                  LOSS_BINARY_CROSS_ENTROPY,      LOSS_IDENTITY,    UNIT,        BINARY,   false, {0}},
    {"bce_soft",             LOSS_BINARY_CROSS_ENTROPY,      LOSS_IDENTITY,    UNIT,        UNIT,     false, {.log = 2}},
    {"bce_logits",           LOSS_BINARY_CROSS_ENTROPY,      LOSS_SIGMOID,     NORMAL,      BINARY,   false, {.exp = 1}},
    {"softmax_ce",           LOSS_CATEGORICAL_CROSS_ENTROPY, LOSS_SOFTMAX,     NORMAL,      LABELS,   true,  {.exp2 = 1}},
    {"softmax_ce_dense",     LOSS_CATEGORICAL_CROSS_ENTROPY, LOSS_SOFTMAX,     NORMAL,      SIMPLEX,  true,  {.exp2 = 1}},
    {"cce",                  LOSS_CATEGORICAL_CROSS_ENTROPY, LOSS_IDENTITY,    SIMPLEX,     LABELS,   true,  {0}},
    {"cce_dense",            LOSS_CATEGORICAL_CROSS_ENTROPY, LOSS_IDENTITY,    SIMPLEX,     SIMPLEX,  true,  {.log = 1}},
    {"nll",                  LOSS_NLL,                       LOSS_IDENTITY,    LOG_SIMPLEX, LABELS,   true,  {0}},
    {"kl",                   LOSS_KL_DIVERGENCE,             LOSS_IDENTITY,    LOG_SIMPLEX, SIMPLEX,  true,  {.log = 1}},
    {"kl_logits",            LOSS_KL_DIVERGENCE,             LOSS_SOFTMAX,     NORMAL,      NORMAL,   true,  {.exp2 = 2}},
    {"l1",                   LOSS_L1,                        LOSS_IDENTITY,    NORMAL,      UNIT,     false, {0}},
    {"huber",                LOSS_HUBER,                     LOSS_IDENTITY,    NORMAL,      NORMAL,   false, {0}},
    {"log_cosh",             LOSS_LOG_COSH,                  LOSS_IDENTITY,    NORMAL,      NORMAL,   false, {.exp = 1}},
    {"quantile",             LOSS_QUANTILE,                  LOSS_IDENTITY,    NORMAL,      UNIT,     false, {0}},
    {"poisson",              LOSS_POISSON,                   LOSS_IDENTITY,    NORMAL,      POSITIVE, false, {.exp = 1}},
    {"gamma",                LOSS_GAMMA,                     LOSS_IDENTITY,    NORMAL,      POSITIVE, false, {.exp = 1}},
    {"tweedie",              LOSS_TWEEDIE,                   LOSS_IDENTITY,    NORMAL,      POSITIVE, false, {.exp = 2}},
    {"hinge",                LOSS_HINGE,                     LOSS_IDENTITY,    NORMAL,      BINARY,   false, {0}},
    {"squared_hinge",        LOSS_SQUARED_HINGE,             LOSS_IDENTITY,    NORMAL,      BINARY,   false, {0}},
    {"focal",                LOSS_SIGMOID_FOCAL,             LOSS_IDENTITY,    NORMAL,      BINARY,   false, {.exp = 1, .log1p = 1}},
    {"sigmoid_mse",          LOSS_SQUARED_ERROR,             LOSS_SIGMOID,     NORMAL,      BINARY,   false, {.exp = 1}},
    {"sigmoid_cce",          LOSS_CATEGORICAL_CROSS_ENTROPY, LOSS_SIGMOID,     NORMAL,      SIMPLEX,  true,  {.exp = 1, .log1p = 1}},
    {"softmax_mse",          LOSS_SQUARED_ERROR,             LOSS_SOFTMAX,     NORMAL,      SIMPLEX,  true,  {.exp2 = 1}},
    {"softmax_bce",          LOSS_BINARY_CROSS_ENTROPY,      LOSS_SOFTMAX,     UNIT,        SIMPLEX,  true,  {.exp2 = 1, .log1p = 1}},
    {"sigmoid",              0,                              LOSS_SIGMOID,     NORMAL,      NOTHING,  false, {.exp = 1}},
    {"sigmoid_backward",     0,                              LOSS_SIGMOID,     NORMAL,      NORMAL,   false, {.exp = 1}},
    {"softmax",              0,                              LOSS_SOFTMAX,     NORMAL,      NOTHING,  true,  {.exp2 = 1}},
    {"softmax_backward",     0,                              LOSS_SOFTMAX,     NORMAL,      NORMAL,   true,  {.exp2 = 1}},
    {"log_softmax",          0,                              LOSS_LOG_SOFTMAX, NORMAL,      NOTHING,  true,  {.exp2 = 1}},
    {"log_softmax_backward", 0,                              LOSS_LOG_SOFTMAX, NORMAL,      NORMAL,   true,  {.exp2 = 1}},
};
/* clang-format on */

/* The bytes of the prediction. A tiny call has 8 elements. */
typedef enum size { TINY = 0, L1 = 8 << 10, L2 = 128 << 10, L3 = 4 << 20, MEMORY = 64 << 20 } size;

/* ---- One call -------------------------------------------------------------------------------- */

typedef struct call {
    loss_job job;
    loss_activation_job activation;
    loss_options options;
    double value;
} call;

static void prepare(call *c, const loss *l, size_t rows, size_t classes, loss_type type)
{
    *c = (call){.job = LOSS_INIT(loss_job), .options = LOSS_INIT(loss_options)};
    loss_job *job = &c->job;
    job->function = l->function;
    job->activation = l->activation;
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
                                          .activation = l->activation,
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

/* Names the cell, and returns its rows: 0 if a row does not fit or the cell is not selected. */
static size_t describe(cell *c, const loss *l, const char *option, size_t classes, size bytes)
{
    const size_t rows = (bytes == TINY ? 8 : bytes / type_size(c->type)) / classes;
    const char *level = bytes == TINY ? "tiny"
                        : bytes == L1 ? "L1"
                        : bytes == L2 ? "L2"
                        : bytes == L3 ? "L3"
                                      : "memory";
    snprintf(c->name, sizeof c->name, "%s%s%s", l->name, option ? ":" : "", option ? option : "");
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

static void judge_loss(cell *c, size_t classes, size bytes)
{
    const bool bce = !strcmp(c->name, "bce"), logits = !strcmp(c->name, "bce_logits");
    const bool softmax = !strcmp(c->name, "softmax_ce");
    const double speedup = c->ns[TEXTBOOK_LOOP] / c->ns[LIBLOSS];
    c->headline = bytes != TINY && (bce || logits || softmax);
    if (bytes == TINY) {
        strcpy(c->target, "100 ns a call");
        c->met = 8 * c->ns[LIBLOSS] < 100;
    } else if (c->type == LOSS_FLOAT32 && (bce || logits || (softmax && classes == 10))) {
        const double goal = logits ? 1.5 : 2;
        snprintf(c->target, sizeof c->target, "%gx textbook", goal);
        c->met = speedup >= goal;
    } else {
        snprintf(c->target, sizeof c->target, "0.95x textbook%s",
                 c->ns[SLEEF_CALLS] ? " or 1.3x SLEEF" : "");
        c->met = speedup >= 0.95 || c->ns[LIBLOSS] <= 1.3 * c->ns[SLEEF_CALLS];
    }
}

static void time_loss(const loss *l, loss_type type, size_t classes, size bytes)
{
    cell c = {.group = LOSSES, .type = type};
    const size_t rows = describe(&c, l, NULL, classes, bytes), n = rows * classes;
    if (!rows)
        return;
    call ours;
    prepare(&ours, l, rows, classes, type);

    /* SLEEF's calls stay in L1, so a sample of them is enough. */
    const size_t sample = n < 32768 ? n : 32768;
    rivals r = {baselines_for(type),
                baselines_for(type)->textbook,
                {rows, classes, ours.job.prediction.data, ours.job.target.data, ours.job.label.data,
                 new_array(n, type), new_array(classes, type)},
                {l->calls.exp * sample, l->calls.exp2 * sample, l->calls.log * sample,
                 l->calls.log1p * sample}};
    while (strcmp(r.textbook->name, l->name) != 0)
        r.textbook++;

    run_libloss(&ours);
    const double value = r.textbook->run(&r.batch);
    check_agreement(&c, "gradient", ours.job.gradient.data, r.batch.gradient, n, type);
    if (type == LOSS_FLOAT64 || bytes < MEMORY) /* beyond that, the textbook's float sum stalls */
        check_agreement(&c, "value", &ours.value, &value, 1, LOSS_FLOAT64);

    r.batch.gradient = ours.job.gradient.data;
    const bool needs_sleef = l->calls.exp || l->calls.exp2 || l->calls.log;
    race(&c, (contender[COLUMNS]){
                 [LIBLOSS] = {run_libloss, &ours, (double)n},
                 [STREAM] = {run_stream, &r, (double)n},
                 [TEXTBOOK_LOOP] = {run_textbook, &r, (double)n},
                 [SLEEF_CALLS] = {needs_sleef ? run_sleef : NULL, &r, (double)sample},
             });
    judge_loss(&c, classes, bytes);
    report(&c);
}

void time_losses(loss_type type)
{
    static const size sizes[] = {L1, L2, MEMORY};
    static const size_t widths[] = {2, 3, 32, 33, 100, 1000, 50257, 250000};
    for (const loss *l = losses; l < losses + COUNT(losses); l++) {
        time_loss(l, type, l->has_classes ? 8 : 1, TINY);
        for (size_t i = 0; i < COUNT(sizes); i++)
            time_loss(l, type, l->has_classes ? 10 : 1, sizes[i]);
        if (!strcmp(l->name, "softmax_ce"))
            for (size_t i = 0; i < COUNT(widths); i++) {
                time_loss(l, type, widths[i], widths[i] <= 1000 ? L2 : L3);
                time_loss(l, type, widths[i], MEMORY);
            }
        else if (l->has_classes)
            time_loss(l, type, 1000, L2);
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

static void class_weights(call *c)
{
    c->options.class_weight.data = random_like(c, 1, c->job.classes, POSITIVE);
}

static void soft_targets(call *c)
{
    c->job.label.data = NULL;
    c->job.target.data =
        random_like(c, c->job.outer, c->job.classes, c->job.classes > 1 ? SIMPLEX : UNIT);
}

static void saturated(call *c)
{
    c->job.prediction.data = random_like(c, c->job.outer, c->job.classes, SATURATED);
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

typedef struct option {
    const char *name;
    void (*apply)(call *c);
    const char *losses; /* each between spaces */
    loss_type only;     /* the one type that it is timed in, if any */
    enum { UNLIMITED, WEIGHTING, LAYOUT } limit;
} option;

static const char main_losses[] = " mse bce bce_logits softmax_ce ";
static const char logit_losses[] = " bce_logits softmax_ce ";
static const char any_input_losses[] = " mse bce_logits softmax_ce ";
static const char softmax_only[] = " softmax_ce ";

static const option options[] = {
    {"sample_weights", sample_weights, " mse huber poisson bce bce_logits softmax_ce ", 0,
     WEIGHTING},
    {"class_weights", class_weights, softmax_only, 0, WEIGHTING},
    {"smoothing", smoothing, logit_losses, 0, WEIGHTING},
    {"pos_weight", pos_weight, " bce_logits ", 0, UNLIMITED},
    {"ignored_label", ignored_label, softmax_only, 0, UNLIMITED},
    {"soft_targets", soft_targets, " bce bce_logits softmax_ce ", 0, UNLIMITED},
    {"hessian", hessian, " mse poisson bce bce_logits softmax_ce ", 0, UNLIMITED},
    {"value_only", value_only, main_losses, 0, UNLIMITED},
    {"terms", terms, main_losses, 0, UNLIMITED},
    {"in_place", in_place, any_input_losses, 0, UNLIMITED},
    {"saturated", saturated, logit_losses, 0, UNLIMITED},
    {"z_loss", z_loss, softmax_only, 0, UNLIMITED},
    {"softcap", softcap, softmax_only, 0, UNLIMITED},
    {"bfloat16", bfloat16, any_input_losses, LOSS_FLOAT32, UNLIMITED},
    {"float16", float16, any_input_losses, LOSS_FLOAT32, UNLIMITED},
    {"float_derivatives", float_derivatives, any_input_losses, LOSS_FLOAT64, UNLIMITED},
    {"int32_labels", int32_labels, softmax_only, 0, UNLIMITED},
    {"padded_rows", padded_rows, softmax_only, 0, LAYOUT},
    {"class_major", class_major, softmax_only, 0, LAYOUT},
    {"nchw", nchw, softmax_only, 0, LAYOUT},
};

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
                 [LIBLOSS] = {run_libloss, &changed, (double)n},
                 [PLAIN] = {run_libloss, &plain, (double)elements(&plain)},
             });

    /* Weights rule out one logarithm for a whole block of binary terms. */
    const bool log_per_element =
        o->apply == sample_weights && l->function == LOSS_BINARY_CROSS_ENTROPY;
    if (o->limit != UNLIMITED && !log_per_element) {
        const double limit = o->limit == LAYOUT && classes > 32 ? 1.6 : 1.25;
        snprintf(c.target, sizeof c.target, "%gx plain", limit);
        c.met = c.ns[LIBLOSS] <= limit * c.ns[PLAIN];
    }
    report(&c);
}

void time_options(loss_type type)
{
    static const size_t widths[] = {3, 10, 32, 100, 1000};
    for (const option *o = options; o < options + COUNT(options); o++)
        for (const loss *l = losses; l < losses + COUNT(losses); l++) {
            char word[32];
            snprintf(word, sizeof word, " %s ", l->name);
            if (!strstr(o->losses, word) || (o->only && o->only != type))
                continue;
            if (o->limit == LAYOUT) {
                for (size_t i = 0; i < COUNT(widths); i++)
                    time_option(o, l, type, widths[i], widths[i] <= 32 ? L2 : L3);
                time_option(o, l, type, 21, MEMORY);
                continue;
            }
            time_option(o, l, type, l->has_classes ? 10 : 1, L2);
            if (l->has_classes)
                time_option(o, l, type, 1000, L2);
        }
}
