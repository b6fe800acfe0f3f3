/* Bad input gets a status and a message that names the cause, and changes no input. */
#include "harness/suite.h"

#include <stdio.h>

/* Runs a call that is valid but for what `change` does to its `job` and `options`. */
#define REFUSED(p, change, word)                  \
    do {                                          \
        call *c = call_new(p, &(layout){0});      \
        loss_job *job = &c->job;                  \
        loss_options *options = &c->options;      \
        (void)job, (void)options, (void)(change); \
        REQUIRE_INVALID(call_run(c), word);       \
        ck_assert(call_kept_inputs(c));           \
    } while (0)

static problem small(loss_id id, feature_set features)
{
    return problem_exactly(&losses[id], LOSS_FLOAT32, 4, 3, features, 1);
}

TEST(bad_jobs)
{
    problem p = small(ID_softmax_cross_entropy, LABELS);
    REQUIRE_INVALID(loss_evaluate(NULL, NULL), "job");
    REFUSED(&p, job->size = 0, "size");
    REFUSED(&p, job->function = 0, "function");
    REFUSED(&p, job->function = 200, "200");
    REFUSED(&p, job->function = -1, "function");
    REFUSED(&p, job->function = LOSS_HUBER, "activation");
    REFUSED(&p, job->function = LOSS_KL_DIVERGENCE, "label");
    REFUSED(&p, job->activation = LOSS_LOG_SOFTMAX, "activation");
    REFUSED(&p, job->activation = 9, "activation");
    REFUSED(&p, job->reserved = 1, "reserved");
    REFUSED(&p, job->classes = 0, "classes");
    REQUIRE_INVALID(
        loss_softmax_ce_f32(1, (size_t)1 << 31, &(float){0}, &(int64_t){0}, NULL, NULL, NULL),
        SIZE_MAX > UINT32_MAX ? "classes" : "too large");
    REFUSED(&p, job->outer = SIZE_MAX / 2, "too large");
    REFUSED(&p, job->inner = SIZE_MAX / 16, "too large");
    REFUSED(&p, job->outer = job->inner = 1 << 20,
            SIZE_MAX > UINT32_MAX ? "the limit is 1099511627776 elements" : "too large");
    REFUSED(&p, job->prediction.data = NULL, "prediction");
    REFUSED(&p, job->prediction.type = LOSS_DEFAULT_TYPE, "prediction");
    REFUSED(&p, job->prediction.type = LOSS_INT32, "prediction");
    REFUSED(&p, job->prediction.type = 99, "prediction");
    REFUSED(&p, (job->prediction.strided = 1, job->prediction.stride[0] = PTRDIFF_MAX),
            "prediction");
    REFUSED(&p, job->label.data = NULL, "target");
    REFUSED(&p, job->target = job->prediction, "label");
    REFUSED(&p, job->label.type = LOSS_FLOAT32, "label");
    REFUSED(&p, job->gradient.type = LOSS_INT32, "gradient");
    REFUSED(&p, job->gradient.strided = 1, "gradient");
    REFUSED(&p, job->prediction.stride[0] = 4, "strided");
    REFUSED(&p, job->arg_max.type = LOSS_FLOAT32, "arg_max");
    REFUSED(&p, (job->activation = LOSS_SIGMOID, job->arg_max.data = NULL), "log_sum_exp");
    REFUSED(&p, (job->activation = LOSS_SIGMOID, job->log_sum_exp.data = NULL), "arg_max");
    REFUSED(&p, (job->direction = job->prediction, job->hessian.data = NULL), "direction");
    REFUSED(&p, options->size = 0, "size");
    REFUSED(&p, options->reserved = 1, "reserved");
    REFUSED(&p, options->flags = 1U << 20, "flags");
    REFUSED(&p, options->reduction = 4, "reduction");
    REFUSED(&p, (options->reduction = LOSS_SUM, options->divisor = 2), "divisor");
    REFUSED(&p, (options->class_weight = (loss_input){job->prediction.data, 99}), "class_weight");
    REFUSED(&p, (options->sample_weight = (loss_input){job->prediction.data, 0, 1, {3, 1}}),
            "sample_weight");
    REQUIRE_INVALID(loss_mse_f32(1, NULL, &(float){0}, &(double){0}, NULL, NULL), "prediction");
    REQUIRE_INVALID(loss_mse_f32(1, &(float){0}, NULL, &(double){0}, NULL, NULL), "target");
}

TEST(overlaps)
{
    problem p = small(ID_mse, ELEMENT_WEIGHTS);
    REFUSED(&p, job->gradient.data = (float *)job->prediction.data - 1, "overlap");
    REFUSED(&p, job->gradient.data = (char *)job->target.data - 1, "overlap");
    REFUSED(&p, job->gradient.data = (void *)options->sample_weight.data, "overlap");
    REFUSED(&p, job->gradient.data = job->hessian.data, "overlap");
    REFUSED(&p, job->terms.data = job->gradient.data = (void *)job->prediction.data, "overlap");
    REFUSED(&p, (job->gradient = (loss_output){(void *)job->prediction.data, LOSS_FLOAT16}),
            "overlap");
    REFUSED(&p, (job->gradient = (loss_output){(void *)job->prediction.data, 0, 1, {1, 4}}),
            "overlap");
    REFUSED(&p, (job->gradient = (loss_output){job->gradient.data, 0, 1, {1, 1}}), "gradient");
}

/* Columns of one table share an address range, but no element. */
TEST(interleaved_arrays_do_not_overlap)
{
    float table[3][3] = {{1, 0}, {2, 0}, {3, 0}};
    loss_job job = job_of(OBJECTIVE(half_squared_error), 3, 1,
                          (loss_input){table, LOSS_FLOAT32, 1, {3}}, NULL);
    job.target = (loss_input){&table[0][1], 0, 1, {3}};
    job.gradient = (loss_output){&table[0][2], 0, 1, {3}};
    REQUIRE_OK(loss_evaluate(&job, &summed));
    ck_assert(table[0][2] == 1 && table[1][2] == 2 && table[2][2] == 3);
}

/* NaN, and what lies beyond each end of its bounds. 0 would mean that it is not set. */
static void require_bounds(problem *p, size_t option)
{
    const option_entry *o = &option_catalogue[option];
    const double bad[] = {NAN, o->low > -DBL_MAX ? o->low - 0.25 : -INFINITY,
                          o->high < DBL_MAX ? 2 * o->high + 0.5 : INFINITY, -INFINITY, INFINITY};
    for (size_t i = 0; i < COUNT(bad); i++) {
        if (bad[i] >= o->low && bad[i] <= o->high)
            continue;
        char text[32];
        *option_field(&p->options, option) = bad[i];
        (void)snprintf(text, sizeof text, "%g", bad[i]);
        REFUSED(p, 0, o->name);
        REFUSED(p, 0, text);
    }
}

TEST_EACH(options_out_of_range_or_out_of_place, OPTION_COUNT)
{
    const feature_set feature = UINT64_C(1) << _i;
    if (feature == TAKES(entropy_weight)) /* which random problems do not have */
        return;
    for (const objective *l = losses; l < losses + LOSS_COUNT; l++) {
        const bool applies = features_of(l) & feature;
        problem p = problem_exactly(l, LOSS_FLOAT32, 2, 2, applies ? 0 : feature, _i);
        if (!applies)
            REFUSED(&p, 0, option_catalogue[_i].name);
        else if (option_catalogue[_i].bounds)
            require_bounds(&p, _i);
        problem_release(&p);
    }
}

TEST(factors_beyond_float)
{
    problem p = small(ID_l1, 0);
    REFUSED(&p, options->gradient_scale = -1e39, "gradient_scale");
    REFUSED(&p, options->divisor = 1e-39, "divisor");
    REFUSED(&p, (options->gradient_scale = 1e20, options->divisor = 1e-20), "divisor");
}

TEST(options_that_contradict_each_other)
{
    problem p = small(ID_binary_cross_entropy_with_logits, POS_WEIGHT_ARRAY);
    REFUSED(&p, options->pos_weight = 2, "pos_weight");
    p = small(ID_quantile, LEVEL_ARRAY);
    REFUSED(&p, options->level = 0.5, "level");
    REFUSED(&p, options->ignore_label = -100, "ignore_label");
    p = small(ID_mse, LABELS | ELEMENT_WEIGHTS);
    REFUSED(&p, 0, "sample_weight");
}

static const struct bad_case {
    loss_id id;
    feature_set features;
    array array;
    double bad;
    double power;
} bad_data[] = {
    {ID_softmax_cross_entropy, LABELS, LABEL, 70},
    {ID_softmax_cross_entropy, LABELS, LABEL, -1},
    {ID_softmax_cross_entropy, LABELS | CLASS_WEIGHTS | SUMMED, LABEL, 0x1p32},
    {ID_nll, LABELS | SUMMED, LABEL, -0x1p32},
    {ID_hinge, LABELS, LABEL, 70},
    {ID_binary_cross_entropy, 0, PREDICTION, 1.5},
    {ID_binary_cross_entropy, HARD_TARGETS, PREDICTION, -0.25},
    {ID_binary_cross_entropy, HARD_TARGETS, PREDICTION, INFINITY},
    {ID_categorical_cross_entropy, 0, PREDICTION, INFINITY},
    {ID_categorical_cross_entropy, LABELS, PREDICTION, -2.5},
    {ID_binary_cross_entropy, 0, TARGET, 1.25},
    {ID_binary_cross_entropy_with_logits, HARD_TARGETS, TARGET, -1},
    {ID_binary_cross_entropy_with_logits, SMOOTHING, TARGET, 1.25},
    {ID_softmax_binary_cross_entropy, 0, TARGET, 1.25},
    {ID_sigmoid_focal, 0, TARGET, 1.25},
    {ID_kl_divergence, 0, TARGET, -0.25},
    {ID_poisson, 0, TARGET, -0.25},
    {ID_gamma, 0, TARGET, 0},
    {ID_tweedie, 0, TARGET, -0.25},
    {ID_tweedie, 0, TARGET, 0, 3},
    {ID_l1, ROW_WEIGHTS, SAMPLE_WEIGHT, -0.25},
    {ID_l1, ELEMENT_WEIGHTS, SAMPLE_WEIGHT, -0.25},
    {ID_softmax_cross_entropy, LABELS | ROW_WEIGHTS, SAMPLE_WEIGHT, -0.25},
    {ID_softmax_cross_entropy, CLASS_WEIGHTS, CLASS_WEIGHT, -0.25},
    {ID_binary_cross_entropy_with_logits, POS_WEIGHT_ARRAY, POS_WEIGHTS, -0.25},
    {ID_binary_cross_entropy_with_logits, POS_WEIGHT_ARRAY, POS_WEIGHTS, INFINITY},
    {ID_quantile, LEVEL_ARRAY, LEVELS, 1.25},
};

static void require_parts(const call *c, array a)
{
    const problem *p = c->problem;
    const extent e = p->input[a].extent;
    const loss_error *error = loss_last_error_parts();
    ck_assert_int_eq(error->status, LOSS_INVALID_DATA);
    ck_assert_str_eq(error->argument, array_names[a]);
    ck_assert_int_eq(error->row, e & PER_ROW ? (int64_t)p->rows - 1 : -1);
    ck_assert_int_eq(error->class_index, e & PER_CLASS ? (int64_t)p->classes - 1 : -1);
    ck_assert_str_eq(strstr(loss_last_error(), "] ") + 2, error->reason);
}

/* The bad value comes last, when a careless in-place call would have overwritten all the rest. */
TEST_EACH(bad_values_in_arrays, COUNT(bad_data))
{
    const struct bad_case *given = &bad_data[_i];
    for (size_t i = 0; i < 4 && !skipped(i + _i, 1 + 3 * (i > 0)); i++) {
        const size_t rows = quick() ? 8 : i & 2 ? 88 : 1234;
        problem p = problem_random(&losses[given->id], real_type(i), rows, i & 2 ? 70 : 3,
                                   given->features, i);
        grid *v = &p.input[given->array];
        p.options.power = given->power;
        p.input[LABEL].type = LOSS_INT64;
        for (size_t k = 0; k < rows * p.classes && p.options.power > 0; k++)
            p.input[TARGET].data[k] = 1;
        if (p.input[LABEL].data)
            p.input[LABEL].data[rows - 1] = (double)p.classes - 1;
        v->data[v->count - 1] = given->bad;
        const char *name = given->array == PREDICTION ? "logit" : array_names[given->array];
        char value[32], index[32];
        (void)snprintf(value, sizeof value, "%.10g", given->bad);
        (void)snprintf(index, sizeof index, "%zu", (v->extent & PER_ROW ? rows : p.classes) - 1);

        const layout layouts[] = {{0},
                                  {.outputs = BIT(VALUE)},
                                  {.outputs = BIT(GRADIENT), .overwritten = BIT(PREDICTION)},
                                  {rows, .overwritten = BIT(PREDICTION)},
                                  {.accumulates = true}};
        for (size_t k = 0; k < COUNT(layouts); k++) {
            call *c = call_new(&p, &layouts[k]);
            const loss_status status = call_run(c);
            REQUIRE_BAD_DATA(status, name);
            REQUIRE_BAD_DATA(status, value);
            REQUIRE_BAD_DATA(status, index);
            require_parts(c, given->array);
            ck_assert(call_kept_inputs(c));
        }
        problem_release(&p);
    }
}

TEST(a_bad_argument_has_no_index)
{
    problem p = small(ID_huber, 0);
    REFUSED(&p, options->delta = -1, "delta");
    const loss_error *error = loss_last_error_parts();
    ck_assert_int_eq(error->status, LOSS_INVALID_ARGUMENT);
    ck_assert_str_eq(error->argument, "delta");
    ck_assert_str_eq(error->reason, loss_last_error() + strlen("delta "));
    ck_assert(error->row == -1 && error->class_index == -1);
}

/* Each call has a meaning, which it keeps without the flag. */
TEST_EACH(mistakes_are_refused_on_request, LOSSES)
{
    const objective *l = &losses[_i];
    for (size_t i = 0; i < 4; i++) {
        const bool hard = i & 2;
        problem p = problem_random(l, real_type(i), 19, hard ? 2 : 1, hard ? HARD_TARGETS : 0, i);
        if (HAS_TRAIT(l, margin) && hard)
            p.input[TARGET].data[0] = -1;
        const bool mistaken = !hard && (l->activation == LOSS_SOFTMAX || HAS_TRAIT(l, margin));
        call *c = call_new(&p, &(layout){.overwritten = BIT(PREDICTION)});
        c->options.flags |= LOSS_REFUSE_MISTAKES;
        if (!mistaken)
            REQUIRE_OK(call_run(c));
        else if (HAS_TRAIT(l, margin))
            REQUIRE_BAD_DATA(call_run(c), "target[");
        else
            REQUIRE_INVALID(call_run(c), "softmax");
        ck_assert(!mistaken || call_kept_inputs(c));
        verify_in(p, &(layout){0}, 1);
    }
}

TEST(bad_activation_jobs)
{
    problem p = small(ID_softmax, DIRECTED);
    REQUIRE_INVALID(loss_activate(NULL, NULL), "job");
    REQUIRE_INVALID(loss_activate(&(loss_activation_job){0}, NULL), "size");
    REFUSED(&p, job->activation = LOSS_IDENTITY, "activation");
    REFUSED(&p, job->activation = 4, "activation");
    REFUSED(&p, job->classes = 0, "classes");
    REFUSED(&p, job->prediction.data = NULL, "logit");
    REFUSED(&p, job->prediction.type = LOSS_UINT8, "logit");
    REFUSED(&p, job->direction.type = 99, "upstream");
    REFUSED(&p, job->gradient.type = LOSS_INT64, "output");
    REFUSED(&p, job->gradient.data = NULL, "output");
    REFUSED(&p, job->gradient.data = (float *)job->direction.data - 1, "overlap");
}

TEST(bad_shards)
{
    problem p = small(ID_softmax_cross_entropy, LABELS);
    call *c = call_new(&p, &(layout){.outputs = BIT(VALUE) | BIT(HESSIAN)});
    double block[4 * LOSS_SHARD_STATISTICS];
    const loss_shard whole = {sizeof whole, .vocabulary = 3};
    const loss_shard beyond = {sizeof whole, .first_class = 2, .vocabulary = 4};
    const loss_shard part = {sizeof whole, .vocabulary = 6};
    loss_job job = c->job;
    REQUIRE_INVALID(loss_shard_scan(&job, NULL, block, NULL), "shard");
    REQUIRE_INVALID(loss_shard_scan(&job, &(loss_shard){0}, block, NULL), "size");
    REQUIRE_INVALID(loss_shard_scan(&job, &beyond, block, NULL), "vocabulary");
    REQUIRE_INVALID(loss_shard_scan(&job, &whole, NULL, NULL), "statistics");
    REQUIRE_OK(loss_shard_scan(&job, &part, block, NULL));
    REQUIRE_INVALID(loss_shard_finish(&job, &whole, 0, block, NULL), "shards");
    REQUIRE_INVALID(loss_shard_finish(&job, &whole, 1, NULL, NULL), "statistics");
    REQUIRE_BAD_DATA(loss_shard_finish(&job, &part, 1, block, NULL), "vocabulary");
    REQUIRE_INVALID(loss_shard_scan(&job, &(loss_shard){sizeof whole, 1, 0, 3}, block, NULL),
                    "reserved");
    REQUIRE_INVALID(loss_shard_scan(&job, &(loss_shard){sizeof whole, 0, 0, SIZE_MAX}, block, NULL),
                    "vocabulary");
    job.direction = job.prediction;
    REQUIRE_INVALID(loss_shard_scan(&job, &whole, block, NULL), "direction");
    job = c->job;
    job.activation = LOSS_SIGMOID;
    REQUIRE_INVALID(loss_shard_scan(&job, &whole, block, NULL), "softmax");
    job = c->job;
    job.label = (loss_input){(int64_t[]){0, 5, 6, 0}};
    ck_assert_int_eq(loss_shard_scan(&job, &part, block, NULL), LOSS_INVALID_DATA);
}

TEST(shards_must_agree)
{
    const float logit[] = {0, 1, 9, 2};
    int64_t best = 0;
    double blocks[2][LOSS_SHARD_STATISTICS];
    loss_job job = job_of(SOFTMAX_CE, 1, 2, (loss_input){logit, LOSS_FLOAT32}, &(int64_t){3});
    job.value = &(double){0};
    const loss_shard low = {sizeof low, .vocabulary = 4};
    const loss_shard high = {sizeof low, .first_class = 2, .vocabulary = 4};
    const double *gathered = (const double *)blocks;
    REQUIRE_OK(loss_shard_scan(&job, &low, blocks[1], NULL));
    job.prediction.data = logit + 2;
    REQUIRE_OK(loss_shard_scan(&job, &low, blocks[0], NULL));
    REQUIRE_BAD_DATA(loss_shard_finish(&job, &low, 2, gathered, NULL), "first_class");

    REQUIRE_OK(loss_shard_scan(&job, &high, blocks[0], NULL));
    REQUIRE_OK(loss_shard_finish(&job, &high, 2, gathered, NULL));
    ck_assert_double_eq_tol(*job.value, log(1 + exp(1) + exp(9) + exp(2)) - 2, 1e-6);
    const loss_options others[] = {{sizeof *others, .label_smoothing = 0.1},
                                   {sizeof *others, .temperature = 2},
                                   {sizeof *others, .softcap = 30},
                                   {sizeof *others, .ignore_label = 3},
                                   {sizeof *others, .class_weight = {logit}}};
    for (size_t i = 0; i < COUNT(others); i++)
        ck_assert_int_eq(loss_shard_finish(&job, &high, 2, gathered, &others[i]),
                         LOSS_INVALID_DATA);
    job.arg_max.data = &best;
    REQUIRE_BAD_DATA(loss_shard_finish(&job, &high, 2, gathered, NULL), "arg_max");
}

/* The second shard is scanned with one label, or one class weight, that differs. */
TEST_EACH(shards_must_share_labels_and_class_weights, 3)
{
    const float logit[2][2] = {{0, 1}, {9, 2}};
    const int64_t label[2][2] = {{3, 0}, {3, _i == 1}};
    const float weight[2][4] = {{1, 2, 3, 4}, {1, 2, 3, _i == 2 ? 5 : 4}};
    double value = 0, statistics[2][2 * LOSS_SHARD_STATISTICS];
    for (size_t step = 0; step < 4; step++) {
        const size_t s = step % 2;
        loss_job job = job_of(SOFTMAX_CE, 2, 2, (loss_input){logit, LOSS_FLOAT32}, label[s]);
        job.value = &value;
        const loss_shard shard = {sizeof shard, .first_class = 2 * s, .vocabulary = 4};
        const loss_options options = {sizeof options, .class_weight = {weight[s]}};
        if (step < 2)
            REQUIRE_OK(loss_shard_scan(&job, &shard, statistics[s], &options));
        else
            require_error(loss_shard_finish(&job, &shard, 2, (double *)statistics, &options),
                          _i ? LOSS_INVALID_DATA : LOSS_OK,
                          (const char *[]){"", "label[1]", "class_weight"}[_i]);
    }
}

static loss_status do_nothing(void *context) { return context ? LOSS_INVALID_DATA : LOSS_OK; }

TEST(bad_teams)
{
    loss_pool *team = NULL, *pool = pool_of(1);
    REQUIRE_INVALID(loss_team_create(0, &team), "threads");
    ck_assert_int_eq(loss_team_create(2, NULL), LOSS_INVALID_ARGUMENT);
    REQUIRE_OK(loss_team_create(2, &team));
    REQUIRE_INVALID(loss_team_run(NULL, 0, 1, do_nothing, NULL), "team");
    REQUIRE_INVALID(loss_team_run(pool, 0, 1, do_nothing, NULL), "team");
    REQUIRE_INVALID(loss_team_run(team, 0, 1, NULL, NULL), "call");
    REQUIRE_INVALID(loss_team_run(team, 1, 1, do_nothing, NULL), "index");
    REQUIRE_INVALID(loss_team_run(team, 0, 3, do_nothing, NULL), "count 3");
    REQUIRE_OK(loss_team_run(team, 0, 1, do_nothing, NULL));
    loss_pool_destroy(team);
}

TEST(bad_pools)
{
    loss_pool *pool = NULL;
    REQUIRE_INVALID(loss_pool_create(0, &pool), "threads");
    REQUIRE_INVALID(loss_pool_create(1025, &pool), "1025");
    REQUIRE_INVALID(loss_pool_create(2, NULL), "pool");
    ck_assert_ptr_null(pool);
}
