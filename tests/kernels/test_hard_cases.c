/* Kinds of fault that other libraries have had, with results from mpmath. They test the reference
 * as much as the library. */
#include "harness/suite.h"
#include "reference/memory.h"

#define BCE LOSS_BINARY_CROSS_ENTROPY
#define CE LOSS_CATEGORICAL_CROSS_ENTROPY
#define F32 LOSS_FLOAT32
#define F64 LOSS_FLOAT64
#define LN2 0.69314718055994531

/* clang-format off */
static const struct hard_case {
    const char *kind;
    loss_function function;
    loss_activation activation;
    loss_type type;
    size_t rows, classes;
    double z[4], t[4], value, gradient[4];
    bool labelled; /* t holds labels */
    double sample_weight[2], class_weight[2];
    loss_options options;
} cases[] = {
    {"the worked example", CE, 0, F64, 1, 3, {0.2, 0.7, 0.1}, {0, 1, 0},
     0.35667494393873245, {0, -1 / 0.7, 0}},
    {"a shared offset", CE, LOSS_SOFTMAX, F32, 1, 2, {0x1p25, 0x1p25}, {0},
     LN2, {-0.5, 0.5}, true},
    {"a confident prediction", CE, LOSS_SOFTMAX, F32, 1, 2, {20, 0}, {0},
     2.0611536203143807e-9, {-2.0611536181902036e-9, 2.0611536181902036e-9}, true},
    {"sigmoid - 1 cancels", BCE, LOSS_SIGMOID, F64, 1, 1, {40}, {1},
     4.248354255291589e-18, {-4.248354255291589e-18}},
    {"1 - sigmoid cancels", BCE, LOSS_SIGMOID, F64, 1, 1, {-40}, {0},
     4.248354255291589e-18, {4.248354255291589e-18}},
    {"exp overflows", BCE, LOSS_SIGMOID, F64, 1, 1, {-800}, {1}, 800, {-1}},
    {"an option brings overflow back", BCE, LOSS_SIGMOID, F32, 1, 1, {-128}, {1}, 384, {-3},
     .options.pos_weight = 3},
    {"a rounded softmax", BCE, LOSS_SOFTMAX, F32, 1, 2, {20, 0}, {0, 1},
     40.000000004122307, {1.9999999958776928, -1.9999999958776928}, .options.reduction = LOSS_SUM},
    {"a softmax that underflows", BCE, LOSS_SOFTMAX, F32, 1, 2, {200, 0}, {0, 1}, 400, {2, -2},
     .options.reduction = LOSS_SUM},
    {"a rounded sigmoid", CE, LOSS_SIGMOID, F32, 1, 1, {-200}, {1}, 200, {-1}},
    {"weights that cancel", LOSS_SQUARED_ERROR, 0, F32, 2, 1, {1, 2}, {0}, -3, {2, -4},
     .sample_weight = {1, -1}, .options.reduction = LOSS_SUM},
    {"0 to a negative power", LOSS_SIGMOID_FOCAL, 0, F32, 1, 1, {20}, {1},
     9.3576229495526762e-14, {-1.4036434405041516e-13}, .options.gamma = 0.5},
    {"0 times infinity", CE, LOSS_SOFTMAX, F32, 1, 3, {-INFINITY, 0, 1}, {0, 0, 1},
     0.31326168751822283, {0, 0.26894142136999512, -0.26894142136999512}},
    {"0 log 0", LOSS_KL_DIVERGENCE, 0, F64, 1, 3, {-INFINITY, -2 * LN2, -0.28768207245178093},
     {0, 0.5, 0.5}, 0.14384103622589046, {0, -0.5, -0.5}},
    {"infinity - infinity", BCE, LOSS_SIGMOID, F32, 1, 1, {-INFINITY}, {0.25}, INFINITY, {-0.25}},
    {"certain of 0", BCE, LOSS_SIGMOID, F32, 1, 1, {-INFINITY}, {0}, 0, {0}},
    {"certain of 1", BCE, LOSS_SIGMOID, F32, 1, 1, {INFINITY}, {1}, 0, {0}},
    {"a clip that float cannot hold", BCE, 0, F32, 1, 1, {1}, {1}, 0, {-1}},
    {"a hidden epsilon", BCE, 0, F32, 1, 1, {0x1p-60}, {1}, 41.588830833596719, {-0x1p60}},
    {"a false kink at 0", BCE, LOSS_SIGMOID, F32, 1, 1, {0}, {0}, LN2, {0.5}},
    {"a false kink at -0", BCE, LOSS_SIGMOID, F32, 1, 1, {-0.0}, {0}, LN2, {0.5}},
    {"the end of a parameter's range", LOSS_HUBER, 0, F32, 1, 1, {3}, {0}, 4.5, {3},
     .options.delta = INFINITY},
    {"options that break only together", CE, LOSS_SOFTMAX, F64, 2, 2, {0, 0, 0, 1}, {-100, 1},
     0.32882321355837093, {0, 0, 0.20486296958916219, -0.20486296958916219}, true,
     .class_weight = {1, 3}, .options = {.ignore_label = -100, .label_smoothing = 0.25}},
    {"a target brings overflow back", LOSS_GAMMA, 0, F32, 1, 1, {-90}, {0x1p-100},
     962728357.4902768, {-962728446.4902768}},
    {"a target brings underflow back", LOSS_GAMMA, 0, F32, 1, 1, {88}, {0x1p125},
     88.25753428296639, {0.7424657170336105}},
    {"rows pair up", LOSS_SQUARED_ERROR, 0, F32, 2, 1, {1, 3}, {1, 3}, 0, {0, 0}},
};
/* clang-format on */

static void set(problem *p, array a, extent e, loss_type type, const double *data)
{
    memcpy(problem_add(p, a, e, type), data, rows_of(p, e) * classes_of(p, e) * sizeof *data);
}

/* Makes the published figure the one to reach, even where the contract would promise nothing. */
static void pin(const struct hard_case *h, expected *e, double figure)
{
    const double allowed = 8 * traits(h->type)->epsilon * fabs(figure);
    REQUIRE(e->value == figure || fabs(e->value - figure) <= 1e-15 * fabs(figure),
            "%s: the reference gives %.17g, not %.17g", h->kind, e->value, figure);
    e->tolerance = fmin(e->tolerance, 8 * allowed);
}

TEST_EACH(published_results, COUNT(cases))
{
    const struct hard_case *h = &cases[_i];
    problem p = problem_new(find_loss(h->function, h->activation), h->type, h->rows, h->classes);
    p.options = h->options;
    p.options.size = sizeof p.options;
    set(&p, PREDICTION, PER_ELEMENT, h->type, h->z);
    if (h->labelled)
        set(&p, LABEL, PER_ROW, LOSS_INT64, h->t);
    else
        set(&p, TARGET, PER_ELEMENT, h->type, h->t);
    if (h->sample_weight[0] != 0)
        set(&p, SAMPLE_WEIGHT, PER_ROW, h->type, h->sample_weight);
    if (h->class_weight[0] != 0)
        set(&p, CLASS_WEIGHT, PER_CLASS, h->type, h->class_weight);

    answer exact = reference(&p);
    pin(h, exact.output[VALUE], h->value);
    for (size_t i = 0; i < h->rows * h->classes; i++)
        pin(h, exact.output[GRADIENT] + i, h->gradient[i]);
    const unsigned outputs[] = {0, BIT(VALUE), BIT(GRADIENT), BIT(VALUE) | BIT(GRADIENT)};
    for (size_t i = 0; i < COUNT(outputs); i++)
        require_no_fault(find_fault(&p, &exact, &(layout){.outputs = outputs[i]}));
    answer_free(&exact);
    problem_free(&p);
}

static double mse(size_t n, loss_input prediction, loss_input target, float *gradient)
{
    double value = NAN;
    const loss_job job = {sizeof job,      LOSS_SQUARED_ERROR,       .outer = n,
                          .classes = 1,    .prediction = prediction, .target = target,
                          .value = &value, .gradient = {gradient}};
    REQUIRE_OK(loss_evaluate(&job, NULL));
    return value;
}

TEST(a_float_sum_does_not_stall)
{
    const size_t n = (size_t)1 << 25;
    if (quick())
        return;
    float *gradient = allocate(n, sizeof *gradient);
    const loss_input one = {&(float){1}, F32, 1};
    ck_assert(mse(n, one, (loss_input){&(float){0}, F32, 1}, gradient) == 1);
    for (size_t i = 0; i < n; i++)
        REQUIRE(gradient[i] == 0x1p-24F, "gradient[%zu] is %a", i, gradient[i]);
    free(gradient);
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
    const loss_job job = {sizeof job,
                          CE,
                          LOSS_SOFTMAX,
                          .outer = 3,
                          .classes = 2,
                          .prediction = {z, F32, 1, {(ptrdiff_t)stride, 1}},
                          .label = {(int64_t[3]){0}},
                          .terms = {terms},
                          .gradient = {z, F32, 1, {(ptrdiff_t)stride, 1}}};
    REQUIRE_OK(loss_evaluate(&job, &(loss_options){sizeof(loss_options), .reduction = LOSS_SUM}));
    for (size_t row = 0; row < 3; row++) {
        ck_assert_float_eq_tol(terms[row], 100.0F * (float)(row + 1), 1e-4F);
        ck_assert_float_eq_tol(z[row * stride], -1, 1e-6F);
    }
    pages_free(z, bytes);
}
