/* Fits a linear, logistic or Poisson regression by a damped Newton method, whatever the units and
 * offsets of the features. Each call of loss_linear gives the loss, its gradient and its Hessian.
 *
 *     fit                          checks itself on a table whose optimum is known
 *     fit LOSS TABLE.csv [L2]      each line has the features and then the target; no header */
#include <loss.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_STEPS = 50, MOST_HALVINGS = 60 };

/* Of the loss, relative; and of a pivot. Both are a few hundred roundings. */
static const double tolerance = 1e-13;

typedef struct table {
    size_t rows, columns;
    double *cells;
} table;

typedef struct hypothesis {
    const char *name;
    loss_function function;
    loss_activation activation;
} hypothesis;

static const hypothesis hypotheses[] = {
    {"poisson", LOSS_POISSON, LOSS_IDENTITY},
    {"logistic", LOSS_BINARY_CROSS_ENTROPY, LOSS_SIGMOID},
    {"linear", LOSS_HALF_SQUARED_ERROR, LOSS_IDENTITY},
};

static _Noreturn void fail(const char *problem)
{
    fprintf(stderr, "fit: %s\n", problem);
    exit(EXIT_FAILURE);
}

static void check(loss_status status)
{
    if (status != LOSS_OK)
        fail(loss_last_error());
}

static void *allocated(void *memory)
{
    if (!memory)
        fail("out of memory");
    return memory;
}

static double *zeros(size_t count) { return allocated(calloc(count, sizeof(double))); }

static double dot(const double *a, const double *b, size_t n)
{
    double sum = 0;
    for (size_t i = 0; i < n; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Solves H x = g by Cholesky's L L' = S H S, which overwrites H. S scales the diagonal to 1, so
 * that a pivot is the share of a feature that the earlier ones do not explain, in any units. */
static void solve(double *h, const double *g, double *x, size_t n)
{
    double *s = zeros(n);
    for (size_t i = 0; i < n; i++) {
        double *row = h + i * n;
        s[i] = 1 / sqrt(row[i]);
        for (size_t j = 0; j < i; j++)
            row[j] = (s[i] * row[j] * s[j] - dot(row, h + j * n, j)) / h[j * n + j];
        const double pivot = s[i] * row[i] * s[i] - dot(row, row, i);
        if (!(pivot > tolerance))
            fail("the Hessian is singular, as with collinear features; try a larger penalty");
        row[i] = sqrt(pivot);
        x[i] = (s[i] * g[i] - dot(row, x, i)) / row[i];
    }
    for (size_t i = n; i-- > 0;) {
        x[i] /= h[i * n + i];
        for (size_t j = 0; j < i; j++)
            x[j] -= h[i * n + j] * x[i];
        x[i] *= s[i];
    }
    free(s);
}

/* Moves theta against `step`, which is halved until the loss falls by a share of what the slope
 * promises. The job's outputs are then those of the new point. */
static void search_line(const loss_linear_job *job, double *theta, const double *step, double slope)
{
    const size_t n = job->features + 1;
    const double before = *job->value;
    double *start = memcpy(zeros(n), theta, n * sizeof *theta);
    for (int halvings = 0; halvings < MOST_HALVINGS; halvings++) {
        const double length = ldexp(1, -halvings);
        for (size_t i = 0; i < n; i++)
            theta[i] = start[i] - length * step[i];
        check(loss_linear(job, NULL));
        if (before - *job->value >= 1e-4 * length * slope) { /* false for NaN */
            free(start);
            return;
        }
    }
    fail("no step lowers the loss, but the optimum is not reached");
}

/* Returns the weights and then the bias that minimise the mean loss plus l2 |weights|^2 / 2. */
static double *fit(const hypothesis *h, const table *t, double l2)
{
    const size_t n = t->columns, features = n - 1;
    double *theta = zeros(n), *gradient = zeros(n), *hessian = zeros(n * n), *step = zeros(n);
    double *mean = zeros(n), *variance = zeros(n), value;
    loss_linear_job job = {
        .size = sizeof job,
        .function = h->function,
        .activation = h->activation,
        .rows = t->rows,
        .features = features,
        .outputs = 1,
        .x = {t->cells, LOSS_FLOAT64, .strided = 1, .stride = {(ptrdiff_t)n, 1}},
        .target = {t->cells + features, LOSS_FLOAT64, .strided = 1, .stride = {(ptrdiff_t)n}},
        .weight.data = theta,
        .bias.data = theta + features,
        .l2 = l2,
        .value = &value,
        .weight_gradient.data = gradient,
        .bias_gradient.data = gradient + features,
        .hessian.data = hessian,
    };
    /* Without a center, a feature with a large offset is all but collinear with the bias. */
    check(loss_linear_moments(&job, mean, variance, NULL));
    job.center.data = mean;
    check(loss_linear_scratch_size(&job, NULL, &job.scratch_size));
    job.scratch = allocated(malloc(job.scratch_size));

    check(loss_linear(&job, NULL));
    if (!isfinite(value))
        fail("the loss is not finite; look at the targets");
    const double perfect = tolerance * tolerance * fabs(value); /* residuals that are roundings */
    for (int steps = 0;; steps++) {
        for (size_t j = 0; j < features; j++)
            if (variance[j] == 0) /* its centered values are 0, and so its weight stays */
                hessian[j * n + j] = 1;
        solve(hessian, gradient, step, n);
        /* Half of Newton's squared decrement estimates how far the loss is above its optimum. */
        const double decrement = dot(gradient, step, n);
        printf("step %2d  loss %.15g  above the optimum by about %.1e\n", steps, value,
               decrement / 2);
        if (decrement / 2 <= tolerance * fabs(value) + perfect)
            break;
        if (steps == MOST_STEPS)
            fail("no optimum after the last step, as with separable classes; try a penalty");
        search_line(&job, theta, step, decrement);
    }
    theta[features] -= dot(theta, mean, features); /* the bias for features as they were given */
    free(gradient), free(hessian), free(step), free(mean), free(variance), free(job.scratch);
    return theta;
}

static table read_table(const char *path)
{
    FILE *file = fopen(path, "r");
    if (!file)
        fail("the table cannot be opened");
    table t = {0, 0, NULL};
    size_t count = 0, room = 0;
    for (double cell; fscanf(file, "%lf", &cell) == 1;) {
        if (count == room)
            t.cells = allocated(realloc(t.cells, (room = 2 * room + 64) * sizeof cell));
        t.cells[count++] = cell;
        if (fgetc(file) == ',')
            continue;
        t.columns = t.rows++ ? t.columns : count;
        if (count != t.rows * t.columns)
            fail("the table's lines differ in length");
    }
    if (!feof(file) || t.rows == 0 || count != t.rows * t.columns)
        fail("the table must hold numbers alone, with commas between them");
    fclose(file);
    return t;
}

/* Visits by a timestamp, an income, a concentration and a constant. The targets are a model's own
 * means, so that model is the optimum. */
static bool finds_a_known_optimum(void)
{
    enum { ROWS = 1000, FEATURES = 4 };
    static const double truth[FEATURES + 1] = {1e-3, -2e-5, 3e7, 0, -1.7e6 + 4};
    static double cells[ROWS][FEATURES + 1];
    for (int i = 0; i < ROWS; i++) {
        const double x[FEATURES] = {1.7e9 + i, 5e4 + 3e4 * sin(i), 1e-8 * (i % 7), 0.1};
        memcpy(cells[i], x, sizeof x);
        cells[i][FEATURES] = exp(dot(x, truth, FEATURES) + truth[FEATURES]);
    }
    double *theta = fit(&hypotheses[0], &(table){ROWS, FEATURES + 1, &cells[0][0]}, 0);
    bool found = true;
    for (int j = 0; j <= FEATURES; j++) {
        printf("found %.9g, expected %.9g\n", theta[j], truth[j]);
        found &= fabs(theta[j] - truth[j]) <= 1e-5 * fabs(truth[j]);
    }
    free(theta);
    return found;
}

int main(int argc, char **argv)
{
    if (argc == 1)
        return finds_a_known_optimum() ? EXIT_SUCCESS : EXIT_FAILURE;
    const hypothesis *h = NULL;
    for (size_t i = 0; i < sizeof hypotheses / sizeof *hypotheses; i++)
        h = strcmp(argv[1], hypotheses[i].name) == 0 ? &hypotheses[i] : h;
    char *rest = NULL;
    const double l2 = argc == 4 ? strtod(argv[3], &rest) : 0;
    if (!h || argc < 3 || argc > 4 || (rest && *rest))
        fail("usage: fit [linear|logistic|poisson TABLE.csv [L2]]");

    const table t = read_table(argv[2]);
    double *theta = fit(h, &t, l2);
    for (size_t j = 0; j + 1 < t.columns; j++)
        printf("weight %zu  %.17g\n", j, theta[j]);
    printf("bias  %.17g\n", theta[t.columns - 1]);
    free(theta), free(t.cells);
    return EXIT_SUCCESS;
}
