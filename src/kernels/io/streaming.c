#include "kernels/io/streaming.h"

void stream_lines(unstreamed *out, const real *z, const real *t)
{
    const unstreamed left = *out;
    for (size_t i = 0; i < left.count; i += LANES) {
        prefetch_near(z, i * sizeof(real));
        prefetch_near(t, i * sizeof(real));
        stream(left.to + i, load(left.from + i));
    }
    out->count = 0;
}

unstreamed start_streaming(const real *from, size_t n, real *to, partial_line *s)
{
    const size_t head =
        (uintptr_t)to % sizeof(real) ? n : smaller(n, -(uintptr_t)to % CACHE_LINE / sizeof(real));
    const size_t end = head + (n - head) / LINE_VALUES * LINE_VALUES;
    if (s->count > 0 && s->to + s->count == to && s->count + head == LINE_VALUES) {
        copy(from, head, s->values + s->count);
        drain(&(unstreamed){s->values, s->to, LINE_VALUES});
    } else {
        store_partial_line(s);
        copy(from, head, to);
    }
    s->to = to + end;
    s->count = n - end;
    copy(from + end, s->count, s->values);
    return (unstreamed){from + head, to + head, end - head};
}
