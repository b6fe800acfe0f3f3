/* loss_linear. */
#include "fuzz.h"

#include "linear/linear_model.h"

enum { MOST_PRODUCTS = 1 << 17, MOST_SPOILT_PRODUCTS = 200 };

static recipe choose_recipe(choices *c, size_t most)
{
    const objective *l = &losses[choose(c, LOSSES)];
    const size_t outputs = 1 + choose_length(c, most / 2);
    const size_t features = choose_length(c, most / outputs - 1), order = outputs * (features + 1);
    const size_t rows = choose_length(c, most / order);
    recipe r = random_recipe(l, rows, features, outputs, choose_bytes(c, 4));
    r.options = choose_bytes(c, 8);
    r.absent = (unsigned)choose_bytes(c, 2) & ~(BIT(X) | BIT(WEIGHT));
    if (takes_probabilities(l)) /* at a score of 0, derivatives are too large to sum */
        r.absent &= ~BIT(BIAS);
    r.second_order = (rows + 1) * order * order < 8 * most;
    return r;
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
    const grid *a = &m->part[choose(c, WEIGHT_GRADIENT)];
    if (which < COUNT(indices) && indices[which].array->data && indices[which].count) {
        const loss_input target = *indices[which].array;
        const loss_type type = target.type ? (loss_type)target.type : LOSS_INT64;
        const size_t item = choose(c, indices[which].count);
        set_item(target, item,
                 rarely(c, 4) ? choose_number(c, type)
                              : (double)choose(c, indices[which].bound + 1));
    } else if (a->type < LOSS_INT32 && a->memory && a->count) {
        const double x = CHOOSE_FROM(c, operands);
        if (a == &m->part[X] && j->nonzeros)
            set_item(j->x, choose(c, j->nonzeros), x);
        else
            grid_set(a, choose(c, a->count), x);
    }
}

/* The reference does not see edits. But all numbers are of moderate size, so two results must be
 * close if they are finite, and otherwise of the same kind. */
static void require_close(const linear_model *m, const char *name, const grid *g, const grid *other)
{
    const recipe *r = &m->recipe;
    const double scale = fmax(1, fabs(m->problem.options.gradient_scale));
    for (size_t i = 0; g->memory && i < g->count; i++) {
        const double result = grid_get(g, i), scalar = grid_get(other, i);
        const double tolerance = sqrt(traits(r->type)->epsilon) * (16 * scale + fabs(scalar));
        REQUIRE(isfinite(scalar) ? fabs(result - scalar) <= tolerance : !isfinite(result),
                "%s: %s has %.17g, but %.17g on the scalar kernels [%s, %zu x %zu x %zu]",
                r->loss->name, name, result, scalar, traits(r->type)->name, r->rows, r->features,
                r->outputs);
    }
}

static void compare(const linear_model *m, const linear_model *scalar)
{
    for (array a = VALUE; a < ARRAYS; a++)
        require_close(m, "a total", &m->call->buffer[a], &scalar->call->buffer[a]);
    for (part p = WEIGHT_GRADIENT; p < PARTS; p++)
        require_close(m, "a derivative", &m->part[p], &scalar->part[p]);
}

void fuzz_linear(choices *c)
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

        if (choose(&same, 2))
            use_backwards_loop(&m->call->options);
        if (choose(&same, 2) && !r.reuses_curvature)
            (void)lend_scratch(m, 0);
        const loss_status status = model_run(m);
        require_same_outcome(status);
        REQUIRE(status == LOSS_OK || changes, "%s", loss_last_error());
        if (status != LOSS_OK && r.accumulates)
            require_nothing_added(m);
        else if (!changes)
            model_judge(m);
        else if (status == LOSS_OK && !spoilt && scalar && !takes_probabilities(r.loss))
            compare(m, scalar);
        scalar = scalar ? scalar : m;
    }
}
