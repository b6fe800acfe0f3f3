/* loss_linear. */
#include "fuzz.h"

#include "linear/linear_model.h"

enum { MOST_PRODUCTS = 1 << 17, MOST_SPOILT_PRODUCTS = 200 };

static recipe choose_recipe(choices *c, size_t most)
{
    recipe r = {.loss = &losses[choose(c, LOSSES)]};
    r.type = choose(c, 2) ? LOSS_FLOAT64 : LOSS_FLOAT32;
    r.outputs = 1 + choose_length(c, most / 2);
    r.features = choose_length(c, most / r.outputs - 1);
    r.rows = choose_length(c, most / r.outputs / (r.features + 1));
    r.options = choose_bytes(c, 8);
    r.absent = (unsigned)choose_bytes(c, 2) & ~(BIT(X) | BIT(WEIGHT));
    if (takes_probabilities(r.loss)) /* at a score of 0, derivatives are too large to sum */
        r.absent &= ~BIT(BIAS);
    for (part p = 0; p < PARTS; p++)
        r.arrangement[p] = choose(c, 2) ? (arrangement)choose(c, ARRANGEMENTS) : CONTIGUOUS;
    r.indices = rarely(c, 3) ? (loss_type)(LOSS_INT32 + choose(c, 2)) : LOSS_DEFAULT_TYPE;
    r.accumulates = choose(c, 2);
    r.uses_gemm = choose(c, 2);
    r.spoils_idle_rows = choose(c, 2);
    r.l2 = 0.25 * (double)choose(c, 2);
    r.seed = choose_bytes(c, 2);
    r.format = (sparse_format)(choose(c, 5) % 4);
    r.x_type = rarely(c, 3) ? (loss_type)(1 + choose(c, LOSS_BOOL)) : r.type;
    r.x_type = r.x_type == LOSS_FLOAT64 ? r.type : r.x_type;
    r.centers = rarely(c, 4);
    r.second_order =
        (r.rows + 1) * r.outputs * (r.features + 1) * r.outputs * (r.features + 1) < 8 * most;
    r.reuses_curvature = choose(c, 2);
    r.keeps_scores = rarely(c, 3);
    return r;
}

static void *item(const void *data, loss_type type, ptrdiff_t index)
{
    return (char *)data + index * (ptrdiff_t)traits(type)->bytes;
}

/* Changes an index, a label or an operand. Scores stay exact, or cease to be finite. */
static void edit(choices *c, linear_model *m)
{
    static const double operands[] = {NAN, INFINITY, -INFINITY};
    const loss_linear_job *j = &m->job;
    const struct {
        const loss_input *array;
        size_t count, bound;
    } indices[] = {{&j->row_start, j->rows + 1, j->nonzeros + 1},
                   {&j->column, j->nonzeros, j->features},
                   {&j->column_start, j->features + 1, j->nonzeros + 1},
                   {&j->row, j->nonzeros, j->rows},
                   {&j->label, j->label.strided ? j->rows > 0 : j->rows, j->outputs}};
    const size_t which = choose(c, 2 * COUNT(indices));
    const matrix *a = &m->part[choose(c, WEIGHT_GRADIENT)];
    if (which < COUNT(indices) && indices[which].array->data && indices[which].count) {
        const loss_input *array = indices[which].array;
        const loss_type type = array->type ? (loss_type)array->type : LOSS_INT64;
        void *index = item(array->data, type, (ptrdiff_t)choose(c, indices[which].count));
        store(type, index,
              rarely(c, 4) ? choose_number(c, type) : (double)choose(c, indices[which].bound + 1));
        const grid *labels = &m->call->buffer[LABEL];
        if (labels->memory)
            grid_remember(labels);
    } else if (a->grid.view.type >= LOSS_INT32) {
        return;
    } else if (a == &m->part[X] && j->nonzeros) {
        void *entry = item(j->x.data, m->recipe.x_type, (ptrdiff_t)choose(c, j->nonzeros));
        store(m->recipe.x_type, entry, CHOOSE_FROM(c, operands));
    } else if (a->grid.memory && a->rows && a->columns) {
        const ptrdiff_t row = (ptrdiff_t)choose(c, a->rows) * a->grid.view.stride[0];
        const ptrdiff_t column = (ptrdiff_t)choose(c, a->columns) * a->grid.view.stride[1];
        store(a->grid.view.type, item(a->grid.view.data, a->grid.view.type, row + column),
              CHOOSE_FROM(c, operands));
    }
}

/* With scratch memory of exactly the size that is asked for, if the choices say so. */
static loss_status run(choices *c, linear_model *m)
{
    m->call->options.parallel_for = choose(c, 2) ? backwards : NULL;
    if (choose(c, 2) && !m->recipe.reuses_curvature &&
        loss_linear_scratch_size(&m->job, &m->call->options, &m->job.scratch_size) == LOSS_OK)
        m->job.scratch = allocate(m->job.scratch_size, 1);
    const loss_status status = model_run(m);
    free(m->job.scratch);
    require_same_outcome(status);
    return status;
}

/* The reference does not see edits. But all numbers are of moderate size, so two results must be
 * close if they are finite, and otherwise of the same kind. */
static void require_close(const linear_model *m, const char *name, double result, double scalar)
{
    const recipe *r = &m->recipe;
    const double scale = fmax(1, fabs(m->problem.options.gradient_scale));
    const double tolerance = sqrt(traits(r->type)->epsilon) * (16 * scale + fabs(scalar));
    REQUIRE(isfinite(scalar) ? fabs(result - scalar) <= tolerance : !isfinite(result),
            "%s: %s has %.17g, but %.17g on the scalar kernels [%s, %zu x %zu x %zu]",
            r->loss->name, name, result, scalar, traits(r->type)->name, r->rows, r->features,
            r->outputs);
}

static void compare(const linear_model *m, const linear_model *scalar)
{
    for (size_t i = 0; i < COUNT(m->call->totals); i++)
        require_close(m, "a total", m->call->totals[i], scalar->call->totals[i]);
    for (part p = WEIGHT_GRADIENT; p < PARTS; p++)
        for (size_t i = 0; m->part[p].grid.memory && i < m->part[p].rows; i++)
            for (size_t j = 0; j < m->part[p].columns; j++)
                require_close(m, "a derivative", matrix_load(&m->part[p], i, j),
                              matrix_load(&scalar->part[p], i, j));
}

FUZZ(linear, 2)
{
    const bool spoilt = rarely(c, 4);
    recipe r = choose_recipe(c, spoilt          ? MOST_SPOILT_PRODUCTS
                                : rarely(c, 64) ? MOST_PRODUCTS
                                                : 2000);
    const size_t changes = choose(c, 4);
    r.reuses_curvature &= changes == 0; /* whose second call could fail after the first has added */
    linear_model *scalar = NULL;
    for (size_t isa = isa_count(); isa--;) {
        use_isa(isa);
        choices same = *c;
        linear_model *m = model_new(&r);
        if (spoilt)
            reset_spoilt_memory();
        for (size_t i = 0; i < changes; i++)
            if (!spoilt)
                edit(&same, m);
            else if (rarely(&same, 4))
                spoil_options(&same, &m->call->options);
            else
                spoil_linear_job(&same, &m->job);

        const loss_status status = run(&same, m);
        REQUIRE(status == LOSS_OK || changes, "%s", loss_last_error());
        if (status != LOSS_OK && r.accumulates)
            require_nothing_added(m);
        else if (!changes)
            model_judge(m);
        else if (status == LOSS_OK && !spoilt && scalar && !takes_probabilities(r.loss))
            compare(m, scalar);
        if (scalar)
            model_free(m);
        else
            scalar = m;
    }
    model_free(scalar);
}
