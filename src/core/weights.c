#include "core/weights.h"

int loss_find_shift(const plan *p, const view *weights, size_t rows, size_t classes)
{
    double largest = 0;
    for (size_t row = 0; row < rows; row++)
        for (size_t k = 0; k < classes; k++) {
            const double size = fabs(loss_read_value(view_at(weights, row, k), weights->type));
            largest = larger_finite(largest, size);
        }
    return shift_for(p, largest);
}
