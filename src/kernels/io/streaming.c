#include "kernels/io/streaming.h"

unstreamed start_streaming(const real *from, size_t n, real *to, partial_line *s)
{
    const size_t head =
        (uintptr_t)to % sizeof(real) ? n : smaller(n, -(uintptr_t)to % 64 / sizeof(real));
    const size_t end = head + (n - head) / CACHE_LINE * CACHE_LINE;
    if (s->count > 0 && s->to + s->count == to && s->count + head == CACHE_LINE) {
        copy(from, head, s->values + s->count);
        drain(&(unstreamed){s->values, s->to, CACHE_LINE});
    } else {
        store_partial_line(s);
        copy(from, head, to);
    }
    s->to = to + end;
    s->count = n - end;
    copy(from + end, s->count, s->values);
    return (unstreamed){from + head, to + head, end - head};
}
