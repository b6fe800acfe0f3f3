/* A Hessian's product with a vector, in one pass over sparse rows. */
#include "solvers/solvers.h"

void multiply_by_rows(const lines *rows, const double *c, const double *restrict v,
                      double *restrict product)
{
    const double *restrict x = rows->values;
    const int32_t *restrict column = rows->indices;
    double total = 0;
    for (size_t i = 0; i < rows->count; i++) {
        const int64_t first = rows->starts[i];
        const int64_t end = rows->starts[i + 1];
        double even = v[rows->length];
        double odd = 0;
        int64_t e = first;
        for (; e + 1 < end; e += 2) {
            even += x[e] * v[column[e]];
            odd += x[e + 1] * v[column[e + 1]];
        }
        if (e < end)
            even += x[e] * v[column[e]];
        const double slope = c[i] * (even + odd);
        total += slope;
        for (e = first; e < end; e++)
            product[column[e]] += slope * x[e];
    }
    product[rows->length] += total;
}
