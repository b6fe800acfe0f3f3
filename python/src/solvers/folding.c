/* Under an L2 penalty, the columns that only one row stores act as one column, which holds their
 * norm. In text most columns are of that kind. */
#include <math.h>
#include <stdlib.h>

#include "solvers/solvers.h"

int64_t fold_private_columns(const lines *rows, int32_t *place, double *values, int64_t *starts,
                             int32_t *indices)
{
    /* First each place is 0 for no row, or else the last row that had it, from 1. That is negated
     * once a second row has had it. */
    for (size_t j = 0; j < rows->length; j++)
        place[j] = 0;
    for (size_t i = 0; i < rows->count; i++)
        for (int64_t e = rows->starts[i]; e < rows->starts[i + 1]; e++) {
            const int32_t row = (int32_t)i + 1;
            int32_t *last = &place[rows->indices[e]];
            if (abs(*last) == row)
                return -1;
            *last = row - 2 * row * (*last != 0);
        }
    int32_t shared = 0;
    for (size_t j = 0; j < rows->length; j++) {
        const int32_t is_shared = place[j] < 0;
        place[j] = is_shared * (shared + 1) - (place[j] > 0) + EMPTY;
        shared += is_shared;
    }

    static const double is_private[] = {0, 1};
    int64_t next = starts[0] = 0;
    for (size_t i = 0; i < rows->count; i++) {
        double squares = 0;
        for (int64_t e = rows->starts[i]; e < rows->starts[i + 1]; e++) {
            /* Without a branch, which would be mispredicted. */
            const int32_t column = indices[next] = place[rows->indices[e]];
            const double x = values[next] = rows->values[e];
            squares += is_private[column < 0] * x * x;
            next += column >= 0;
        }
        if (squares != 0) {
            indices[next] = shared + (int32_t)i;
            values[next++] = sqrt(squares);
        }
        starts[i + 1] = next;
    }
    return shared;
}
