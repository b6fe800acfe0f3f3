/* Strides, storage types and outputs that replace an input. */
#include "harness/suite.h"

/* One loss for each way in which the library walks a batch. */
static const struct {
    loss_function function;
    loss_activation activation;
    feature_set features;
    size_t classes;
} walks[] = {
    {LOSS_SQUARED_ERROR, LOSS_IDENTITY, 0, 3},
    {LOSS_BINARY_CROSS_ENTROPY, LOSS_SIGMOID, ELEMENT_WEIGHTS | POS_WEIGHT_ARRAY | DIRECTED, 3},
    {LOSS_NLL, LOSS_IDENTITY, ROW_WEIGHTS | CLASS_WEIGHTS | DIRECTED, 5},
    {LOSS_CATEGORICAL_CROSS_ENTROPY, LOSS_SOFTMAX, LABELS | CLASS_WEIGHTS | ROW_WEIGHTS, 5},
    {LOSS_CATEGORICAL_CROSS_ENTROPY, LOSS_SOFTMAX, DIRECTED, 67},
    {LOSS_KL_DIVERGENCE, LOSS_SOFTMAX, DIRECTED, 5},
    {LOSS_SQUARED_ERROR, LOSS_SOFTMAX, DIRECTED, 67},
    {0, LOSS_SOFTMAX, DIRECTED, 5},
    {0, LOSS_LOG_SOFTMAX, DIRECTED, 67},
};

static problem walk(size_t i, loss_type type, feature_set more)
{
    const objective *l = find_loss(walks[i].function, walks[i].activation);
    const size_t rows = !quick() ? 36 : walks[i].classes < 64 ? 6 : 2;
    return problem_random(l, type, rows, walks[i].classes, applicable(l, walks[i].features | more),
                          i);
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
                values *v = &p.input[a];
                if (!v->data || a == LABEL || a == DIRECTION)
                    continue;
                v->type = type;
                for (size_t k = 0; k < rows_of(&p, v->extent) * classes_of(&p, v->extent); k++)
                    v->data[k] = fabs(round(v->data[k]));
            }
            verify_in(p, (layout[]){{0}, layout_arranged(2, SCATTERED)}, 2);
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
        void *input = c->buffer[inputs[i]].view.data;
        if (input) {
            /* Moves the result to where the harness looks, and puts the input back. */
            const grid *b = &c->buffer[inputs[i]];
            c->job.hessian.data = input;
            REQUIRE_OK(call_run(c));
            memcpy(c->buffer[HESSIAN].memory, b->memory, b->bytes);
            memcpy(b->memory, b->before, b->bytes);
            require_no_fault(call_judge(c, &exact));
        }
        call_free(c);
    }
    answer_free(&exact);
    problem_free(&p);
}

/* Strides of zero repeat an input, as a framework's expanded tensor does. */
TEST_EACH(broadcast_inputs, COUNT(walks))
{
    problem p = walk(_i, real_type(_i), 0);
    for (array a = TARGET; a < INPUTS; a++) {
        const values *v = &p.input[a];
        const size_t width = classes_of(&p, v->extent);
        for (size_t k = width; v->data && k < rows_of(&p, v->extent) * width; k++)
            v->data[k] = v->data[k - width];
    }
    answer exact = reference(&p);
    call *c =
        call_new(&p, &(layout){2, .arrangement = {[TARGET] = PADDED, PADDED, PADDED, PADDED}});
    loss_input *inputs[] = {&c->job.target, &c->job.label, &c->job.direction,
                            &c->options.sample_weight};
    for (size_t i = 0; i < 4; i++)
        inputs[i]->stride[0] = inputs[i]->stride[2] = 0;
    REQUIRE_OK(call_run(c));
    require_no_fault(call_judge(c, &exact));
    call_free(c);
    answer_free(&exact);
    problem_free(&p);
}

/* Half the squared error to 0 has the gradient z, which shows a conversion by itself. */
static void require_conversion(loss_type from, loss_type to, const double *z, size_t n)
{
    unsigned char *input = allocate(n, traits(from)->bytes);
    unsigned char *output = allocate(n, traits(to)->bytes);
    for (size_t i = 0; i < n; i++)
        store(from, input + i * traits(from)->bytes, z[i]);
    const loss_job job = {sizeof job,
                          LOSS_HALF_SQUARED_ERROR,
                          .outer = n,
                          .classes = 1,
                          .prediction = {input, from},
                          .target = {&(double){0}, .strided = 1},
                          .gradient = {output, to}};
    REQUIRE_OK(loss_evaluate(&job, &(loss_options){sizeof(loss_options), .reduction = LOSS_SUM}));
    for (size_t i = 0; i < n; i++) {
        const double y = load(to, output + i * traits(to)->bytes);
        const bool flushed = y == 0 && fabs(z[i]) < traits(LOSS_FLOAT32)->smallest;
        REQUIRE(y == round_to(to, z[i]) || flushed || (isnan(y) && isnan(z[i])),
                "%a in %s became %a in %s", z[i], traits(from)->name, y, traits(to)->name);
    }
    free(input);
    free(output);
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
    free(z);
}
