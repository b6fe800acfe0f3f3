/* A vocabulary in shards gives the whole row's results. */
#include "harness/suite.h"

enum { MOST_SHARDS = 4 };

/* The job for classes `first` to `end` - 1 of a call. */
static loss_job slice(const call *c, size_t first, size_t end)
{
    grid from[ARRAYS];
    for (array a = 0; a < ARRAYS; a++) {
        from[a] = c->buffer[a];
        from[a].start = grid_at(&from[a], 0, first);
        from[a].strided = from[a].start;
    }
    loss_job job = c->job;
    job.classes = end - first;
    job.prediction = input_of(&from[PREDICTION]);
    job.target = input_of(&from[TARGET]);
    job.gradient = output_of(&from[GRADIENT]);
    job.hessian = output_of(&from[HESSIAN]);
    return job;
}

/* Shard i has the classes from cuts[i] to cuts[i + 1] - 1. */
static void judge_sharded(problem p, answer exact, const layout *l, const size_t *cuts,
                          size_t shards)
{
    layout without_entropy = *l;
    without_entropy.outputs = (l->outputs ? l->outputs : ~0U) & ~BIT(ENTROPIES);
    call *c = call_new(&p, &without_entropy);
    const size_t block = p.rows * LOSS_SHARD_STATISTICS;
    double *statistics = allocate_guarded(shards * block * sizeof(double));
    double value = NAN;
    for (size_t i = 0; i < 2 * shards; i++) {
        const size_t s = i % shards;
        const loss_job job = slice(c, cuts[s], cuts[s + 1]);
        const loss_shard shard = {sizeof shard, .first_class = cuts[s], .vocabulary = p.classes};
        if (i < shards) {
            REQUIRE_OK(loss_shard_scan(&job, &shard, statistics + s * block, &c->options));
            REQUIRE(call_kept_inputs(c), "a scan wrote a gradient");
            continue;
        }
        REQUIRE_OK(loss_shard_finish(&job, &shard, shards, statistics, &c->options));
        REQUIRE(!job.value || isnan(value) || *job.value == value, "the shards' values differ");
        value = job.value ? *job.value : NAN;
    }
    require_no_fault(call_judge(c, &exact));
    problem_release(&p);
}

TEST_EACH(random_options_and_cuts, 8)
{
    uint64_t state = _i;
    for (uint64_t seed = 0; seed < (quick() ? 2 : 60); seed++) {
        const feature_set features = random_bits(&state) & random_bits(&state) & ~DIRECTED;
        const size_t shards = 1 + random_below(&state, MOST_SHARDS);
        const size_t most = _i & 2 && !quick() ? 100 : 6;
        size_t cuts[MOST_SHARDS + 1] = {0};
        for (size_t i = 0; i < shards; i++)
            cuts[i + 1] = cuts[i] + 1 + random_below(&state, most);
        const size_t rows = 1 + random_below(&state, _i & 2 ? 4 : 20);
        const problem p =
            problem_random(SOFTMAX_CE, real_type(_i), rows, cuts[shards], features, seed);
        layout l = _i & 4 ? layout_random(&p, &state) : (layout){0};
        l.accumulates = seed % 3 == 1 && !l.overwritten;
        const answer exact = p.features & EXTREME ? reference_with_flushing(&p) : reference(&p);
        judge_sharded(p, exact, &l, cuts, shards);
    }
}

TEST_EACH(a_language_models_vocabulary, 2)
{
    const size_t classes = quick() ? 900 : 50257;
    problem p = problem_random(SOFTMAX_CE, real_type(_i), 3, classes, LABELS | SMOOTHING, 1);
    judge_sharded(p, reference(&p), &(layout){0}, (size_t[]){0, classes / 3, classes}, 2);
}

TEST_EACH(a_mean_ignores_the_scale_of_its_weights, 16)
{
    const int exponents[] = {-900, -166, -126, 126, 133, 900};
    const array weights = _i & 2 ? CLASS_WEIGHT : SAMPLE_WEIGHT;
    const feature_set features =
        ROW_WEIGHTS | CLASS_WEIGHTS | (_i & 4 ? LABELS : 0) | (_i & 8 ? SMOOTHING : 0);
    for (size_t i = 0; i < COUNT(exponents); i++) {
        problem p = problem_random(SOFTMAX_CE, real_type(_i), 5, 9, features, i);
        const answer exact = reference(&p);
        grid *v = &p.input[weights];
        v->type = LOSS_FLOAT64;
        for (size_t k = 0; k < v->count; k++)
            v->data[k] = ldexp(v->data[k], exponents[i]);
        judge_sharded(p, exact, &(layout){.outputs = FIRST_ORDER | BIT(HESSIAN)},
                      (size_t[]){0, 4, 9}, 2);
    }
}

/* Two shards of two classes, with the first class labelled. */
static const double rows[][4] = {
    {20, 0, 0, 0},
    {0, 1, 1, 1},
    {0, 1, -INFINITY, -INFINITY},
    {-INFINITY, -INFINITY, 0, 1},
    {-INFINITY, -INFINITY, -INFINITY, -INFINITY},
    {INFINITY, 0, 0, 1},
    {INFINITY, 0, INFINITY, 1},
    {0, 1, NAN, 2},
    {0, 1, 1000, 999},
};

TEST(special_rows)
{
    for (size_t i = 0; i < 4 * COUNT(rows); i++) {
        problem p = problem_new(SOFTMAX_CE, real_type(i), 1, 4);
        memcpy(p.input[PREDICTION].data, rows[i / 4], sizeof *rows);
        problem_add(&p, LABEL, PER_ROW, LOSS_INT64);
        p.options.label_smoothing = i & 2 ? 0.1 : 0;
        judge_sharded(p, reference(&p), &(layout){0}, (size_t[]){0, 2, 4}, 2);
    }
}
