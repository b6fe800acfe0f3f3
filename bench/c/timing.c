/* Best-of timing. Contenders alternate, so that a noisy moment is not charged to one of them. */
#include <math.h>
#include <time.h>

#include "bench.h"

/* In seconds; long enough to hide the clock and a cold cache. */
static const double shortest_sample = 2e-4;
/* In units of cell_seconds: the time after which no second round starts, and no third. */
static const double longest[] = {200, 10};

static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

void race(cell *c, const contender contenders[COLUMNS])
{
    size_t repeats[COLUMNS] = {0};
    const double start = now();
    for (int round = 1;; round++) {
        for (int k = 0; k < COLUMNS; k++) {
            const contender *who = &contenders[k];
            if (!who->run)
                continue;
            const size_t runs = repeats[k] + 1;
            const double before = now();
            for (size_t i = 0; i < runs; i++)
                who->run(who->context);
            const double seconds = (now() - before) / (double)runs, ns = 1e9 * seconds / who->units;
            c->ns[k] = round == 1 ? ns : fmin(c->ns[k], ns);
            repeats[k] = (size_t)(shortest_sample / fmax(seconds, 1e-9));
        }
        if (now() - start > cell_seconds * (round < 3 ? longest[round - 1] : 1))
            return;
    }
}
