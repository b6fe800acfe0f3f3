/* Softmax cross-entropy skips the maximum on moderate rows. These lie on either side of each of its
 * conditions, among ordinary rows. */
#include "harness/suite.h"

static const struct {
    double labelled, other, rest, weight;
} rows[] = {
    {0, 1, -1, 1},         {19, -19, -30, 1},        {21, 0, 0, 1},  {-19, -19, -19, 1},
    {-19, -90, -25, 1},    {-19, -INFINITY, -25, 1}, {0, 27, 0, 1},  {0, 29, 0, 1},
    {0, 100, 0, 1},        {0, INFINITY, 0, 1},      {0, NAN, 0, 1}, {0, NAN, 0, 0},
    {-19, -20, -21, 1e30}, {0, 27, 0, 1e-30},
};

TEST_EACH(a_row_at_the_edge_of_the_unshifted_scan, COUNT(rows))
{
    const objective *l = find_loss(LOSS_CATEGORICAL_CROSS_ENTROPY, LOSS_SOFTMAX);
    static const size_t widths[] = {21, 100, 600};
    for (size_t w = 0; w < COUNT(widths); w++) {
        const size_t classes = widths[w];
        problem p = problem_random(l, LOSS_FLOAT32, 6, classes, LABELS | ROW_WEIGHTS | SUMMED, w);
        double *z = p.input[PREDICTION].data + 2 * classes;
        for (size_t k = 0; k < classes; k++)
            z[k] = k == 3 ? rows[_i].labelled : k == 7 ? rows[_i].other : rows[_i].rest;
        p.input[LABEL].data[2] = 3;
        p.input[SAMPLE_WEIGHT].data[2] = (float)rows[_i].weight;
        const unsigned outputs = BIT(VALUE) | BIT(TERMS) | BIT(GRADIENT);
        const layout layouts[] = {{.outputs = outputs},
                                  {.outputs = outputs, .overwritten = BIT(PREDICTION)}};
        answer exact = reference(&p);
        for (size_t k = 0; k < COUNT(layouts); k++)
            require_no_fault(find_fault(&p, &exact, &layouts[k]));
        answer_free(&exact);
        problem_free(&p);
    }
}
