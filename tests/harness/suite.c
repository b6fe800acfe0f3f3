#include "harness/suite.h"

bool quick(void)
{
    const char *value = getenv("LOSS_TEST_QUICK");
    return value && strcmp(value, "1") == 0;
}

bool skipped(size_t index, size_t n) { return index % n != 0 && quick(); }

loss_type real_type(size_t index) { return index % 2 ? LOSS_FLOAT64 : LOSS_FLOAT32; }

const loss_options summed = {sizeof summed, .reduction = LOSS_SUM};

void require_no_fault(const char *fault) { REQUIRE(!fault, "%s", fault); }

call *run(const problem *p, layout l)
{
    call *c = call_new(p, &l);
    REQUIRE_OK(call_run(c));
    return c;
}

void require_right(call *c, const answer *exact)
{
    REQUIRE_OK(call_run(c));
    require_no_fault(call_judge(c, exact));
}

void verify_against(problem p, answer exact, const layout *layouts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        require_no_fault(find_fault(&p, &exact, &layouts[i]));
    problem_release(&p);
}

void verify_in(problem p, const layout *layouts, size_t count)
{
    verify_against(p, p.features & EXTREME ? reference_with_flushing(&p) : reference(&p), layouts,
                   count);
}

void verify(problem p, size_t inner)
{
    const layout layouts[] = {
        {inner},
        {inner, .outputs = FIRST_ORDER, .gap = 1},
        {inner, .outputs = BIT(GRADIENT), .overwritten = BIT(PREDICTION)},
        {inner, .outputs = BIT(VALUE)},
        {inner, .outputs = BIT(TERMS)},
        {inner, .outputs = BIT(GRADIENT) | BIT(HESSIAN)},
        {inner, .outputs = FIRST_ORDER},
    };
    verify_in(p, layouts, p.loss->function ? COUNT(layouts) : 3);
}

loss_job job_of(const objective *l, size_t outer, size_t classes, loss_input prediction,
                const void *target)
{
    loss_job job = {sizeof job,     l->function,        l->activation,
                    .outer = outer, .classes = classes, .prediction = prediction};
    (l == SOFTMAX_CE ? &job.label : &job.target)->data = target;
    return job;
}

double value_of(loss_job job, const loss_options *options)
{
    double value = NAN;
    job.value = &value;
    REQUIRE_OK(loss_evaluate(&job, options));
    return value;
}

void require_near(const float *results, const double *right, size_t count, double units)
{
    for (size_t i = 0; i < count; i++)
        REQUIRE(fabs(results[i] - right[i]) <= units * 0x1p-23 * fabs(right[i]),
                "item %zu is %.9g, but should be %.9g", i, results[i], right[i]);
}

void require_error(loss_status status, loss_status wanted, const char *words)
{
    REQUIRE(status == wanted && strstr(loss_last_error(), words),
            "wanted status %d and \"%s\", but got %d and \"%s\"", wanted, words, status,
            loss_last_error());
}

static void destroy_pool(void *pool, size_t bytes)
{
    (void)bytes;
    loss_pool_destroy(pool);
}

loss_pool *pool_of(size_t threads)
{
    loss_pool *pool = NULL;
    REQUIRE_OK(loss_pool_create(threads, &pool));
    return hold(pool, 0, destroy_pool);
}

void use_pool(loss_options *options, loss_pool *pool)
{
    options->parallel_for = loss_pool_parallel_for;
    options->parallel_context = pool;
}

static void backwards(void *tasks, size_t count, loss_task task, void *context)
{
    *(size_t *)tasks += count;
    while (count--)
        task(context, count, count + 1);
}

const size_t *use_backwards_loop(loss_options *options)
{
    options->parallel_for = backwards;
    return options->parallel_context = allocate(1, sizeof(size_t));
}

pthread_t start_thread(void *(*body)(void *), void *context)
{
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    REQUIRE(!pthread_attr_setstacksize(&attributes, (SANITIZED ? 256 : 128) << 10) &&
                !pthread_create(&thread, &attributes, body, context),
            "no thread could start");
    pthread_attr_destroy(&attributes);
    return thread;
}

bool has_vectors(void) { return strcmp(loss_isa(), "scalar") != 0; }

static route_probe probe;

void steer_route(route_id id, bool forced)
{
    *(forced ? &probe.forced : &probe.barred) |= ROUTE_BIT(id);
    probe.taken = 0;
    loss_route_probe = &probe;
}

bool route_ran(route_id id)
{
    probe.forced = probe.barred = 0;
    loss_route_probe = NULL;
    return probe.taken & ROUTE_BIT(id);
}

bool verify_route(route_id id, const problem *p, const layout *l)
{
    answer exact = reference(p);
    steer_route(id, false);
    require_no_fault(find_fault(p, &exact, l));
    REQUIRE(!route_ran(id), "route %d ran though it was barred", id);
    steer_route(id, true);
    require_no_fault(find_fault(p, &exact, l));
    return route_ran(id);
}
