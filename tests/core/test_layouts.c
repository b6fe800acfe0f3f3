/* Strides, storage types and outputs that replace an input. */
#include "harness/suite.h"

/* One loss for each way in which the library walks a batch. */
static const struct {
    loss_id id;
    feature_set features;
    size_t classes;
} walks[] = {
    {ID_mse, 0, 3},
    {ID_binary_cross_entropy_with_logits, ELEMENT_WEIGHTS | POS_WEIGHT_ARRAY | DIRECTED, 3},
    {ID_nll, ROW_WEIGHTS | CLASS_WEIGHTS | DIRECTED, 5},
    {ID_softmax_cross_entropy, LABELS | CLASS_WEIGHTS | ROW_WEIGHTS, 5},
    {ID_softmax_cross_entropy, DIRECTED, 67},
    {ID_kl_divergence_with_logits, DIRECTED, 5},
    {ID_softmax_mse, DIRECTED, 67},
    {ID_softmax, DIRECTED, 5},
    {ID_log_softmax, DIRECTED, 67},
};

static problem walk(size_t i, loss_type type, feature_set more)
{
    const size_t rows = !quick() ? 36 : walks[i].classes < 64 ? 6 : 2;
    return problem_random(&losses[walks[i].id], type, rows, walks[i].classes,
                          walks[i].features | more, i);
}

TEST_EACH(every_arrangement_and_type, COUNT(walks))
{
    for (loss_type type = LOSS_FLOAT32; type <= LOSS_FLOAT16; type++) {
        if (skipped(type + _i, 4))
            continue;
        const problem p = walk(_i, type, 0);
        const size_t inners[] = {1, 2, p.rows / 2, p.rows};
        layout layouts[COUNT(inners) * ARRANGEMENTS + LOSS_FLOAT16];
        size_t count = 0;
        for (size_t i = 0; i < COUNT(inners); i++)
            for (arrangement a = 0; a < ARRANGEMENTS; a++)
                layouts[count++] = layout_arranged(inners[i], a);
        for (loss_type out = LOSS_FLOAT32; out <= LOSS_FLOAT16; out++)
            layouts[count++] = (layout){
                .type = {[TERMS] = out, out, out, out, LOSS_INT32},
                .gap = out,
            };
        verify_in(p, layouts, count);
    }
}

TEST_EACH(targets_and_weights_of_every_type, COUNT(walks))
{
    for (loss_type type = LOSS_FLOAT32; type <= LOSS_UINT8; type++)
        for (size_t i = 0; i < 2 && !skipped(type + _i, 7); i++) {
            problem p = walk(_i, real_type(i), HARD_TARGETS);
            for (array a = TARGET; a < INPUTS; a++) {
                grid *v = &p.input[a];
                if (!v->data || a == LABEL || a == DIRECTION)
                    continue;
                v->type = type;
                for (size_t k = 0; k < v->count; k++)
                    v->data[k] = fabs(round(v->data[k]));
            }
            verify_in(p, (layout[]){{0}, layout_arranged(2, SCATTERED)}, 2);
        }
}

/* Vector loops pack every second to fourth item, and must stop at the last. */
TEST_EACH(evenly_spaced_targets, LOSS_UINT8)
{
    enum { MOST = 200 };
    double zeros[MOST] = {0}, t[MOST];
    for (size_t i = 0; i < MOST; i++)
        t[i] = (double)i;
    for (ptrdiff_t spacing = 2; spacing <= 5; spacing++)
        for (size_t n = 31; n <= MOST; n += n % 32 == 1 ? 30 : 1) {
            grid z = {n, 1, n, PER_ROW, real_type(n), zeros}, gradient = z;
            grid target = {n, 1, n, PER_ROW, LOSS_FLOAT32 + _i, t, 1, {spacing}, true};
            grid_arrange(&z, 1, CONTIGUOUS, 0);
            grid_arrange(&gradient, 1, CONTIGUOUS, 0);
            grid_place(&target, 0, 0xff);
            loss_job job = job_of(OBJECTIVE(half_squared_error), n, 1, input_of(&z), NULL);
            job.target = input_of(&target);
            job.gradient = output_of(&gradient);
            REQUIRE_OK(loss_evaluate(&job, &summed));
            for (size_t i = 0; i < n; i++)
                REQUIRE(grid_get(&gradient, i) == -t[i], "item %zu of %zu", i, n);
        }
}

TEST_EACH(gradients_in_place, COUNT(walks))
{
    const array inputs[] = {PREDICTION, TARGET, DIRECTION};
    const problem p = walk(_i, real_type(_i), 0);
    layout layouts[COUNT(inputs) * ARRANGEMENTS];
    size_t count = 0;
    for (size_t i = 0; i < COUNT(layouts); i++) {
        layouts[count] = layout_arranged(i % 2 ? p.rows : 1, (arrangement)(i / COUNT(inputs)));
        layouts[count].overwritten = BIT(inputs[i % COUNT(inputs)]);
        count += p.input[inputs[i % COUNT(inputs)]].data != NULL;
    }
    verify_in(p, layouts, count);
}

TEST_EACH(hessians_in_place, COUNT(walks) - 2)
{
    problem p = walk(_i, real_type(_i), DIRECTED);
    answer exact = reference(&p);
    const array inputs[] = {PREDICTION, TARGET, DIRECTION};
    for (size_t i = 0; i < COUNT(inputs); i++) {
        call *c = call_new(&p, &(layout){0});
        void *input = c->buffer[inputs[i]].start;
        if (input) {
            /* Moves the result to where the harness looks, and puts the input back. */
            const grid *b = &c->buffer[inputs[i]];
            c->job.hessian.data = input;
            REQUIRE_OK(call_run(c));
            memcpy(c->buffer[HESSIAN].memory, b->memory, b->bytes);
            memcpy(b->memory, b->before, b->bytes);
            require_no_fault(call_judge(c, &exact));
        }
    }
}

/* Strides of zero repeat an input, as a framework's expanded tensor does. */
TEST_EACH(broadcast_inputs, COUNT(walks))
{
    problem p = walk(_i, real_type(_i), 0);
    for (array a = TARGET; a < INPUTS; a++) {
        const grid *v = &p.input[a];
        for (size_t k = v->columns; k < v->count; k++)
            v->data[k] = v->data[k - v->columns];
    }
    answer exact = reference(&p);
    call *c =
        call_new(&p, &(layout){2, .arrangement = {[TARGET] = PADDED, PADDED, PADDED, PADDED}});
    loss_input *inputs[] = {&c->job.target, &c->job.label, &c->job.direction,
                            &c->options.sample_weight};
    for (size_t i = 0; i < 4; i++)
        inputs[i]->stride[0] = inputs[i]->stride[2] = 0;
    require_right(c, &exact);
}

/* Half the squared error to 0 has the gradient z, which shows a conversion by itself. */
static void require_conversion(loss_type from, loss_type to, double *z, size_t n)
{
    grid input = {n, 1, n, PER_ROW, from, z}, output = {n, 1, n, PER_ROW, to};
    grid_arrange(&input, 1, CONTIGUOUS, 0);
    grid_arrange(&output, 1, CONTIGUOUS, 0);
    loss_job job = job_of(OBJECTIVE(half_squared_error), n, 1, input_of(&input), &(double){0});
    job.target.strided = 1;
    job.gradient = output_of(&output);
    REQUIRE_OK(loss_evaluate(&job, &summed));
    for (size_t i = 0; i < n; i++) {
        const double y = grid_get(&output, i);
        const bool flushed = y == 0 && fabs(z[i]) < traits(LOSS_FLOAT32)->smallest;
        REQUIRE(y == round_to(to, z[i]) || flushed || (isnan(y) && isnan(z[i])),
                "%a in %s became %a in %s", z[i], traits(from)->name, y, traits(to)->name);
    }
}

/* Every 16-bit number, and every tie between two of them with its neighbours on both sides. */
TEST_EACH(narrow_types_are_rounded_once, 2)
{
    const loss_type narrow = LOSS_BFLOAT16 + _i;
    const double nudges[] = {-1, 0, 1};
    const size_t step = quick() ? 251 : 1;
    const size_t n = 0xffff / step;
    double *z = allocate(n, sizeof *z);
    for (size_t i = 0; i < n; i++)
        z[i] = load(narrow, &(uint16_t){i * step});
    require_conversion(narrow, LOSS_FLOAT32, z, n);
    for (size_t k = 0; k < 6; k++) {
        const loss_type from = real_type(k);
        for (size_t i = 0; i < n; i++) {
            const double x = load(narrow, &(uint16_t){i * step});
            const int exponent = isfinite(x) ? ilogb(fmax(fabs(x), traits(narrow)->smallest)) : 0;
            const double tie = x + copysign(ldexp(traits(narrow)->epsilon, exponent - 1), x);
            z[i] = round_to(from, tie * (1 + nudges[k / 2] * traits(from)->epsilon));
        }
        require_conversion(from, narrow, z, n);
    }
}
