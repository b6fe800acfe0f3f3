/* Without memory or threads, a call fails cleanly or makes do. These tests limit the address space
 * of their own process, which sanitizers do not survive and emulators may ignore. */
#include "linear/linear_model.h"

#include <sys/mman.h>
#include <sys/resource.h>

static struct rlimit original;
static void **hoard; /* a list of all that the heap had left */

static bool can_map(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    return memory != MAP_FAILED && munmap(memory, bytes) == 0;
}

static void limit(rlim_t bytes)
{
    setrlimit(RLIMIT_AS, &(struct rlimit){bytes, original.rlim_max});
}

static void replenish(void)
{
    limit(original.rlim_cur);
    while (hoard) {
        void **next = *hoard;
        free(hoard);
        hoard = next;
    }
}

static void grow_stack(void)
{
    volatile char frame[1 << 18];
    for (size_t i = sizeof frame; i--;)
        frame[i] = 0;
}

/* Leaves room to map at least `spare` bytes, and little else. False if that cannot be done here. */
static bool exhaust(size_t spare)
{
    if (SANITIZED)
        return false;
    void (*volatile out_of_line)(void) = grow_stack;
    out_of_line();
    getrlimit(RLIMIT_AS, &original);
    limit(0);
    if (can_map(1 << 16)) {
        replenish();
        return false;
    }
    for (size_t size = 1 << 16; size >= 16; size -= size > 1024 ? size / 2 : 16)
        for (void **block; (block = malloc(size)); hoard = block)
            *block = hoard;
    for (rlim_t bytes = 0; spare && !can_map(spare);)
        limit(bytes += 1 << 20);
    return true;
}

/* With no memory at all, and with enough for the pool and a few threads. */
TEST_EACH(a_pool_that_cannot_start_is_an_error, 2)
{
    loss_pool *pool = NULL;
    if (!exhaust(_i ? 20 << 20 : 0))
        return;
    const loss_status status = loss_pool_create(1024, &pool);
    replenish();
    ck_assert_int_eq(status, LOSS_OUT_OF_MEMORY);
    ck_assert_ptr_null(pool);
    ck_assert_str_ne(loss_last_error(), "");
    pool_of(2);
}

TEST_EACH(a_call_without_memory_is_right_or_changes_nothing, 8)
{
    if (skipped(_i, 4))
        return;
    const objective *l = loss_find(_i & 2 ? LOSS_SQUARED_ERROR : LOSS_CATEGORICAL_CROSS_ENTROPY,
                                   _i == 7 ? LOSS_IDENTITY : LOSS_SOFTMAX);
    const size_t long_row = quick() ? 9000 : 100000;
    problem p = problem_random(l, real_type(_i), _i & 4 ? 200 : 2, _i & 4 ? 5 : long_row,
                               LABELS | CLASS_WEIGHTS, _i);
    answer exact = reference(&p);
    call *c = call_new(&p, &(layout){1 + _i % 2, .overwritten = BIT(PREDICTION)});
    if (exhaust(0)) {
        const loss_status status = call_run(c);
        replenish();
        if (status != LOSS_OK) {
            ck_assert_int_eq(status, LOSS_OUT_OF_MEMORY);
            ck_assert(call_kept_inputs(c));
            REQUIRE_OK(call_run(c));
        }
        require_no_fault(call_judge(c, &exact));
    }
}

/* Every program then replays its kept passes, which must not add to a row's sums again. */
TEST_EACH(a_long_row_without_memory_goes_in_segments, LOSS_COUNT)
{
    const objective *l = &losses[_i];
    if (!has_row_terms(l) && l->activation < LOSS_SOFTMAX)
        return;
    problem p = problem_random(l, LOSS_FLOAT64, 1, 4500, 0, _i);
    answer exact = reference(&p);
    call *c = call_new(&p, &(layout){.overwritten = BIT(PREDICTION)});
    if (exhaust(0)) {
        const loss_status status = call_run(c);
        replenish();
        REQUIRE_OK(status);
        require_no_fault(call_judge(c, &exact));
    }
}

TEST(a_linear_model_without_memory_needs_the_callers_scratch)
{
    linear_model *m = model_new(&(recipe){SOFTMAX_CE, LOSS_FLOAT32, 9, 8, 100, LABELS});
    REQUIRE_OK(loss_linear_scratch_size(&m->job, &m->call->options, &m->job.scratch_size));
    void *scratch = allocate(m->job.scratch_size, 1);
    if (exhaust(0)) {
        const loss_status without = model_run(m);
        m->job.scratch = scratch;
        const loss_status with = model_run(m);
        replenish();
        ck_assert_int_eq(without, LOSS_OUT_OF_MEMORY);
        REQUIRE_OK(with);
        model_judge(m);
    }
}
