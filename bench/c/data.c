/* Seeded inputs, the memory that holds them, and the comparison of results. */
#include <err.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "bench.h"

const char *type_name(loss_type type) { return type == LOSS_FLOAT64 ? "f64" : "f32"; }

size_t type_size(loss_type type)
{
    if (type == LOSS_BFLOAT16 || type == LOSS_FLOAT16)
        return 2;
    return type == LOSS_FLOAT64 || type == LOSS_INT64 ? 8 : 4;
}

/* One arena serves every cell, so each page faults once. */
static const size_t arena_size = (size_t)8 << 30;
static char *arena;
static size_t used, touched;

void *new_array(size_t count, loss_type type)
{
    if (!arena)
        arena = mmap(NULL, arena_size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    char *array = arena + used;
    /* Start each array on a cache line, at another place in its page than the one before. */
    used += (count * type_size(type) + 4095) / 4096 * 4096 + 1088;
    if (arena == MAP_FAILED || used > arena_size)
        errx(EXIT_FAILURE, "out of memory");
    if (used > touched) {
        memset(arena + touched, 0, used - touched);
        touched = used;
    }
    return array;
}

void release_arrays(void) { used = 0; }

static double uniform(void) { return 0.001 + 0.998 * drand48(); }

/* Near enough: the sum of three uniform numbers. */
static double normal(void) { return 4 * (uniform() + uniform() + uniform() - 1.5); }

static double draw(distribution d, size_t classes)
{
    switch (d) {
    case NORMAL:
        return normal();
    case SATURATED: /* exponentials of these, and of their gaps, are often subnormal in float */
        return 220 * (uniform() - 0.5);
    case DISTANT:
        return normal() - 100;
    case MASKED:
        return uniform() < 0.25 ? -INFINITY : normal();
    case BINARY:
        return uniform() < 0.5;
    case POSITIVE:
        return 4 * uniform();
    case LABELS:
        return floor(drand48() * (double)classes);
    default:
        return uniform();
    }
}

/* The half-precision types are truncated, and float16 flushes what is too small for it. */
static void put(void *array, size_t i, loss_type type, double x)
{
    const float narrow = (float)x;
    uint32_t bits;
    memcpy(&bits, &narrow, sizeof bits);
    if (type == LOSS_FLOAT64)
        ((double *)array)[i] = x;
    else if (type == LOSS_FLOAT32)
        ((float *)array)[i] = narrow;
    else if (type == LOSS_INT64)
        ((int64_t *)array)[i] = (int64_t)x;
    else if (type == LOSS_INT32)
        ((int32_t *)array)[i] = (int32_t)x;
    else if (type == LOSS_BFLOAT16)
        ((uint16_t *)array)[i] = (uint16_t)(bits >> 16);
    else
        ((uint16_t *)array)[i] =
            fabs(x) < 0x1p-14 ? 0 : (bits >> 16 & 0x8000) | ((bits >> 13) - (112 << 10)) % 0x8000;
}

static double get(const void *array, size_t i, loss_type type)
{
    return type == LOSS_FLOAT64 ? ((const double *)array)[i] : ((const float *)array)[i];
}

void *random_array(size_t rows, size_t classes, loss_type type, distribution d)
{
    if (d == NOTHING)
        return NULL;
    /* Rows repeat after a period that no branch predictor learns. */
    const size_t width = d == LABELS ? 1 : classes, row_bytes = width * type_size(type);
    const size_t period = 65521 / width + 1, fresh = rows < period ? rows : period;
    char *array = new_array(rows * width, type);
    double *row = malloc(width * sizeof *row);
    if (!row)
        errx(EXIT_FAILURE, "out of memory");
    srand48((long)used);
    for (size_t i = 0; i < fresh; i++) {
        double sum = 0;
        for (size_t k = 0; k < width; k++)
            sum += row[k] = draw(d, classes);
        for (size_t k = 0; k < width; k++) {
            const double x = d == SIMPLEX || d == LOG_SIMPLEX ? row[k] / sum : row[k];
            put(array, i * width + k, type, d == LOG_SIMPLEX ? log(x) : x);
        }
    }
    free(row);
    for (size_t i = fresh; i < rows; i += fresh)
        memcpy(array + i * row_bytes, array, (rows - i < fresh ? rows - i : fresh) * row_bytes);
    return array;
}

void check_agreement(const cell *c, const char *what, const void *found, const void *expected,
                     size_t count, loss_type type)
{
    /* The tolerance is that of the rivals, which add up naively. */
    const double tolerance = c->type == LOSS_FLOAT64 ? 1e-9 : 2e-3;
    const size_t step = count > 1 << 20 ? 17 : 1;
    double scale = 0;
    for (size_t i = 0; i < count; i += step)
        scale = fmax(scale, fabs(get(expected, i, type)));
    for (size_t i = 0; i < count; i += step)
        if (!(fabs(get(found, i, type) - get(expected, i, type)) <= tolerance * scale))
            errx(EXIT_FAILURE, "%s %s %s on %s: %s[%zu] is %.9g, but its rival's is %.9g", c->name,
                 type_name(c->type), c->size, loss_isa(), what, i, get(found, i, type),
                 get(expected, i, type));
}
