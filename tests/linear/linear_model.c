#include "linear/linear_model.h"

static unsigned char *address(const matrix *a, size_t row, size_t column)
{
    const ptrdiff_t offset =
        (ptrdiff_t)row * a->view.stride[0] + (ptrdiff_t)column * a->view.stride[1];
    return (unsigned char *)a->view.data + offset * (ptrdiff_t)traits(a->view.type)->bytes;
}

static double value_of(const matrix *a, size_t row, size_t column)
{
    return a->values[row * a->columns + column];
}

/* Gaps hold NaN, the memory ends at a guard page, and a scattered matrix is misaligned. */
static void place(matrix *a, loss_type type, arrangement how)
{
    const size_t item = traits(type)->bytes;
    const size_t step = how == TRANSPOSED ? a->rows : how == SCATTERED ? 3 : 1;
    const size_t pitch = how == TRANSPOSED ? 1 : a->columns * step + (how == PADDED ? 5 : 0);
    const size_t last = a->rows && a->columns ? (a->rows - 1) * pitch + (a->columns - 1) * step : 0;
    const ptrdiff_t sign = how == REVERSED ? -1 : 1;
    a->bytes = (last + 1) * item + (how == SCATTERED);
    a->memory = memset(guarded_new(a->bytes), 0xff, a->bytes);
    a->view = (loss_output){a->memory + (how == REVERSED ? last * item : 0),
                            type,
                            how != CONTIGUOUS,
                            {sign * (ptrdiff_t)pitch, sign * (ptrdiff_t)step}};
    for (size_t i = 0; i < a->rows; i++)
        for (size_t j = 0; j < a->columns; j++)
            store(type, address(a, i, j), value_of(a, i, j));
}

static void draw_parts(linear_model *m)
{
    const recipe *r = &m->recipe;
    const size_t n = r->rows, d = r->features, k = r->outputs;
    const size_t shapes[PARTS][2] = {{n, d}, {k, d}, {1, k}, {n, k}, {k, d}, {1, k},
                                     {k, d}, {1, k}, {n, d}, {k, d}, {1, k}};
    const bool unit = takes_probabilities(r->loss); /* then scores must be in [0, 1] */
    const int shrinks = ilogb((double)d + 1);
    uint64_t state = r->seed;
    for (part p = 0; p < PARTS; p++) {
        matrix *a = &m->part[p];
        *a = (matrix){shapes[p][0], shapes[p][1], .values = NULL};
        a->values = allocate(a->rows * a->columns + 1, sizeof(double));
        const int exponent = p == WEIGHT ? (unit ? -shrinks - 5 : -shrinks / 2 - 1)
                             : unit      ? -5
                                         : -3;
        for (size_t i = 0; i < a->rows * a->columns && !(r->absent & BIT(p)); i++) {
            const double drawn = (double)random_below(&state, 8);
            const bool zero = p == X && r->indices && random_below(&state, 4);
            a->values[i] = zero ? 0 : ldexp(unit ? drawn + 1 : drawn - 3.5, p == X ? -3 : exponent);
        }
    }
}

static void find_scores(linear_model *m, array scores, part weight, part bias)
{
    const recipe *r = &m->recipe;
    double *z = problem_add(&m->problem, scores, PER_ELEMENT, r->type);
    for (size_t i = 0; i < r->rows; i++)
        for (size_t k = 0; k < r->outputs; k++, z++) {
            *z = value_of(&m->part[bias], 0, k) +
                 (scores == PREDICTION ? value_of(&m->part[OFFSET], i, k) : 0);
            for (size_t j = 0; j < r->features; j++)
                *z += value_of(&m->part[X], i, j) * value_of(&m->part[weight], k, j);
        }
}

static bool is_idle(const problem *p, size_t row)
{
    const values *weight = &p->input[SAMPLE_WEIGHT];
    return (weight->data && weight->extent == PER_ROW && weight->data[row] == 0) ||
           (p->features & IGNORED_ROWS &&
            p->input[LABEL].data[row] == (double)p->options.ignore_label);
}

static loss_output output(const matrix *a)
{
    return a->view.strided ? a->view : (loss_output){a->view.data, a->view.type};
}

static loss_input input(const matrix *a)
{
    const loss_output v = output(a);
    return (loss_input){v.data, v.type, v.strided, {v.stride[0], v.stride[1]}};
}

/* Columns descend, and every other entry is given as two halves. */
static void compress(linear_model *m)
{
    const recipe *r = &m->recipe;
    const matrix *x = &m->part[X];
    const size_t item = traits(r->type)->bytes, index = traits(r->indices)->bytes;
    char *value = m->csr[0] = allocate(2 * r->rows * r->features + 1, item);
    char *column = m->csr[1] = allocate(2 * r->rows * r->features + 1, index);
    char *start = m->csr[2] = allocate(r->rows + 1, index);
    size_t count = 0;
    for (size_t i = 0; i < r->rows; i++) {
        for (size_t j = r->features; j-- > 0;) {
            const double entry = load(r->type, address(x, i, j));
            const size_t copies = entry == 0 ? 0 : 1 + j % 2;
            for (size_t copy = 0; copy < copies; copy++, count++) {
                store(r->type, value + count * item, entry / (double)copies);
                store(r->indices, column + count * index, (double)j);
            }
        }
        store(r->indices, start + (i + 1) * index, (double)count);
    }
    m->job.nonzeros = count;
    m->job.x = (loss_input){.data = value, .type = r->type};
    m->job.column = (loss_input){.data = column, .type = r->indices};
    m->job.row_start = (loss_input){.data = start, .type = r->indices};
}

/* As strict about its arguments as a BLAS. */
static int gemm(void *context, const loss_gemm_job *g)
{
    ((linear_model *)context)->gemm_calls++;
    REQUIRE(g->m && g->n && g->k && g->ldc >= g->n && g->lda >= (g->transpose_a ? g->m : g->k) &&
                g->ldb >= (g->transpose_b ? g->k : g->n),
            "a GEMM's dimensions are invalid");
    const size_t item = traits(g->type)->bytes;
    for (size_t i = 0; i < g->m; i++)
        for (size_t j = 0; j < g->n; j++) {
            char *c = (char *)g->c + (i * g->ldc + j) * item;
            long double sum = 0;
            for (size_t l = 0; l < g->k; l++) {
                const size_t a = g->transpose_a ? l * g->lda + i : i * g->lda + l;
                const size_t b = g->transpose_b ? j * g->ldb + l : l * g->ldb + j;
                sum += (long double)load(g->type, (const char *)g->a + a * item) *
                       load(g->type, (const char *)g->b + b * item);
            }
            sum = g->alpha * sum + (g->beta != 0 ? g->beta * load(g->type, c) : 0);
            store(g->type, c, round_to(g->type, (double)sum));
        }
    return 0;
}

linear_model *model_new(const recipe *given)
{
    linear_model *m = allocate(1, sizeof *m);
    recipe *r = &m->recipe;
    *r = *given;
    const unsigned directions = BIT(WEIGHT_DIRECTION) | BIT(BIAS_DIRECTION);
    const unsigned products = BIT(WEIGHT_PRODUCT) | BIT(BIAS_PRODUCT);
    if (!(~r->absent & directions) || !(~r->absent & products))
        r->absent |= directions | products;
    r->options = applicable(r->loss, r->options & ~(MASKS | EXTREME | IN_DOUBLE | MIXED_TYPES));
    m->problem = problem_random(r->loss, r->type, r->rows, r->outputs, r->options, r->seed);
    draw_parts(m);
    find_scores(m, PREDICTION, WEIGHT, BIAS);
    find_scores(m, DIRECTION, WEIGHT_DIRECTION, BIAS_DIRECTION);
    for (part p = 0; p < PARTS; p++)
        if (!(r->absent & BIT(p)))
            place(&m->part[p], r->type, r->arrangement[p]);
    for (size_t i = 0; r->spoils_idle_rows && r->features && i < r->rows; i++)
        if (is_idle(&m->problem, i))
            store(r->type, address(&m->part[X], i, i % r->features), i % 2 ? NAN : INFINITY);

    layout l = layout_arranged(1, r->arrangement[OFFSET]);
    l.outputs = BIT(TERMS) * (r->seed % 2) | BIT(VALUE) | BIT(SUM) | BIT(TOTAL_WEIGHT);
    m->call = call_new(&m->problem, &l);
    const loss_job *loss = &m->call->job;
    m->job = (loss_linear_job){.size = sizeof m->job,
                               .function = loss->function,
                               .activation = loss->activation,
                               .accumulate = r->accumulates,
                               .rows = r->rows,
                               .features = r->features,
                               .outputs = r->outputs,
                               .x = input(&m->part[X]),
                               .weight = input(&m->part[WEIGHT]),
                               .bias = input(&m->part[BIAS]),
                               .offset = input(&m->part[OFFSET]),
                               .target = loss->target,
                               .label = loss->label,
                               .l2 = r->l2,
                               .value = loss->value,
                               .sum = loss->sum,
                               .total_weight = loss->total_weight,
                               .terms = loss->terms,
                               .weight_gradient = output(&m->part[WEIGHT_GRADIENT]),
                               .bias_gradient = output(&m->part[BIAS_GRADIENT]),
                               .x_gradient = output(&m->part[X_GRADIENT]),
                               .weight_direction = input(&m->part[WEIGHT_DIRECTION]),
                               .bias_direction = input(&m->part[BIAS_DIRECTION]),
                               .weight_product = output(&m->part[WEIGHT_PRODUCT]),
                               .bias_product = output(&m->part[BIAS_PRODUCT]),
                               .gemm = r->uses_gemm ? gemm : NULL,
                               .gemm_context = m};
    if (r->indices)
        compress(m);
    return m;
}

void model_free(linear_model *m)
{
    for (matrix *a = m->part; a < m->part + PARTS; a++) {
        if (a->memory)
            guarded_free(a->memory, a->bytes);
        free(a->values);
    }
    for (size_t i = 0; i < COUNT(m->csr); i++)
        free(m->csr[i]);
    call_free(m->call);
    problem_free(&m->problem);
    free(m);
}

loss_status model_run(linear_model *m) { return loss_linear(&m->job, &m->call->options); }

double model_result(const linear_model *m, part a, size_t row, size_t column)
{
    return load(m->recipe.type, address(&m->part[a], row, column));
}

bool models_have_same_bits(const linear_model *a, const linear_model *b)
{
    bool same = calls_have_same_bits(a->call, b->call);
    for (part p = WEIGHT_GRADIENT; p < PARTS; p++)
        same &=
            !a->part[p].memory || !memcmp(a->part[p].memory, b->part[p].memory, a->part[p].bytes);
    return same;
}

/* A sum of products, which is allowed its factors' errors and 16 epsilons of its size. */
typedef struct dot {
    long double sum, size, tolerance;
} dot;

static void add_product(dot *d, expected g, double x)
{
    if (x == 0)
        return;
    d->sum += ((long double)g.value + g.rest) * x;
    d->size += fabs(g.value * x);
    d->tolerance += g.tolerance * fabs(x);
}

static dot expect(const linear_model *m, const answer *exact, part p, size_t i, size_t j)
{
    const recipe *r = &m->recipe;
    const expected *g = exact->output[p >= WEIGHT_PRODUCT ? HESSIAN : GRADIENT];
    const bool by_weight = p == WEIGHT_GRADIENT || p == WEIGHT_PRODUCT;
    const double scale = r->options & GRADIENT_SCALE ? m->problem.options.gradient_scale : 1;
    dot d = {0};
    if (r->accumulates)
        add_product(&d, (expected){.value = 1}, value_of(&m->part[p], i, j));
    if (by_weight)
        add_product(&d, (expected){.value = r->l2 * scale},
                    value_of(&m->part[p == WEIGHT_GRADIENT ? WEIGHT : WEIGHT_DIRECTION], i, j));
    for (size_t k = 0; p == X_GRADIENT && k < r->outputs; k++)
        add_product(&d, g[i * r->outputs + k], value_of(&m->part[WEIGHT], k, j));
    for (size_t row = 0; p != X_GRADIENT && row < r->rows; row++)
        add_product(&d, g[row * r->outputs + (by_weight ? i : j)],
                    by_weight ? value_of(&m->part[X], row, j) : 1);
    return d;
}

void model_judge(linear_model *m)
{
    const recipe *r = &m->recipe;
    const type_traits *type = traits(r->type);
    answer exact = reference(&m->problem);
    long double penalty = 0;
    for (size_t i = 0; i < r->outputs * r->features; i++)
        penalty += r->l2 / 2 * m->part[WEIGHT].values[i] * m->part[WEIGHT].values[i];
    expected *value = exact.output[VALUE];
    value->tolerance += 16 * type->epsilon * (double)penalty;
    value->value += (double)penalty;
    require_no_fault(call_judge(m->call, &exact));

    for (part p = WEIGHT_GRADIENT; p < PARTS; p++)
        for (size_t i = 0; m->part[p].memory && i < m->part[p].rows; i++)
            for (size_t j = 0; j < m->part[p].columns; j++) {
                const dot d = expect(m, &exact, p, i, j);
                const double result = model_result(m, p, i, j);
                REQUIRE(
                    fabsl(result - d.sum) <=
                        d.tolerance + 16 * type->epsilon * d.size + type->smallest,
                    "%s: part %d [%zu, %zu] is %.17g, not %.17Lg [%s, %s, %zu x %zu x %zu, seed "
                    "%llu]",
                    r->loss->name, p, i, j, result, d.sum, loss_isa(), type->name, r->rows,
                    r->features, r->outputs, (unsigned long long)r->seed);
            }
    answer_free(&exact);
}

void verify_model(recipe r)
{
    linear_model *m = model_new(&r);
    REQUIRE_OK(model_run(m));
    model_judge(m);
    model_free(m);
}
