/* Softmax cross-entropy over several processes, split by rows and then by classes. libloss does no
 * communication: MPI moves the few numbers that must be shared.
 *
 *     mpiexec -n 2 build/examples/mpi
 *
 * Each process also computes the whole batch alone, to check its part against. */
#include <loss.h>
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 37, VOCABULARY = 1001, PADDING = -100 };

typedef struct range {
    size_t first, count;
} range;

static int rank, processes;
static double logit[ROWS][VOCABULARY], gradient[ROWS][VOCABULARY];
static double whole_value, whole_gradient[ROWS][VOCABULARY];
static int64_t label[ROWS];
static const loss_options options = {
    .size = sizeof options, .ignore_label = PADDING, .label_smoothing = 0.1};

static void check(loss_status status)
{
    if (status != LOSS_OK) {
        fprintf(stderr, "process %d: %s\n", rank, loss_last_error());
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
}

static range my_share(size_t total)
{
    const size_t first = total * rank / processes;
    return (range){first, total * (rank + 1) / processes - first};
}

/* The job for a block of the batch, where it lies. */
static loss_job describe(range rows, range classes, double *value)
{
    return (loss_job){
        .size = sizeof(loss_job),
        .function = LOSS_CATEGORICAL_CROSS_ENTROPY,
        .activation = LOSS_SOFTMAX,
        .outer = rows.count,
        .classes = classes.count,
        .prediction = {&logit[rows.first][classes.first], LOSS_FLOAT64, 1, {VOCABULARY, 1}},
        .label.data = &label[rows.first],
        .value = value,
        .gradient = {&gradient[rows.first][classes.first], LOSS_FLOAT64, 1, {VOCABULARY, 1}},
    };
}

/* Processes have unequal numbers of real rows, so they first agree on the mean's divisor. */
static double data_parallel(range rows, range classes)
{
    double value;
    const loss_job job = describe(rows, classes, &value);

    loss_options shared = options;
    loss_job count = describe(rows, classes, NULL);
    count.gradient.data = NULL;
    count.total_weight = &value;
    check(loss_evaluate(&count, &options));
    MPI_Allreduce(&value, &shared.divisor, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);

    double total;
    check(loss_evaluate(&job, &shared));
    MPI_Allreduce(&value, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return total;
}

/* One exchange of per-row statistics gives every process the loss and its own gradient. */
static double vocabulary_parallel(range rows, range classes)
{
    enum { BLOCK = ROWS * LOSS_SHARD_STATISTICS };
    double value, mine[BLOCK], *all = malloc(processes * sizeof mine);
    if (!all)
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    const loss_job job = describe(rows, classes, &value);
    const loss_shard shard = {
        .size = sizeof shard, .first_class = classes.first, .vocabulary = VOCABULARY};

    check(loss_shard_scan(&job, &shard, mine, &options));
    MPI_Allgather(mine, BLOCK, MPI_DOUBLE, all, BLOCK, MPI_DOUBLE, MPI_COMM_WORLD);
    check(loss_shard_finish(&job, &shard, processes, all, &options));
    free(all);
    return value;
}

/* Runs one way of splitting, and returns whether it gave the single-process result. */
static int agrees(const char *name, double (*split)(range, range), range rows, range classes)
{
    for (size_t r = 0; r < ROWS; r++)
        for (size_t c = 0; c < VOCABULARY; c++)
            gradient[r][c] = NAN;
    const double value = split(rows, classes);

    int same = fabs(value - whole_value) < 1e-13;
    for (size_t r = rows.first; r < rows.first + rows.count; r++)
        for (size_t c = classes.first; c < classes.first + classes.count; c++)
            same &= fabs(gradient[r][c] - whole_gradient[r][c]) < 1e-15;
    printf("process %d of %d, %s: loss %.12f; loss and gradient %s the single-process result\n",
           rank, processes, name, value, same ? "match" : "DIFFER FROM");
    return same;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &processes);

    for (int r = 0; r < ROWS; r++) {
        label[r] = r < 5 ? PADDING : r * 389 % VOCABULARY;
        for (int c = 0; c < VOCABULARY; c++)
            logit[r][c] = 4 * sin(r * VOCABULARY + c * c);
    }
    check(loss_softmax_ce_f64(ROWS, VOCABULARY, *logit, label, &whole_value, *whole_gradient,
                              &options));

    const range all_rows = {0, ROWS}, all_classes = {0, VOCABULARY};
    int same = agrees("data parallel", data_parallel, my_share(ROWS), all_classes);
    same &= agrees("vocabulary parallel", vocabulary_parallel, all_rows, my_share(VOCABULARY));
    MPI_Finalize();
    return same ? EXIT_SUCCESS : EXIT_FAILURE;
}
