#include "kernels/rows/bands.h"

void report_matrix_sums(sheet *restrict s, int which, real *sums)
{
    if (takes_bands(s)) {
        fold_rows(s, which, (fold){0, plus, NULL}, sums, NULL);
        return;
    }
    FOR_STRIPS (at, s)
        report_row_sum(s, at, sums, sum_line(at, line_of(s, at, which), false));
}
