#include "linear/linear_model.h"

static double value_of(const matrix *a, size_t row, size_t column)
{
    return a->values[row * a->columns + column];
}

matrix matrix_new(size_t rows, size_t columns)
{
    return (matrix){rows, columns, .values = allocate(rows * columns + 1, sizeof(double))};
}

double matrix_load(const matrix *a, size_t row, size_t column)
{
    return load(a->grid.view.type, grid_at(&a->grid, row, column, 0));
}

/* Gaps hold NaN, the memory ends at a guard page, and a scattered matrix is misaligned. */
void matrix_place(matrix *a, loss_type type, arrangement how)
{
    const size_t step = how == TRANSPOSED ? a->rows : how == SCATTERED ? 3 : 1;
    const size_t pitch = how == TRANSPOSED ? 1 : a->columns * step + (how == PADDED ? 5 : 0);
    const ptrdiff_t sign = how == REVERSED ? -1 : 1;
    a->grid = (grid){
        {a->rows, a->columns, 1},
        .view = {NULL, type, how != CONTIGUOUS, {sign * (ptrdiff_t)pitch, sign * (ptrdiff_t)step}}};
    grid_allocate(&a->grid, how == SCATTERED, 0xff);
    for (size_t i = 0; i < a->rows; i++)
        for (size_t j = 0; j < a->columns; j++)
            store(type, grid_at(&a->grid, i, j, 0), value_of(a, i, j));
}

static bool is_integer(loss_type type) { return type >= LOSS_INT32; }

static void draw_parts(linear_model *m)
{
    const recipe *r = &m->recipe;
    const size_t n = r->rows, d = r->features, k = r->outputs;
    const size_t order = r->absent & BIT(FULL_HESSIAN) ? 0 : k * (d + !(r->absent & BIT(BIAS)));
    const size_t shapes[PARTS][2] = {{n, d}, {k, d}, {1, k}, {n, k},        {k, d},
                                     {1, k}, {k, d}, {1, k}, {n, d},        {k, d},
                                     {1, k}, {k, d}, {1, k}, {order, order}};
    const bool unit = takes_probabilities(r->loss); /* then scores must be in [0, 1] */
    const int shrinks = ilogb((double)d + 1);
    uint64_t state = r->seed;
    for (part p = 0; p < PARTS; p++) {
        matrix *a = &m->part[p];
        *a = matrix_new(shapes[p][0], shapes[p][1]);
        const int exponent = p == WEIGHT ? (unit ? -shrinks - 5 : -shrinks / 2 - 1)
                             : unit      ? -5
                                         : -3;
        for (size_t i = 0; i < a->rows * a->columns && !(r->absent & BIT(p)); i++) {
            const double drawn = (double)random_below(&state, 8);
            const bool zero = p == X && r->indices && random_below(&state, 4);
            a->values[i] = zero ? 0 : ldexp(unit ? drawn + 1 : drawn - 3.5, p == X ? -3 : exponent);
            if (p == X && is_integer(r->x_type))
                a->values[i] = !zero && drawn > 2;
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

void compress(const matrix *x, compression how, void *arrays[4], loss_linear_job *job)
{
    const sparse_format format = how.format;
    const bool by_column = format == CSC || (format == COO && how.by_column);
    const size_t lines = by_column ? x->columns : x->rows,
                 length = by_column ? x->rows : x->columns;
    const loss_type type = x->grid.view.type, row_type = how.row_type ? how.row_type : how.indices;
    const size_t item = traits(type)->bytes, index = traits(how.indices)->bytes;
    char *value = arrays[0] = allocate(2 * lines * length + 1, item);
    char *row = arrays[1] = allocate(2 * lines * length + 1, traits(row_type)->bytes);
    char *column = arrays[2] = allocate(2 * lines * length + 1, index);
    char *start = arrays[3] = allocate(lines + 1, index);
    size_t count = 0;
    for (size_t line = 0; line < lines; line++) {
        for (size_t at = length; at-- > 0;) {
            const size_t i = by_column ? at : line, j = by_column ? line : at;
            const double entry = matrix_load(x, i, j);
            const size_t copies = entry == 0 ? 0 : 1 + (how.repeats && (i + j) % 2);
            for (size_t copy = 0; copy < copies; copy++, count++) {
                store(type, value + count * item, entry / (double)copies);
                store(row_type, row + count * traits(row_type)->bytes, (double)i);
                store(how.indices, column + count * index, (double)j);
            }
        }
        store(how.indices, start + (line + 1) * index, (double)count);
    }
    job->nonzeros = count;
    job->x = (loss_input){type == LOSS_BOOL ? NULL : value, type};
    job->row = (loss_input){format == CSR ? NULL : row, row_type};
    job->column = (loss_input){format == CSC ? NULL : column, how.indices};
    if (format != COO)
        *(format == CSR ? &job->row_start : &job->column_start) = (loss_input){start, how.indices};
}

static void make_sparse(linear_model *m)
{
    const recipe *r = &m->recipe;
    compression how = {r->format == CSR_AND_CSC ? CSC : r->format, r->indices,
                       .by_column = r->seed % 2,
                       .repeats = !is_integer(r->x_type) && r->absent & BIT(WEIGHT_DIAGONAL)};
    compress(&m->part[X], how, m->sparse, &m->job);
    if (r->format != CSR_AND_CSC)
        return;
    const loss_linear_job by_columns = m->job;
    how.format = CSR;
    compress(&m->part[X], how, m->sparse + 4, &m->job);
    m->job.row = by_columns.row;
    m->job.column_x = by_columns.x;
}

static void add_center(linear_model *m)
{
    const matrix *x = &m->part[X];
    m->center = allocate(x->columns + 1, sizeof *m->center);
    for (size_t j = 0; j < x->columns; j++) {
        m->center[j] = (double)(j % 5);
        for (size_t i = 0; i < x->rows; i++)
            store(x->grid.view.type, grid_at(&x->grid, i, j, 0), value_of(x, i, j) + m->center[j]);
    }
}

int strict_gemm(void *calls, const loss_gemm_job *g)
{
    ++*(size_t *)calls;
    REQUIRE(g->m && g->n && g->k && g->ldc >= g->n && g->lda >= (g->transpose_a ? g->m : g->k) &&
                g->ldb >= (g->transpose_b ? g->k : g->n),
            "a GEMM's dimensions are invalid");
    const size_t item = traits(g->type)->bytes;
    const loss_type sums = g->type == LOSS_FLOAT64 ? LOSS_FLOAT64 : LOSS_FLOAT32;
    for (size_t i = 0; i < g->m; i++)
        for (size_t j = 0; j < g->n; j++) {
            char *c = (char *)g->c + (i * g->ldc + j) * traits(sums)->bytes;
            long double sum = 0;
            for (size_t l = 0; l < g->k; l++) {
                const size_t a = g->transpose_a ? l * g->lda + i : i * g->lda + l;
                const size_t b = g->transpose_b ? j * g->ldb + l : l * g->ldb + j;
                sum += (long double)load(g->type, (const char *)g->a + a * item) *
                       load(g->type, (const char *)g->b + b * item);
            }
            sum = g->alpha * sum + (g->beta != 0 ? g->beta * load(sums, c) : 0);
            store(sums, c, round_to(sums, (double)sum));
        }
    return 0;
}

void count_loops(void *calls, size_t count, loss_task task, void *context)
{
    ++*(size_t *)calls;
    while (count--)
        task(context, count, count + 1);
}

/* Where X is a narrower float, and so would decide the arithmetic and the default type. */
static void spell_out_types(linear_model *m)
{
    loss_options *o = &m->call->options;
    int32_t *types[] = {&m->job.target.type,   &m->job.terms.type,   &o->sample_weight.type,
                        &o->class_weight.type, &o->pos_weights.type, &o->levels.type};
    o->flags |= m->recipe.type == LOSS_FLOAT64 ? LOSS_DOUBLE_ARITHMETIC : 0;
    for (size_t i = 0; i < COUNT(types); i++)
        *types[i] = *types[i] ? *types[i] : (int32_t)m->recipe.type;
}

linear_model *model_new(const recipe *given)
{
    linear_model *m = allocate(1, sizeof *m);
    recipe *r = &m->recipe;
    *r = *given;
    const unsigned directions = BIT(WEIGHT_DIRECTION) | BIT(BIAS_DIRECTION);
    r->absent |= has_output(r->loss, HESSIAN) ? 0 : directions | SECOND_ORDER;
    const unsigned products = BIT(WEIGHT_PRODUCT) | BIT(BIAS_PRODUCT);
    if (!(~r->absent & directions) || !(~r->absent & products))
        r->absent |= directions | products;
    r->absent |= r->second_order && (!r->indices || r->format == CSR || r->format == CSR_AND_CSC)
                     ? 0
                     : SECOND_ORDER;
    r->x_type = r->x_type ? r->x_type : r->type;
    r->options = applicable(r->loss, r->options & ~(MASKS | EXTREME | IN_DOUBLE | MIXED_TYPES));
    m->problem = problem_random(r->loss, r->type, r->rows, r->outputs, r->options, r->seed);
    draw_parts(m);
    find_scores(m, PREDICTION, WEIGHT, BIAS);
    find_scores(m, DIRECTION, WEIGHT_DIRECTION, BIAS_DIRECTION);
    for (part p = 0; p < PARTS; p++)
        if (!(r->absent & BIT(p)))
            matrix_place(&m->part[p], p == X ? r->x_type : r->type, r->arrangement[p]);
    if (r->keeps_scores) {
        m->scores = matrix_new(r->rows, r->outputs);
        matrix_place(&m->scores, r->type, r->arrangement[X_GRADIENT]);
    }
    if (r->centers && !r->indices && r->x_type != LOSS_BOOL)
        add_center(m);
    for (size_t i = 0; r->spoils_idle_rows && !is_integer(r->x_type) && i < r->rows; i++)
        for (size_t j = 0; j < r->features && is_idle(&m->problem, i); j++)
            if (r->indices ? value_of(&m->part[X], i, j) != 0 : j == i % r->features)
                store(r->x_type, grid_at(&m->part[X].grid, i, j, 0), i % 2 ? NAN : INFINITY);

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
                               .x = input_of(&m->part[X].grid),
                               .weight = input_of(&m->part[WEIGHT].grid),
                               .bias = input_of(&m->part[BIAS].grid),
                               .offset = input_of(&m->part[OFFSET].grid),
                               .target = loss->target,
                               .label = loss->label,
                               .l2 = r->l2,
                               .value = loss->value,
                               .sum = loss->sum,
                               .total_weight = loss->total_weight,
                               .terms = loss->terms,
                               .weight_gradient = output_of(&m->part[WEIGHT_GRADIENT].grid),
                               .bias_gradient = output_of(&m->part[BIAS_GRADIENT].grid),
                               .x_gradient = output_of(&m->part[X_GRADIENT].grid),
                               .weight_direction = input_of(&m->part[WEIGHT_DIRECTION].grid),
                               .bias_direction = input_of(&m->part[BIAS_DIRECTION].grid),
                               .weight_product = output_of(&m->part[WEIGHT_PRODUCT].grid),
                               .bias_product = output_of(&m->part[BIAS_PRODUCT].grid),
                               .gemm = r->uses_gemm ? strict_gemm : NULL,
                               .gemm_context = &m->gemm_calls,
                               .center = {m->center, LOSS_FLOAT64},
                               .hessian = output_of(&m->part[FULL_HESSIAN].grid),
                               .weight_diagonal = output_of(&m->part[WEIGHT_DIAGONAL].grid),
                               .bias_diagonal = output_of(&m->part[BIAS_DIAGONAL].grid),
                               .scores = output_of(&m->scores.grid)};
    if (r->x_type != r->type && !is_integer(r->x_type))
        spell_out_types(m);
    if (r->indices)
        make_sparse(m);
    return m;
}

void matrix_free(matrix *a)
{
    grid_free(&a->grid);
    free(a->values);
}

void model_free(linear_model *m)
{
    for (matrix *a = m->part; a < m->part + PARTS; a++)
        matrix_free(a);
    matrix_free(&m->scores);
    for (size_t i = 0; i < COUNT(m->sparse); i++)
        free(m->sparse[i]);
    free(m->center);
    call_free(m->call);
    problem_free(&m->problem);
    free(m);
}

loss_status model_run(linear_model *m)
{
    const loss_linear_job *whole = &m->job;
    if (!m->recipe.reuses_curvature || !(whole->weight_product.data || whole->bias_product.data))
        return loss_linear(whole, &m->call->options);
    void *curvature = allocate(whole->rows * whole->outputs + 1, sizeof(double));
    loss_linear_job first = *whole, second = *whole;
    first.weight_direction = first.bias_direction = (loss_input){0};
    first.weight_product = first.bias_product = (loss_output){0};
    first.curvature = (loss_output){curvature, m->recipe.type};
    second.known_curvature = (loss_input){curvature, m->recipe.type};
    second.value = second.sum = second.total_weight = NULL;
    second.terms = second.scores = second.weight_gradient = second.bias_gradient =
        second.x_gradient = second.hessian = second.weight_diagonal = second.bias_diagonal =
            (loss_output){0};
    loss_status status = loss_linear(&first, &m->call->options);
    if (status == LOSS_OK)
        status = loss_linear(&second, &m->call->options);
    free(curvature);
    return status;
}

void require_nothing_added(const linear_model *m)
{
    for (part p = WEIGHT_GRADIENT; p < PARTS; p++)
        for (size_t i = 0; m->part[p].grid.memory && i < m->part[p].rows; i++)
            for (size_t j = 0; j < m->part[p].columns; j++)
                REQUIRE(matrix_load(&m->part[p], i, j) == value_of(&m->part[p], i, j),
                        "part %d [%zu, %zu] has changed: %s", p, i, j, loss_last_error());
}

bool models_have_same_bits(const linear_model *a, const linear_model *b)
{
    bool same = calls_have_same_bits(a->call, b->call);
    for (part p = WEIGHT_GRADIENT; p < PARTS; p++)
        same &= !a->part[p].grid.memory ||
                !memcmp(a->part[p].grid.memory, b->part[p].grid.memory, a->part[p].grid.bytes);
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

static void require_within(const linear_model *m, part p, size_t i, size_t j, dot d)
{
    const recipe *r = &m->recipe;
    const type_traits *type = traits(r->type);
    const double result = matrix_load(&m->part[p], i, j);
    REQUIRE(fabsl(result - d.sum) <= d.tolerance + 16 * type->epsilon * d.size + type->smallest,
            "%s: part %d [%zu, %zu] is %.17g, not %.17Lg [%s, %s, %zu x %zu x %zu, seed %llu]",
            r->loss->name, p, i, j, result, d.sum, loss_isa(), type->name, r->rows, r->features,
            r->outputs, (unsigned long long)r->seed);
}

/* The second derivative by feature a of output k, and by feature b of the output whose column of
 * the loss's Hessian is h. The bias is a last feature. */
static dot expect_second(const linear_model *m, const expected *h, size_t k, size_t a, size_t b,
                         bool penalised)
{
    const recipe *r = &m->recipe;
    const double scale = r->options & GRADIENT_SCALE ? m->problem.options.gradient_scale : 1;
    dot d = {0};
    add_product(&d, (expected){.value = r->l2 * scale}, penalised && a == b && a < r->features);
    for (size_t row = 0; row < r->rows; row++)
        add_product(&d, h[row * r->outputs + k],
                    (a < r->features ? value_of(&m->part[X], row, a) : 1) *
                        (b < r->features ? value_of(&m->part[X], row, b) : 1));
    return d;
}

static void require_second(const linear_model *m, part p, size_t i, size_t j, dot d)
{
    add_product(&d, (expected){.value = m->recipe.accumulates}, value_of(&m->part[p], i, j));
    require_within(m, p, i, j, d);
}

/* The reference's Hessian times the unit vector of output l; past the last, its diagonal. */
static answer hessian_column(const linear_model *m, size_t l)
{
    const recipe *r = &m->recipe;
    problem p = m->problem;
    double *unit = allocate(r->rows * r->outputs + 1, sizeof *unit);
    for (size_t row = 0; row < r->rows && l < r->outputs; row++)
        unit[row * r->outputs + l] = 1;
    p.input[DIRECTION].data = l < r->outputs ? unit : NULL;
    const answer exact = reference(&p);
    free(unit);
    return exact;
}

static void judge_diagonal(const linear_model *m)
{
    const size_t d = m->recipe.features;
    answer exact = hessian_column(m, m->recipe.outputs);
    for (size_t k = 0; k < m->recipe.outputs; k++)
        for (size_t a = 0; a <= d; a++)
            if (m->part[a < d ? WEIGHT_DIAGONAL : BIAS_DIAGONAL].grid.memory)
                require_second(m, a < d ? WEIGHT_DIAGONAL : BIAS_DIAGONAL, a < d ? k : 0,
                               a < d ? a : k,
                               expect_second(m, exact.output[HESSIAN], k, a, a, true));
    answer_free(&exact);
}

static void judge_hessian(const linear_model *m)
{
    const size_t d = m->recipe.features, outputs = m->recipe.outputs;
    const size_t order = m->part[FULL_HESSIAN].rows / outputs;
    for (size_t l = 0; l < outputs; l++) {
        answer exact = hessian_column(m, l);
        for (size_t cell = 0; cell < (l + 1) * order * order; cell++) {
            const size_t k = cell / order / order, a = cell / order % order, b = cell % order;
            const size_t i = a < d ? k * d + a : outputs * d + k,
                         j = b < d ? l * d + b : outputs * d + l;
            const dot sum = expect_second(m, exact.output[HESSIAN], k, a, b, k == l);
            require_second(m, FULL_HESSIAN, i, j, sum);
            require_second(m, FULL_HESSIAN, j, i, sum);
        }
        answer_free(&exact);
    }
}

/* They are exact, but in a row whose features were spoilt. */
static void judge_scores(const linear_model *m)
{
    const recipe *r = &m->recipe;
    for (size_t i = 0; i < r->rows; i++)
        for (size_t k = 0; k < r->outputs; k++) {
            const double z = matrix_load(&m->scores, i, k);
            const double exact = m->problem.input[PREDICTION].data[i * r->outputs + k];
            REQUIRE(z == exact || (!isfinite(z) && r->spoils_idle_rows && is_idle(&m->problem, i)),
                    "%s: scores[%zu, %zu] is %.17g, not %.17g", r->loss->name, i, k, z, exact);
        }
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

    for (part p = WEIGHT_GRADIENT; p <= BIAS_PRODUCT; p++)
        for (size_t i = 0; m->part[p].grid.memory && i < m->part[p].rows; i++)
            for (size_t j = 0; j < m->part[p].columns; j++)
                require_within(m, p, i, j, expect(m, &exact, p, i, j));
    answer_free(&exact);
    if (m->part[WEIGHT_DIAGONAL].grid.memory || m->part[BIAS_DIAGONAL].grid.memory)
        judge_diagonal(m);
    if (m->part[FULL_HESSIAN].grid.memory)
        judge_hessian(m);
    if (r->keeps_scores)
        judge_scores(m);
}

void verify_model(recipe r)
{
    linear_model *m = model_new(&r);
    REQUIRE_OK(model_run(m));
    model_judge(m);
    model_free(m);
}
