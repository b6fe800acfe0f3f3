/* Kinds of fault that other libraries have had, with results from mpmath. They test the reference
 * as much as the library. */
#include "harness/suite.h"

#define JS ID_js_divergence_with_logits
#define F32 LOSS_FLOAT32
#define F64 LOSS_FLOAT64
#define LN2 0.69314718055994531
#define BCE ID_binary_cross_entropy
#define LOGISTIC ID_binary_cross_entropy_with_logits
#define CE ID_softmax_cross_entropy

/* clang-format off */
static const struct hard_case {
    const char *kind;
    loss_id id;
    loss_type type;
    size_t rows, classes;
    double z[4], t[4], value, gradient[4]; /* the last starts with NaN if it is not published */
    bool labelled; /* t holds labels */
    double sample_weight[2], class_weight[3];
    loss_options options;
} cases[] = {
    {"the worked example", ID_categorical_cross_entropy, F64, 1, 3, {0.2, 0.7, 0.1}, {0, 1, 0},
     0.35667494393873245, {0, -1 / 0.7, 0}},
    {"a shared offset", CE, F32, 1, 2, {0x1p25, 0x1p25}, {0},
     LN2, {-0.5, 0.5}, true},
    {"a confident prediction", CE, F32, 1, 2, {20, 0}, {0},
     2.0611536203143807e-9, {-2.0611536181902036e-9, 2.0611536181902036e-9}, true},
    {"sigmoid - 1 cancels", LOGISTIC, F64, 1, 1, {40}, {1},
     4.248354255291589e-18, {-4.248354255291589e-18}},
    {"1 - sigmoid cancels", LOGISTIC, F64, 1, 1, {-40}, {0},
     4.248354255291589e-18, {4.248354255291589e-18}},
    {"exp overflows", LOGISTIC, F64, 1, 1, {-800}, {1}, 800, {-1}},
    {"an option brings overflow back", LOGISTIC, F32, 1, 1, {-128}, {1}, 384, {-3},
     .options.pos_weight = 3},
    {"a rounded softmax", ID_softmax_binary_cross_entropy, F32, 1, 2, {20, 0}, {0, 1},
     40.000000004122307, {1.9999999958776928, -1.9999999958776928}, .options.reduction = LOSS_SUM},
    {"a softmax that underflows", ID_softmax_binary_cross_entropy, F32, 1, 2, {200, 0}, {0, 1}, 400, {2, -2},
     .options.reduction = LOSS_SUM},
    {"a rounded sigmoid", ID_sigmoid_categorical_cross_entropy, F32, 1, 1, {-200}, {1}, 200, {-1}},
    {"weights that cancel", ID_mse, F32, 2, 1, {1, 2}, {0}, -3, {2, -4},
     .sample_weight = {1, -1}, .options.reduction = LOSS_SUM},
    {"0 to a negative power", ID_sigmoid_focal, F32, 1, 1, {20}, {1},
     9.3576229495526762e-14, {-1.4036434405041516e-13}, .options.gamma = 0.5},
    {"0 times infinity", CE, F32, 1, 3, {-INFINITY, 0, 1}, {0, 0, 1},
     0.31326168751822283, {0, 0.26894142136999512, -0.26894142136999512}},
    {"0 log 0", ID_kl_divergence, F64, 1, 3, {-INFINITY, -2 * LN2, -0.28768207245178093},
     {0, 0.5, 0.5}, 0.14384103622589046, {0, -0.5, -0.5}},
    {"infinity - infinity", LOGISTIC, F32, 1, 1, {-INFINITY}, {0.25}, INFINITY, {-0.25}},
    {"certain of 0", LOGISTIC, F32, 1, 1, {-INFINITY}, {0}, 0, {0}},
    {"certain of 1", LOGISTIC, F32, 1, 1, {INFINITY}, {1}, 0, {0}},
    {"a clip that float cannot hold", BCE, F32, 1, 1, {1}, {1}, 0, {-1}},
    {"a hidden epsilon", BCE, F32, 1, 1, {0x1p-60}, {1}, 41.588830833596719, {-0x1p60}},
    {"a false kink at 0", LOGISTIC, F32, 1, 1, {0}, {0}, LN2, {0.5}},
    {"a false kink at -0", LOGISTIC, F32, 1, 1, {-0.0}, {0}, LN2, {0.5}},
    {"the end of a parameter's range", ID_huber, F32, 1, 1, {3}, {0}, 4.5, {3},
     .options.delta = INFINITY},
    {"options that break only together", CE, F64, 2, 2, {0, 0, 0, 1}, {-100, 1},
     0.32882321355837093, {0, 0, 0.20486296958916219, -0.20486296958916219}, true,
     .class_weight = {1, 3}, .options = {.ignore_label = -100, .label_smoothing = 0.25}},
    {"a target brings overflow back", ID_gamma, F32, 1, 1, {-90}, {0x1p-100},
     962728357.4902768, {-962728446.4902768}},
    {"a target brings underflow back", ID_gamma, F32, 1, 1, {88}, {0x1p125},
     88.25753428296639, {0.7424657170336105}},
    {"rows pair up", ID_mse, F32, 2, 1, {1, 3}, {1, 3}, 0, {0, 0}},
    {"a margin's mean over classes", ID_multi_margin, F32, 1, 3, {-2, -2.5, -2.25}, {0},
     1.25 / 3, {-2 / 3.0, 1 / 3.0, 1 / 3.0}, true, .options.reduction = LOSS_SUM},
    {"a focal factor cancels", ID_softmax_focal, F32, 1, 3, {20, 0, 0}, {0}, 2.6467354519108955e-13,
     {-3.9701031669556866e-13, 1.9850515834778433e-13, 1.9850515834778433e-13}, true,
     .options = {.reduction = LOSS_SUM, .gamma = 0.5}},
    {"a weight outside the focal factor", ID_softmax_focal, F32, 1, 3, {1, 0, 0}, {0},
     0.29724562252010413, {-0.57098245056175505, 0.28549122528087752, 0.28549122528087752}, true,
     .class_weight = {3}, .options.reduction = LOSS_SUM},
    {"two masks", JS, F32, 1, 4, {0, 0, -INFINITY, -INFINITY}, {-INFINITY, 0, 0, -INFINITY},
     LN2 / 2, {LN2 / 8, -LN2 / 8, 0, 0}, .options.reduction = LOSS_SUM},
    {"close distributions", JS, F32, 1, 2, {0x1p-12, 1}, {0, 1}, 1.4649556854654535e-9, {NAN},
     .options.reduction = LOSS_SUM},
    {"a mixture underflows", JS, F32, 1, 3, {0, 0, -87}, {0, 1, -87}, 0.028535256200396764,
     {0.05882686496676014, -0.05882686496676014, 9.6817926817027193e-40},
     .options.reduction = LOSS_SUM},
    {"a mask in the entropy", ID_entropy, F32, 1, 3, {0, 1, -INFINITY}, {0}, 0.58220310888821795,
     {0.19661193324148185, -0.19661193324148185, 0}, .options.reduction = LOSS_SUM},
    {"an offset in the entropy", ID_entropy, F32, 1, 2, {1000, 1020}, {0}, 4.3284225984118452e-8,
     {4.1223072278836987e-8, -4.1223072278836987e-8}, .options.reduction = LOSS_SUM},
};
/* clang-format on */

static void set(problem *p, array a, extent e, loss_type type, const double *data)
{
    double *to = problem_add(p, a, e, type);
    memcpy(to, data, p->input[a].count * sizeof *data);
}

/* Makes the published figure the one to reach, even where the contract would promise nothing. */
static void pin(const struct hard_case *h, expected *e, double figure)
{
    /* The bounds end at the smallest normal number. Below it x86-64 gives 0, and others do not. */
    const bool underflows = figure != 0 && fabs(figure) < traits(h->type)->smallest;
    REQUIRE(e->value == figure || fabs(e->value - figure) <= 1e-15 * fabs(figure),
            "%s: the reference gives %.17g, not %.17g", h->kind, e->value, figure);
    const double allowed = 16 * traits(h->type)->epsilon * fabs(figure);
    e->tolerance =
        fmin(e->tolerance, underflows ? traits(h->type)->smallest - fabs(figure) : allowed);
}

TEST_EACH(published_results, COUNT(cases))
{
    const struct hard_case *h = &cases[_i];
    problem p = problem_new(&losses[h->id], h->type, h->rows, h->classes);
    p.options = h->options;
    p.options.size = sizeof p.options;
    set(&p, PREDICTION, PER_ELEMENT, h->type, h->z);
    if (h->labelled)
        set(&p, LABEL, PER_ROW, LOSS_INT64, h->t);
    else if (!HAS_TRAIT(p.loss, targetless))
        set(&p, TARGET, PER_ELEMENT, h->type, h->t);
    if (h->sample_weight[0] != 0)
        set(&p, SAMPLE_WEIGHT, PER_ROW, h->type, h->sample_weight);
    if (h->class_weight[0] != 0)
        set(&p, CLASS_WEIGHT, PER_CLASS, h->type, h->class_weight);

    answer exact = reference(&p);
    pin(h, exact.output[VALUE], h->value);
    for (size_t i = 0; i < h->rows * h->classes && !isnan(h->gradient[0]); i++)
        pin(h, exact.output[GRADIENT] + i, h->gradient[i]);
    const unsigned outputs[] = {0, BIT(VALUE), BIT(GRADIENT), FIRST_ORDER};
    for (size_t i = 0; i < COUNT(outputs); i++)
        require_right(call_new(&p, &(layout){.outputs = outputs[i]}), &exact);
    verify(p, 1);
}

static double mse(size_t n, loss_input prediction, loss_input target, float *gradient)
{
    loss_job job = job_of(OBJECTIVE(mse), n, 1, prediction, NULL);
    job.target = target;
    job.gradient.data = gradient;
    return value_of(job, NULL);
}

TEST_EACH(a_float_sum_does_not_stall, quick() ? 0 : 1)
{
    const size_t n = (size_t)1 << 25;
    float *gradient = allocate(n, sizeof *gradient);
    const loss_input one = {&(float){1}, F32, 1};
    ck_assert(mse(n, one, (loss_input){&(float){0}, F32, 1}, gradient) == 1);
    for (size_t i = 0; i < n; i++)
        REQUIRE(gradient[i] == 0x1p-24F, "gradient[%zu] is %a", i, gradient[i]);
}

TEST(unequal_micro_batches_add_up)
{
    const loss_options options = {sizeof options, .divisor = 4};
    const int64_t labels[3] = {0};
    double first = NAN;
    double second = NAN;
    REQUIRE_OK(loss_softmax_ce_f64(1, 2, (double[]){0, 2}, labels, &first, NULL, &options));
    REQUIRE_OK(loss_softmax_ce_f64(3, 2, (double[6]){0}, labels, &second, NULL, &options));
    ck_assert_double_eq_tol(first + second, 1.0515923881807021, 8 * 0x1p-52);
}

TEST(integers_do_not_wrap)
{
    const loss_input target = {&(uint8_t){35}, LOSS_UINT8};
    ck_assert(mse(1, (loss_input){&(float){3}, F32}, target, NULL) == 1024);
}

TEST(a_stride_is_kept)
{
    const loss_input target = {(float[]){1, 9, 2, 9}, F32, 1, {2}};
    ck_assert(mse(2, (loss_input){(float[]){1, 2}, F32}, target, NULL) == 0);
}

TEST(read_only_misaligned_memory)
{
    unsigned char *page = pages_reserve(4096);
    pages_allow(page, 4096, READ_AND_WRITE);
    for (size_t i = 0; i < 64; i++)
        store(F64, page + 1 + 8 * i, (double)i + 1);
    pages_allow(page, 4096, READ_ONLY);
    ck_assert(mse(64, (loss_input){page + 1, F64}, (loss_input){page + 1027}, NULL) == 1397.5);
    pages_free(page, 4096);
}

/* Offsets of 2^31 and 2^32 elements, in a mapping of which three pages exist. */
TEST(offsets_pass_32_bits)
{
    if (sizeof(size_t) < 8)
        return;
    const size_t stride = (size_t)1 << 31;
    const size_t bytes = (2 * stride + 4096) * sizeof(float);
    float *z = pages_reserve(bytes);
    for (size_t row = 0; row < 3; row++) {
        pages_allow(z + row * stride, 4096, READ_AND_WRITE);
        z[row * stride + 1] = 100.0F * (float)(row + 1);
    }
    float terms[3];
    loss_job job =
        job_of(SOFTMAX_CE, 3, 2, (loss_input){z, F32, 1, {(ptrdiff_t)stride, 1}}, (int64_t[3]){0});
    job.terms.data = terms;
    job.gradient = (loss_output){z, F32, 1, {(ptrdiff_t)stride, 1}};
    REQUIRE_OK(loss_evaluate(&job, &summed));
    for (size_t row = 0; row < 3; row++) {
        ck_assert_float_eq_tol(terms[row], 100.0F * (float)(row + 1), 1e-4F);
        ck_assert_float_eq_tol(z[row * stride], -1, 1e-6F);
    }
    pages_free(z, bytes);
}
