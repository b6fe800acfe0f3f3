#include "linear/linear_model.h"

recipe random_recipe(const objective *l, size_t rows, size_t features, size_t outputs,
                     uint64_t seed)
{
    uint64_t state = seed;
    recipe r = {l, real_type(random_below(&state, 2)), rows, features, outputs, .seed = seed};
    r.options = random_bits(&state);
    r.options &= random_bits(&state);
    r.absent = (unsigned)random_bits(&state) & ~(BIT(X) | BIT(WEIGHT));
    r.absent &= (unsigned)random_bits(&state);
    for (part p = 0; p < PARTS; p++)
        r.arrangement[p] = (arrangement)random_below(&state, random_below(&state, 2) ? 5 : 1);
    r.indices = random_below(&state, 4) ? 0 : LOSS_INT32 + random_below(&state, 2);
    r.accumulates = !random_below(&state, 3);
    r.uses_gemm = random_below(&state, 2);
    r.spoils_idle_rows = random_below(&state, 2);
    r.l2 = random_below(&state, 2) ? 0.25 : 0;
    r.format = (sparse_format)(random_below(&state, 5) % 4);
    r.x_type = random_below(&state, 2) ? 0 : (loss_type)(1 + random_below(&state, LOSS_BOOL));
    r.x_type = r.x_type == LOSS_FLOAT64 ? 0 : r.x_type;
    r.centers = !random_below(&state, 3);
    r.reuses_curvature = random_below(&state, 2);
    r.keeps_scores = !random_below(&state, 4);
    return r;
}

static double cell(const linear_model *m, part p, size_t row, size_t column)
{
    return m->part[p].data[row * m->part[p].columns + column];
}

static bool is_integer(loss_type type) { return type >= LOSS_INT32; }

static loss_type type_of(const recipe *r, part p)
{
    if (p == X || p == TEACHER_X || (p == X_GRADIENT && r->weight_type))
        return r->x_type;
    return r->weight_type && p != SCORES ? r->weight_type : r->type;
}

static double draw_cell(const recipe *r, part p, uint64_t *state)
{
    const bool unit = takes_probabilities(r->loss); /* then scores must be in [0, 1] */
    const double drawn = (double)random_below(state, 8), x = unit ? drawn + 1 : drawn - 3.5;
    if (p == X && r->indices && random_below(state, 4))
        return 0;
    if (p == X)
        return is_integer(r->x_type) ? drawn > 2 : x / 8;
    if (p != WEIGHT)
        return x / (unit ? 32 : 8);
    const int shrinks = ilogb((double)r->features + 1);
    return ldexp(x, unit ? -shrinks - 5 : -shrinks / 2 - 1);
}

/* An absent part has data of zeros, and no memory. */
static void draw_parts(linear_model *m)
{
    const recipe *r = &m->recipe;
    const size_t n = r->rows, d = r->features, k = r->outputs, t = r->teacher_features;
    const size_t order = r->absent & BIT(FULL_HESSIAN) ? 0 : k * (d + !(r->absent & BIT(BIAS)));
    const size_t shapes[ALL_PARTS][2] = {{n, d}, {k, d},         {1, k}, {n, k}, {k, d}, {1, k},
                                         {k, d}, {1, k},         {n, d}, {k, d}, {1, k}, {k, d},
                                         {1, k}, {order, order}, {n, k}, {n, t}, {k, t}, {1, k}};
    uint64_t state = r->seed;
    for (part p = 0; p < ALL_PARTS; p++) {
        grid *g = &m->part[p];
        *g = grid_new(shapes[p][0], shapes[p][1], type_of(r, p));
        if (r->absent & BIT(p))
            continue;
        const size_t period = !r->weight_type ? SIZE_MAX
                              : g->rows > 1   ? PERIOD * g->columns
                                              : PERIOD;
        for (size_t i = 0; i < g->count; i++)
            g->data[i] = p == SCORES   ? NAN
                         : i >= period ? g->data[i - period]
                                       : draw_cell(r, p, &state);
        grid_arrange(g, 1, r->arrangement[p], r->arrangement[p] == SCATTERED);
    }
}

static void find_scores(linear_model *m, array scores, part x, part weight, part bias)
{
    const recipe *r = &m->recipe;
    double *z = problem_add(&m->problem, scores, PER_ELEMENT, r->type);
    for (size_t i = 0; i < r->rows; i++)
        for (size_t k = 0; k < r->outputs; k++) {
            double sum = cell(m, bias, 0, k) + (scores == PREDICTION ? cell(m, OFFSET, i, k) : 0);
            for (size_t j = 0; j < m->part[x].columns; j++)
                sum += cell(m, x, i, j) * cell(m, weight, k, j);
            *z++ = sum;
        }
}

static bool is_idle(const problem *p, size_t row)
{
    const grid *weight = &p->input[SAMPLE_WEIGHT];
    return (weight->extent == PER_ROW && weight->data[row] == 0) ||
           (p->features & IGNORED_ROWS &&
            p->input[LABEL].data[row] == (double)p->options.ignore_label);
}

void set_item(loss_input a, size_t item, double x)
{
    const loss_type type = a.type ? (loss_type)a.type : LOSS_INT64;
    store(type, (char *)a.data + item * traits(type)->bytes, x);
}

static loss_input new_array(size_t count, loss_type type)
{
    return (loss_input){allocate(count, traits(type)->bytes), type};
}

void compress(const grid *x, compression how, loss_linear_job *job)
{
    const bool by_column = how.format == CSC || (how.format == COO && how.by_column);
    const size_t lines = by_column ? x->columns : x->rows,
                 length = by_column ? x->rows : x->columns;
    const loss_input start = new_array(lines + 1, how.indices);
    job->x = new_array(2 * x->count, x->type);
    job->row = new_array(2 * x->count, how.row_type ? how.row_type : how.indices);
    job->column = new_array(2 * x->count, how.indices);
    job->nonzeros = 0;
    for (size_t line = 0; line < lines; line++) {
        for (size_t at = length; at-- > 0;) {
            const size_t i = by_column ? at : line, j = by_column ? line : at;
            const double entry = grid_get(x, item_of(x, i, j));
            const size_t copies = entry == 0 ? 0 : 1 + (how.repeats && (i + j) % 2);
            for (size_t copy = 0; copy < copies; copy++, job->nonzeros++) {
                set_item(job->x, job->nonzeros, entry / (double)copies);
                set_item(job->row, job->nonzeros, (double)i);
                set_item(job->column, job->nonzeros, (double)j);
            }
        }
        set_item(start, line + 1, (double)job->nonzeros);
    }
    if (x->type == LOSS_BOOL)
        job->x.data = NULL;
    if (how.format != COO) {
        *(how.format == CSR ? &job->row_start : &job->column_start) = start;
        (how.format == CSR ? &job->row : &job->column)->data = NULL;
    }
}

static void make_sparse(linear_model *m)
{
    const recipe *r = &m->recipe;
    compression how = {r->format == CSR_AND_CSC ? CSC : r->format, r->indices,
                       .by_column = r->seed % 2,
                       .repeats = !is_integer(r->x_type) && r->absent & BIT(WEIGHT_DIAGONAL)};
    compress(&m->part[X], how, &m->job);
    if (r->format != CSR_AND_CSC)
        return;
    const loss_linear_job by_columns = m->job;
    how.format = CSR;
    compress(&m->part[X], how, &m->job);
    m->job.row = by_columns.row;
    m->job.column_x = by_columns.x;
}

static void add_center(linear_model *m)
{
    const grid *x = &m->part[X];
    double *center = allocate(x->columns, sizeof *center);
    for (size_t j = 0; j < x->columns; j++) {
        center[j] = (double)(j % 5);
        for (size_t i = j; i < x->count; i += x->columns)
            grid_set(x, i, x->data[i] + center[j]);
    }
    m->job.center = (loss_input){center, LOSS_FLOAT64};
}

/* As strict about its arguments as a BLAS. It counts the rows that it writes. */
static int strict_gemm(void *rows, const loss_gemm_job *g)
{
    *(size_t *)rows += g->m;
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

loss_linear_job linear_job_of(loss_function function, size_t rows, size_t features, size_t outputs,
                              loss_input x, const void *weight)
{
    return (loss_linear_job){sizeof(loss_linear_job), function,           .rows = rows,
                             .features = features,    .outputs = outputs, .x = x,
                             .weight = {weight}};
}

/* Where X is a narrower float, and so would decide the arithmetic and the default type. */
static void spell_out_types(linear_model *m)
{
    loss_options *o = &m->call->options;
    int32_t *types[] = {&m->job.target.type,  &m->job.log_sum_exp.type, &m->job.entropy.type,
                        &m->job.terms.type,   &o->sample_weight.type,   &o->class_weight.type,
                        &o->pos_weights.type, &o->levels.type};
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
    if (!(~r->absent & directions) || !(~r->absent & NO_PRODUCTS))
        r->absent |= directions | NO_PRODUCTS;
    r->absent |= r->second_order && (!r->indices || r->format == CSR || r->format == CSR_AND_CSC)
                     ? 0
                     : SECOND_ORDER;
    r->absent =
        r->absent % BIT(PARTS) | (r->keeps_scores ? 0 : BIT(SCORES)) |
        (r->teacher_features ? 0 : BIT(TEACHER_X) | BIT(TEACHER_WEIGHT) | BIT(TEACHER_BIAS));
    r->arrangement[SCORES] = r->arrangement[X_GRADIENT];
    r->x_type = r->x_type ? r->x_type : r->type;
    r->options &= ~(MASKS | EXTREME | IN_DOUBLE | MIXED_TYPES);
    m->problem = problem_random(r->loss, r->type, r->rows, r->outputs, r->options, r->seed);
    draw_parts(m);
    find_scores(m, PREDICTION, X, WEIGHT, BIAS);
    if (~r->absent & directions)
        find_scores(m, DIRECTION, X, WEIGHT_DIRECTION, BIAS_DIRECTION);
    if (r->teacher_features)
        find_scores(m, TARGET, TEACHER_X, TEACHER_WEIGHT, TEACHER_BIAS);

    layout l = layout_arranged(1, r->arrangement[OFFSET]);
    l.outputs = BIT(TERMS) * (r->seed % 2) | BIT(VALUE) | BIT(SUM) | BIT(TOTAL_WEIGHT) |
                (r->summarises ? BIT(LOG_SUM_EXP) | BIT(ARG_MAX) | BIT(ENTROPIES) : 0);
    m->call = call_new(&m->problem, &l);
    const loss_job *loss = &m->call->job;
    m->job = (loss_linear_job){.size = sizeof m->job,
                               .function = loss->function,
                               .activation = loss->activation,
                               .accumulate = r->accumulates,
                               .rows = r->rows,
                               .features = r->features,
                               .outputs = r->outputs,
                               .x = input_of(&m->part[X]),
                               .weight = input_of(&m->part[WEIGHT]),
                               .bias = input_of(&m->part[BIAS]),
                               .offset = input_of(&m->part[OFFSET]),
                               .target = r->teacher_features ? (loss_input){0} : loss->target,
                               .label = loss->label,
                               .l2 = r->l2,
                               .value = loss->value,
                               .sum = loss->sum,
                               .total_weight = loss->total_weight,
                               .terms = loss->terms,
                               .weight_gradient = output_of(&m->part[WEIGHT_GRADIENT]),
                               .bias_gradient = output_of(&m->part[BIAS_GRADIENT]),
                               .x_gradient = output_of(&m->part[X_GRADIENT]),
                               .weight_direction = input_of(&m->part[WEIGHT_DIRECTION]),
                               .bias_direction = input_of(&m->part[BIAS_DIRECTION]),
                               .weight_product = output_of(&m->part[WEIGHT_PRODUCT]),
                               .bias_product = output_of(&m->part[BIAS_PRODUCT]),
                               .gemm = r->uses_gemm ? strict_gemm : NULL,
                               .gemm_context = &m->gemm_rows,
                               .hessian = output_of(&m->part[FULL_HESSIAN]),
                               .weight_diagonal = output_of(&m->part[WEIGHT_DIAGONAL]),
                               .bias_diagonal = output_of(&m->part[BIAS_DIAGONAL]),
                               .log_sum_exp = loss->log_sum_exp,
                               .arg_max = loss->arg_max,
                               .entropy = loss->entropy,
                               .teacher_features = r->teacher_features,
                               .teacher_x = input_of(&m->part[TEACHER_X]),
                               .teacher_weight = input_of(&m->part[TEACHER_WEIGHT]),
                               .teacher_bias = input_of(&m->part[TEACHER_BIAS]),
                               .scores = output_of(&m->part[SCORES])};
    if (r->centers && !r->indices && r->x_type != LOSS_BOOL)
        add_center(m);
    for (size_t i = 0; r->spoils_idle_rows && !is_integer(r->x_type) && i < r->rows; i++)
        for (size_t j = 0; j < r->features && is_idle(&m->problem, i); j++)
            if (r->indices ? cell(m, X, i, j) != 0 : j == i % r->features)
                grid_set(&m->part[X], i * r->features + j, i % 2 ? NAN : INFINITY);
    grid_remember(&m->part[X]);
    if (r->x_type != r->type && !is_integer(r->x_type))
        spell_out_types(m);
    if (r->indices)
        make_sparse(m);
    return m;
}

loss_status lend_scratch(linear_model *m, size_t gap)
{
    size_t *bytes = &m->job.scratch_size;
    const loss_status status = loss_linear_scratch_size(&m->job, &m->call->options, bytes);
    if (status == LOSS_OK)
        m->job.scratch = memset(allocate_guarded(*bytes + gap), 0xff, *bytes);
    return status;
}

loss_status model_run(linear_model *m)
{
    const loss_linear_job *whole = &m->job;
    if (!m->recipe.reuses_curvature || !(whole->weight_product.data || whole->bias_product.data))
        return loss_linear(whole, &m->call->options);
    void *curvature = allocate(whole->rows * whole->outputs, sizeof(double));
    loss_linear_job first = *whole, second = *whole;
    first.weight_direction = first.bias_direction = (loss_input){0};
    first.weight_product = first.bias_product = (loss_output){0};
    first.curvature = (loss_output){curvature, m->recipe.type};
    second.known_curvature = (loss_input){curvature, m->recipe.type};
    second.value = second.sum = second.total_weight = NULL;
    second.terms = second.scores = second.weight_gradient = second.bias_gradient =
        second.x_gradient = second.hessian = second.weight_diagonal = second.bias_diagonal =
            (loss_output){0};
    const loss_status status = loss_linear(&first, &m->call->options);
    return status == LOSS_OK ? loss_linear(&second, &m->call->options) : status;
}

void require_nothing_added(const linear_model *m)
{
    for (part p = WEIGHT_GRADIENT; p < PARTS; p++)
        REQUIRE(grid_is_unchanged(&m->part[p]), "part %d has changed: %s", p, loss_last_error());
}

bool models_have_same_bits(const linear_model *a, const linear_model *b)
{
    return grids_have_same_bits(a->call->buffer + INPUTS, b->call->buffer + INPUTS,
                                ARRAYS - INPUTS) &&
           grids_have_same_bits(a->part + WEIGHT_GRADIENT, b->part + WEIGHT_GRADIENT,
                                PARTS - WEIGHT_GRADIENT);
}

/* A sum of products, which is allowed its factors' errors and 16 epsilons of its size. */
typedef struct dot {
    long double sum;
    double size, tolerance;
} dot;

static void add_product(dot *d, expected g, double x)
{
    if (x == 0)
        return;
    d->sum += ((long double)g.value + g.rest) * x;
    d->size += fabs(g.value * x);
    d->tolerance += g.tolerance * fabs(x);
}

/* The sum over the rows of output k's derivative g, times the features a and b. The bias is a last
 * feature, of ones. The penalty adds l2 times `penalised`. */
static dot sum_over_rows(const linear_model *m, const expected *g, size_t k, size_t a, size_t b,
                         double penalised)
{
    const recipe *r = &m->recipe;
    dot d = {0};
    add_product(&d, (expected){r->l2 * option_or(&m->problem, OPTION_gradient_scale, 1)},
                penalised);
    for (size_t row = 0; row < r->rows; row++)
        add_product(&d, g[row * r->outputs + k],
                    (a < r->features ? cell(m, X, row, a) : 1) *
                        (b < r->features ? cell(m, X, row, b) : 1));
    return d;
}

static void require_within(const linear_model *m, part p, size_t i, size_t j, dot d)
{
    const recipe *r = &m->recipe;
    const grid *g = &m->part[p];
    const type_traits *type = traits(r->type), *stored = traits(g->type);
    /* A head has moderate scores, which need little of their allowance. But in bfloat16, the
     * gradient by the scores is rounded before it is multiplied. */
    if (r->weight_type)
        d.tolerance = d.tolerance / 4 + (r->x_type == LOSS_BFLOAT16) * 0x1p-7 * d.size;
    add_product(&d, (expected){.value = r->accumulates}, cell(m, p, i, j));
    if (stored != type)
        d.tolerance += stored->epsilon * (fabs((double)d.sum) + stored->smallest);
    const double result = grid_get(g, item_of(g, i, j));
    REQUIRE(fabsl(result - d.sum) <= d.tolerance + 16 * type->epsilon * d.size + type->smallest,
            "%s: part %d [%zu, %zu] is %.17g, not %.17Lg [%s, %s, %zu x %zu x %zu, seed %llu]",
            r->loss->name, p, i, j, result, d.sum, loss_isa(), stored->name, r->rows, r->features,
            r->outputs, (unsigned long long)r->seed);
}

/* A quick run judges only every seventh diagonal of a large model's derivatives. */
static bool is_judged(const recipe *r, size_t i, size_t j)
{
    return r->rows * r->features * r->outputs < 1 << 20 || !skipped(i + j, 7);
}

/* Judges a part that is shaped like W, and the one after it, which is shaped like the bias. */
static void judge_by_parameters(const linear_model *m, part p, const expected *g)
{
    const size_t d = m->recipe.features;
    const bool diagonal = p == WEIGHT_DIAGONAL;
    const part penalised = p == WEIGHT_GRADIENT ? WEIGHT : WEIGHT_DIRECTION;
    for (size_t k = 0; k < m->recipe.outputs; k++) {
        for (size_t a = 0; a < d && m->part[p].memory; a++)
            if (is_judged(&m->recipe, k, a))
                require_within(m, p, k, a,
                               sum_over_rows(m, g, k, a, diagonal ? a : d,
                                             diagonal ? 1 : cell(m, penalised, k, a)));
        if (m->part[p + 1].memory)
            require_within(m, p + 1, 0, k, sum_over_rows(m, g, k, d, d, 0));
    }
}

static void judge_x_gradient(const linear_model *m, const expected *g)
{
    const recipe *r = &m->recipe;
    for (size_t i = 0; i < r->rows; i++)
        for (size_t j = 0; j < r->features; j++) {
            if (!is_judged(r, i, j))
                continue;
            dot d = {0};
            for (size_t k = 0; k < r->outputs; k++)
                add_product(&d, g[i * r->outputs + k], cell(m, WEIGHT, k, j));
            require_within(m, X_GRADIENT, i, j, d);
        }
}

/* The rows and columns of output l, from the loss's Hessian times that output's unit vector. */
static void judge_hessian(const linear_model *m, size_t l)
{
    const size_t d = m->recipe.features, outputs = m->recipe.outputs;
    const size_t order = m->part[FULL_HESSIAN].rows / outputs;
    problem p = m->problem;
    double *unit = problem_add(&p, DIRECTION, PER_ELEMENT, m->recipe.type);
    for (size_t row = 0; row < p.rows; row++)
        unit[row * outputs + l] = 1;
    const expected *h = reference(&p).output[HESSIAN];
    for (size_t at = 0; at < (l + 1) * order * order; at++) {
        const size_t k = at / order / order, a = at / order % order, b = at % order;
        const size_t i = a < d ? k * d + a : outputs * d + k,
                     j = b < d ? l * d + b : outputs * d + l;
        const dot sum = sum_over_rows(m, h, k, a, b, k == l && a == b && a < d);
        require_within(m, FULL_HESSIAN, i, j, sum);
        require_within(m, FULL_HESSIAN, j, i, sum);
    }
    release_from(unit);
}

/* They are exact, but in a row whose features were spoilt. */
static void judge_scores(const linear_model *m)
{
    const recipe *r = &m->recipe;
    for (size_t i = 0; i < m->part[SCORES].count; i++) {
        const double z = grid_get(&m->part[SCORES], i),
                     exact = m->problem.input[PREDICTION].data[i];
        const bool spoilt = r->spoils_idle_rows && is_idle(&m->problem, i / r->outputs);
        REQUIRE(z == exact || (!isfinite(z) && spoilt), "%s: score %zu is %.17g, not %.17g",
                r->loss->name, i, z, exact);
    }
}

void model_judge(linear_model *m)
{
    const recipe *r = &m->recipe;
    const answer exact = reference(&m->problem);
    long double penalty = 0;
    for (size_t i = 0; i < m->part[WEIGHT].count; i++)
        penalty += r->l2 / 2 * m->part[WEIGHT].data[i] * m->part[WEIGHT].data[i];
    exact.output[VALUE]->tolerance += 16 * traits(r->type)->epsilon * (double)penalty;
    exact.output[VALUE]->value += (double)penalty;
    require_no_fault(call_judge(m->call, &exact));

    judge_by_parameters(m, WEIGHT_GRADIENT, exact.output[GRADIENT]);
    judge_by_parameters(m, WEIGHT_PRODUCT, exact.output[HESSIAN]);
    if (m->part[X_GRADIENT].memory)
        judge_x_gradient(m, exact.output[GRADIENT]);
    problem undirected = m->problem;
    undirected.input[DIRECTION] = (grid){0};
    if (m->part[WEIGHT_DIAGONAL].memory || m->part[BIAS_DIAGONAL].memory)
        judge_by_parameters(m, WEIGHT_DIAGONAL, reference(&undirected).output[HESSIAN]);
    for (size_t l = 0; m->part[FULL_HESSIAN].memory && l < r->outputs; l++)
        judge_hessian(m, l);
    if (r->keeps_scores)
        judge_scores(m);
    for (part p = 0; p < ALL_PARTS; p++) {
        if (p >= WEIGHT_GRADIENT && p <= SCORES)
            grid_remember_items(&m->part[p]);
        REQUIRE(grid_is_unchanged(&m->part[p]), "a stray write in or near part %d", p);
    }
}

bool verify_model(recipe r)
{
    linear_model *m = model_new(&r);
    REQUIRE_OK(model_run(m));
    model_judge(m);
    const bool used_gemm = m->gemm_rows > 0;
    release_from(m);
    return used_gemm;
}

void verify_predictions(const linear_model *m, loss_linear_job job, const loss_options *options)
{
    problem p = m->problem;
    const grid *z = &p.input[PREDICTION];
    const double *h = job.prediction.data = allocate(z->count, sizeof *h);
    REQUIRE_OK(loss_linear(&job, options));
    p.loss = loss_find(LOSS_NO_FUNCTION, job.activation);
    p.options = m->call->options;
    p.input[DIRECTION] = (grid){0};
    const expected *exact = p.loss ? reference(&p).output[GRADIENT] : NULL;
    for (size_t i = 0; i < z->count; i++)
        REQUIRE(exact ? error_share(h[i], exact[i], LOSS_FLOAT64) <= 1 &&
                            fabs(h[i] / exact[i].value - 1) < 1e-14
                      : h[i] == z->data[i],
                "prediction %zu is %g", i, h[i]);
}
