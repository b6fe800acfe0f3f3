/* The judge itself: the reference's derivatives are those of its value, and faults are noticed. */
#include "harness/suite.h"

/* The central difference of an output along `direction`. Float data leaves room in a double for a
 * step of 2^-32, and the answers have 106 bits. */
static double slope(problem *p, const double *direction, array output, size_t index)
{
    const double step = 0x1p-32;
    double *z = p->input[PREDICTION].data;
    expected ends[2];
    for (int end = 0; end < 2; end++) {
        const double signed_step = end ? step : -step;
        for (size_t i = 0; i < p->rows * p->classes; i++)
            z[i] += signed_step * direction[i];
        ends[end] = reference(p).output[output][output == VALUE ? 0 : index];
        for (size_t i = 0; i < p->rows * p->classes; i++)
            z[i] -= signed_step * direction[i];
    }
    return ((ends[1].value - ends[0].value) + (ends[1].rest - ends[0].rest)) / (2 * step);
}

static void require_close(const problem *p, const char *what, double formula, double difference)
{
    REQUIRE(fabs(formula - difference) <= 1e-12 * fabs(formula) + 1e-19,
            "the %s is %.17g, and the difference %.17g [%s]", what, formula, difference,
            problem_name(p));
}

enum { ROWS = 2, CLASSES = 3, SIZE = ROWS * CLASSES };
static const double direction[SIZE] = {0.5, -1, 0.25, 2, 0.75, -1.5};

TEST_EACH(derivatives_match_finite_differences, LOSSES)
{
    /* Floors and a gradient scale make the derivatives differ on purpose. */
    const feature_set smooth = ~(TAKES(log_floor) | TAKES(denominator_floor) | GRADIENT_SCALE |
                                 DIRECTED | EXTREME | MIXED_TYPES);
    uint64_t state = _i;
    for (uint64_t seed = 0; seed < (quick() ? 1 : 12); seed++) {
        const feature_set features = seed ? random_bits(&state) & smooth : 0;
        problem p = problem_random(&losses[_i], LOSS_FLOAT32, ROWS, CLASSES, features, seed);
        answer diagonal = reference(&p);
        memcpy(problem_add(&p, DIRECTION, PER_ELEMENT, LOSS_FLOAT32), direction, sizeof direction);
        answer product = reference(&p);
        const bool finite = isfinite(diagonal.output[VALUE]->value);
        for (size_t i = 0; i < SIZE && finite; i += quick() ? SIZE : 1) {
            double axis[SIZE] = {0};
            axis[i] = 1;
            require_close(&p, "gradient", diagonal.output[GRADIENT][i].value,
                          slope(&p, axis, VALUE, i));
            if (!has_output(p.loss, HESSIAN))
                continue;
            require_close(&p, "Hessian", diagonal.output[HESSIAN][i].value,
                          slope(&p, axis, GRADIENT, i));
            require_close(&p, "product", product.output[HESSIAN][i].value,
                          slope(&p, direction, GRADIENT, i));
        }
        problem_release(&p);
    }
}

TEST_EACH(backward_activations_match_finite_differences, ACTIVATIONS)
{
    problem p = problem_random(&losses[LOSSES + _i], LOSS_FLOAT32, ROWS, CLASSES, 0, 1);
    double products[SIZE] = {0};
    for (size_t i = 0; i < SIZE; i++) {
        double axis[SIZE] = {0};
        axis[i] = 1;
        for (size_t j = 0; j < SIZE; j++)
            products[i] += direction[j] * slope(&p, axis, GRADIENT, j);
    }
    memcpy(problem_add(&p, DIRECTION, PER_ELEMENT, LOSS_FLOAT32), direction, sizeof direction);
    answer backward = reference(&p);
    for (size_t i = 0; i < SIZE; i++)
        require_close(&p, "product", backward.output[GRADIENT][i].value, products[i]);
}

TEST(the_harness_notices_faults)
{
    const objective *l = OBJECTIVE(binary_cross_entropy_with_logits);
    problem p = problem_random(l, LOSS_FLOAT64, 5, 1, HARD_TARGETS, 1);
    answer exact = reference(&p);
    for (int fault = 0; fault < 5; fault++) {
        call *c = run(&p, (layout){0});
        double *gradient = c->job.gradient.data;
        if (fault == 1)
            gradient[4] = exact.output[GRADIENT][4].value * (1 + 10 * 0x1p-52);
        if (fault == 2)
            gradient[0] = NAN;
        if (fault == 3)
            gradient[-1] = 0;
        if (fault == 4)
            *(double *)c->buffer[TARGET].start += 1;
        ck_assert_int_eq(call_judge(c, &exact) != NULL, fault != 0);
    }
}
