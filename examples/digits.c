/* Trains linear, logistic and softmax regression on handwritten digits by gradient descent. One
 * call of loss_linear gives the loss and the gradients by the weights and the bias. */
#include <loss.h>
#include <stdio.h>
#include <stdlib.h>

enum { PIXELS = 64, DIGITS = 10, MAX_ROWS = 2000, STEPS = 2000 };

typedef struct dataset {
    size_t rows;
    float pixels[MAX_ROWS][PIXELS];
    int64_t digit[MAX_ROWS];
} dataset;

typedef struct model {
    float weight[DIGITS][PIXELS];
    float bias[DIGITS];
} model;

typedef struct hypothesis {
    const char *name;
    loss_activation activation;
    loss_function function;
    float learning_rate;
} hypothesis;

static const hypothesis hypotheses[] = {
    {"linear", LOSS_IDENTITY, LOSS_HALF_SQUARED_ERROR, 0.15f},
    {"logistic", LOSS_SIGMOID, LOSS_BINARY_CROSS_ENTROPY, 0.6f},
    {"softmax", LOSS_SOFTMAX, LOSS_CATEGORICAL_CROSS_ENTROPY, 1.0f},
};

static void fail(const char *subject, const char *problem)
{
    fprintf(stderr, "%s: %s\n", subject, problem);
    exit(EXIT_FAILURE);
}

/* Every fifth row is held out. */
static void read_digits(const char *path, dataset *training, dataset *held_out)
{
    FILE *file = fopen(path, "r");
    if (!file)
        fail(path, "cannot be opened");
    int field[PIXELS + 1];
    size_t fields = 0;
    for (size_t row = 0; row < MAX_ROWS; row++) {
        for (fields = 0; fields <= PIXELS && fscanf(file, "%d,", &field[fields]) == 1;)
            fields++;
        if (fields <= PIXELS)
            break;
        dataset *set = row % 5 == 4 ? held_out : training;
        for (size_t p = 0; p < PIXELS; p++)
            set->pixels[set->rows][p] = field[p] / 16.0f;
        set->digit[set->rows++] = field[PIXELS];
    }
    if (fields != 0 || !feof(file) || held_out->rows == 0)
        fail(path, "expected from 5 to 1999 lines of 64 pixels and a digit");
    fclose(file);
}

static loss_linear_job describe(const hypothesis *h, const model *m, const dataset *set)
{
    return (loss_linear_job){
        .size = sizeof(loss_linear_job),
        .activation = h->activation,
        .rows = set->rows,
        .features = PIXELS,
        .outputs = DIGITS,
        .x = {.data = set->pixels, .type = LOSS_FLOAT32},
        .weight.data = m->weight,
        .bias.data = m->bias,
    };
}

static void train(const hypothesis *h, model *m, const dataset *set)
{
    double loss;
    model gradient;
    loss_linear_job job = describe(h, m, set);
    job.function = h->function;
    job.label.data = set->digit;
    job.value = &loss;
    job.weight_gradient.data = gradient.weight;
    job.bias_gradient.data = gradient.bias;
    const loss_options options = {.size = sizeof options, .reduction = LOSS_BATCH_MEAN};

    for (int step = 0; step <= STEPS; step++) {
        if (loss_linear(&job, &options) != LOSS_OK)
            fail("loss_linear", loss_last_error());
        if (step % (STEPS / 4) == 0)
            printf("  step %4d  loss %.4f\n", step, loss);
        for (size_t d = 0; d < DIGITS; d++) {
            m->bias[d] -= h->learning_rate * gradient.bias[d];
            for (size_t p = 0; p < PIXELS; p++)
                m->weight[d][p] -= h->learning_rate * gradient.weight[d][p];
        }
    }
}

static double accuracy(const hypothesis *h, const model *m, const dataset *set)
{
    static float prediction[MAX_ROWS][DIGITS];
    loss_linear_job job = describe(h, m, set);
    job.prediction.data = prediction;
    if (loss_linear(&job, NULL) != LOSS_OK)
        fail("loss_linear", loss_last_error());

    double correct = 0;
    for (size_t row = 0; row < set->rows; row++) {
        int64_t best = 0;
        for (int64_t d = 1; d < DIGITS; d++)
            if (prediction[row][d] > prediction[row][best])
                best = d;
        correct += best == set->digit[row];
    }
    return correct / set->rows;
}

int main(int argc, char **argv)
{
    if (argc != 2)
        fail("usage", "digits examples/data/digits.csv");
    static dataset training, held_out;
    read_digits(argv[1], &training, &held_out);
    printf("libloss %s, instruction set %s\n", loss_version(), loss_isa());
    printf("%zu digits to train on, %zu held out\n", training.rows, held_out.rows);

    for (size_t i = 0; i < sizeof hypotheses / sizeof *hypotheses; i++) {
        const hypothesis *h = &hypotheses[i];
        model m = {0};
        printf("\n%s regression\n", h->name);
        train(h, &m, &training);
        printf("  held-out accuracy of %s: %.1f%%\n", h->name, 100 * accuracy(h, &m, &held_out));
    }
    return EXIT_SUCCESS;
}
