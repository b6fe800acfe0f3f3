/* The hinges. */
#include "reference/doubles.h"
#include "reference/formulas.h"

static term hinge(const element *e, bool squared)
{
    const double y = e->t > 0 ? 1 : -1;
    const real margin = neg(minus(y * e->z, 1));
    if (!is_less(number(0), margin))
        return make(number(0), number(0), number(0));
    return squared ? make(square(margin), scaled(-2 * y, margin), number(2))
                   : make(margin, number(-y), number(0));
}

REFERENCE(hinge, hinge(e, false));
REFERENCE(squared_hinge, hinge(e, true));

/* ---- In double, for the sweep over all floats ---- */

SWEPT estimate swept_hinge(point x)
{
    const double margin = most(1 - (2 * x.t - 1) * x.z, 0);
    return plain_estimate(margin, margin > 0 ? 1 - 2 * x.t : 0, 0);
}

SWEPT estimate swept_squared_hinge(point x)
{
    const double margin = swept_hinge(x).loss.value;
    return plain_estimate(margin * margin, 2 * (1 - 2 * x.t) * margin, margin > 0 ? 2 : 0);
}

SWEEP(hinge, swept_hinge(x));
SWEEP(squared_hinge, swept_squared_hinge(x));
