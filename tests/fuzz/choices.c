#include "fuzz.h"

#include <float.h>

uint64_t choose_bytes(choices *c, size_t count)
{
    uint64_t bits = 0;
    for (size_t i = 0; i < count && c->next < c->end; i++)
        bits |= (uint64_t)*c->next++ << 8 * i;
    return bits;
}

size_t choose(choices *c, size_t bound)
{
    return choose_bytes(c, bound <= 256 ? 1 : bound <= 65536 ? 2 : 4) % bound;
}

bool rarely(choices *c, size_t one_in) { return choose(c, one_in) == one_in / 2; }

size_t choose_length(choices *c, size_t most)
{
    size_t length = choose(c, rarely(c, 4) ? 150 : 9);
    if (rarely(c, 16))
        length += ((size_t)16 << choose(c, 13)) - 4;
    return length % (most + 1);
}

double choose_number(choices *c, loss_type type)
{
    /* With the edges of exp's range, of each type, and of 32-bit indices. */
    static const double special[] = {0,       1,           0.5,         2,      100,    INFINITY,
                                     NAN,     1 - 0x1p-24, 1 - 0x1p-53, 17,     87.4,   88.8,
                                     104,     708.5,       709.9,       746,    65504,  0x1p31,
                                     1e-30,   0x1p-149,    FLT_MIN,     0x1p32, 1e30,   FLT_MAX,
                                     DBL_MIN, 0x1p-1074,   DBL_MAX,     1e-40,  1e-310, 0x1p-24};
    double x = CHOOSE_FROM(c, special);
    if (rarely(c, 4)) {
        const uint64_t bits = choose_bytes(c, sizeof bits);
        x = load(type, &bits);
    } else if (rarely(c, 3)) {
        x = -x;
    }
    if (traits(type)->epsilon > 0)
        return round_to(type, x);
    /* Rounding these to float does not take them out of the type. */
    const double most = type == LOSS_UINT8 ? 255 : type == LOSS_INT32 ? 0x1p31 - 128 : 0x1p62;
    return round_to(type, fmax(fmin(x, most), type == LOSS_UINT8 ? 0 : -most));
}

void choose_option(choices *c, loss_options *o)
{
    const size_t option = choose(c, OPTION_COUNT);
    if (option_catalogue[option].kind == OPTION_NUMBER)
        *option_field(o, option) = choose_number(c, LOSS_FLOAT64);
}
