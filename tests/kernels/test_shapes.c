/* Every tail, and each size at which the library changes its method. */
#include "harness/suite.h"

static bool works_by_row(const objective *l)
{
    return has_row_terms(l) || l->activation >= LOSS_SOFTMAX;
}

/* Up to four of the widest vectors. Each array ends at a guard page, or one byte before it. */
TEST_EACH(every_length, LOSS_COUNT)
{
    const objective *l = &losses[_i];
    const feature_set data[] = {0, HARD_TARGETS, ROW_WEIGHTS};
    for (size_t n = 0; n <= 66; n++)
        for (size_t i = 0; i < 2 && !skipped(n + 7 * (size_t)_i, 31); i++) {
            const feature_set features = data[n % 3];
            verify(problem_random(l, real_type(i), n, works_by_row(l) ? 2 : 1, features, n), 1);
            if (n && works_by_row(l) && (n + i) % 2)
                verify(problem_random(l, real_type(i), 1, 64 + n, features, n), 1);
        }
}

TEST_EACH(every_narrow_row, 2)
{
    for (size_t classes = 1; classes <= 70; classes++) {
        const size_t rows = classes % 2 ? 17 : 35;
        if (skipped(classes - 1, 9))
            continue;
        verify(problem_random(SOFTMAX_CE, real_type(_i), quick() ? 3 : rows, classes,
                              classes % 3 ? LABELS : 0, classes),
               1);
    }
}

static const struct {
    size_t rows, classes, inner;
} shapes[] = {
    {1100, 1, 1},  {1100, 3, 1}, {1100, 3, 1100}, {1100, 3, 275}, {300, 10, 2},  {66, 32, 33},
    {20, 64, 1},   {20, 65, 1},  {20, 65, 20},    {6, 1000, 1},   {6, 1000, 3},  {2, 4099, 1},
    {40000, 1, 1}, {9000, 5, 1}, {9000, 5, 3000}, {2, 50257, 1},  {2, 20011, 2},
};

/* Many tiles and many chunks. */
TEST_EACH(many_tiles, LOSS_COUNT)
{
    const objective *l = &losses[_i];
    uint64_t state = _i;
    for (size_t i = 0; i < COUNT(shapes); i++) {
        if (quick() ? i != (size_t)_i % 12 || _i % 4 != 3
                    : l != SOFTMAX_CE && (i + _i) % (works_by_row(l) ? 2 : 5))
            continue;
        const feature_set choices[] = {0, HARD_TARGETS, LABELS, random_bits(&state) & ~EXTREME,
                                       random_bits(&state) & random_bits(&state)};
        const feature_set features = choices[random_below(&state, COUNT(choices))];
        const size_t inner = shapes[i].inner;
        const problem p = problem_random(l, real_type(random_bits(&state)), shapes[i].rows,
                                         shapes[i].classes, features, i);
        verify_in(
            p, LIST(layout, {inner}, {inner, .outputs = FIRST_ORDER}, layout_random(&p, &state)));
    }
}

TEST_EACH(wide_softmax, 8)
{
    const feature_set features[] = {LABELS, LABELS | SMOOTHING | CLASS_WEIGHTS, MASKS,
                                    LABELS | DIRECTED |
                                        (SOFTMAX_CE->options & ~features_of(&losses[ID_nll]))};
    const size_t rows = quick() ? 1 : 2;
    if (skipped(_i, 7))
        return;
    verify_in(problem_random(SOFTMAX_CE, real_type(_i), rows, quick() ? 9000 : 250000,
                             features[_i / 2], _i),
              LIST(layout, {.outputs = FIRST_ORDER}, {rows}));
}

/* Class-major panels, as segmentation has them. */
TEST_EACH(many_rows_of_many_classes, 2)
{
    const size_t rows = quick() ? 4 : 280;
    verify_in(problem_random(SOFTMAX_CE, real_type(_i), rows, 150, _i ? LABELS : 0, _i),
              LIST(layout, {rows}, {rows / 2, .outputs = FIRST_ORDER}));
}

static const struct {
    loss_id id;
    loss_type type;
    feature_set features;
    size_t rows, classes;
} large[] = {
    /* Rows too long for the library to keep their exponentials. */
    {ID_softmax_cross_entropy, LOSS_FLOAT32, LABELS, 1, 2200003},
    {ID_softmax_cross_entropy, LOSS_FLOAT64, SOFTCAP | DIRECTED, 1, 1100003},
    {ID_kl_divergence_with_logits, LOSS_FLOAT64, TEMPERATURE, 1, 1100003},
    {ID_softmax_binary_cross_entropy, LOSS_FLOAT64, LABELS, 1, 1100003},
    {ID_softmax, LOSS_FLOAT64, DIRECTED, 1, 1100003},
    /* Outputs of over 16 MB, which bypass the cache. */
    {ID_mse, LOSS_FLOAT32, 0, 4200003, 1},
    {ID_binary_cross_entropy_with_logits, LOSS_FLOAT64, HARD_TARGETS, 2100003, 1},
    {ID_softmax_cross_entropy, LOSS_FLOAT64, LABELS, 21, 100003},
};

TEST_EACH(millions_of_elements, quick() ? 0 : COUNT(large))
{
    problem p = problem_random(&losses[large[_i].id], large[_i].type, large[_i].rows,
                               large[_i].classes, large[_i].features, _i);
    p.input[PREDICTION].data[p.rows * p.classes - 1000] = 9; /* a late maximum */
    const layout layouts[] = {
        {.outputs = FIRST_ORDER},
        {.outputs = p.rows == 1 ? 0 : BIT(GRADIENT), .overwritten = BIT(PREDICTION), .gap = 3},
        {.outputs = BIT(TERMS) | BIT(GRADIENT) | BIT(HESSIAN), .gap = 8},
    };
    verify_in(p, layouts, p.classes == 1 ? 3 : 2);
}

/* Rows that lie far apart are streamed like a large output, and so even an emulator can try it. */
TEST_EACH(streamed_outputs_equal_cached_ones, 4)
{
    enum { ROWS = 3, CLASSES = 2500, FAR = (1 << 21) + 5 };
    static float z[ROWS * CLASSES], t[ROWS * CLASSES], near[2][ROWS * CLASSES];
    for (size_t i = 0; i < COUNT(z); i++) {
        z[i] = (float)(i % 101) / 8 - 6;
        t[i] = (float)(i % 3) / 2;
    }
    const objective *l = _i % 2 ? OBJECTIVE(binary_cross_entropy_with_logits) : OBJECTIVE(mse);
    loss_job job = job_of(l, ROWS, CLASSES, (loss_input){z, LOSS_FLOAT32}, t);
    job.gradient.data = near[0];
    job.hessian.data = near[1];
    REQUIRE_OK(loss_evaluate(&job, NULL));

    unsigned char *far = allocate((size_t)ROWS * FAR, sizeof(float));
    unsigned char *outputs[] = {far + _i / 2, far + _i / 2 + sizeof(float) * (CLASSES + 1)};
    job.gradient = (loss_output){outputs[0], .strided = 1, .stride = {FAR, 1}};
    job.hessian = (loss_output){outputs[1], .strided = 1, .stride = {FAR, 1}};
    REQUIRE_OK(loss_evaluate(&job, NULL));
    const size_t bytes = sizeof(float) * CLASSES;
    for (size_t k = 0; k < 2; k++)
        for (size_t row = 0; row < ROWS; row++) {
            const unsigned char *streamed = outputs[k] + sizeof(float) * FAR * row;
            ck_assert_mem_eq(streamed, near[k] + row * CLASSES, bytes);
            ck_assert_mem_eq(streamed + bytes, &(float){0}, sizeof(float));
        }
}
