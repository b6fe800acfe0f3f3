#include "kernels/softmax/cap.h"

static void write_capped(sheet *s, void *columns)
{
    (void)columns;
    const double cap = s->plan->parameters.softcap;
    FOR_STRIPS (at, s) {
        const line z = line_of(s, at, PREDICTION);
        const line exponent = line_of(s, at, SLOPE);
        FOR_VECTORS (j, at)
            put_padded(at, exponent, j, cap_exponent(get(at, z, j), cap), true);
    }
    raise_two_to(s, SLOPE);
    FOR_STRIPS (at, s) {
        const line z = line_of(s, at, PREDICTION);
        const line logit = line_of(s, at, CAPPED);
        const line slope = line_of(s, at, SLOPE);
        FOR_VECTORS (j, at) {
            const capped y = soft_cap(get(at, z, j), get(at, slope, j), cap);
            put(at, logit, j, y.logit);
            put(at, slope, j, y.slope);
        }
    }
}

void cap_logits(sheet *s, softmax *x)
{
    if (s->plan->parameters.softcap == 0)
        return;
    defer(s, write_capped, NULL);
    x->logits = CAPPED;
}

/* The chain rule through u = c tanh(z / c), whose second derivative is -2 u u' / c^2. */
void uncap_derivatives(sheet *s)
{
    const vec inverse_cap = splat(1 / s->plan->parameters.softcap);
    FOR_STRIPS (at, s) {
        const line logits = line_of(s, at, CAPPED);
        const line slopes = line_of(s, at, SLOPE);
        const line direction = line_of(s, at, DIRECTION);
        const line gradient = line_of(s, at, GRADIENT);
        const line hessian = line_of(s, at, HESSIAN);
        FOR_VECTORS (j, at) {
            const vec slope = get(at, slopes, j);
            const vec g = times(get(at, gradient, j), slope);
            put(at, gradient, j, g);
            if (!hessian.data)
                continue;
            const vec u = get(at, logits, j);
            vec bend = only(is_unmasked(u), -2 * inverse_cap * (u * inverse_cap));
            if (direction.data)
                bend *= get(at, direction, j);
            const vec stretch = direction.data ? slope : slope * slope;
            put(at, hessian, j, times(get(at, hessian, j), stretch) + times(g, bend));
        }
    }
}
