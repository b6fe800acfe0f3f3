/* Transposes move LANES x GROUP values at a time, with 128-bit accesses on the side that has the
 * short lines. A last, incomplete step moves back to overlap the one before it. */
#include "kernels/io/transpose.h"

#include "kernels/io/prefetch.h"

/* A step fetches as much of the next piece as it moves of this one. */
INLINE void fetch_step(const real *piece, ptrdiff_t *offset)
{
#pragma GCC unroll 4
    for (size_t done = 0; done < GROUP * sizeof(vec); done += CACHE_LINE)
        prefetch(piece, *offset + (ptrdiff_t)done);
    *offset += (ptrdiff_t)(GROUP * sizeof(vec));
}

static void gather_groups(const real *from, ptrdiff_t from_pitch, size_t lines, size_t length,
                          real *to, ptrdiff_t to_pitch, bool fetches)
{
    ptrdiff_t ahead = (ptrdiff_t)(lines * length * sizeof(real));
    for (size_t next_i = 0; next_i < lines; next_i += LANES) {
        const ptrdiff_t i = (ptrdiff_t)smaller(next_i, lines - LANES);
        for (size_t next_j = 0; next_j < length; next_j += GROUP) {
            const ptrdiff_t j = (ptrdiff_t)smaller(next_j, length - GROUP);
            if (LANES > 1 && fetches)
                fetch_step(from, &ahead);
            vec x[GROUP];
#pragma GCC unroll 4
            for (ptrdiff_t k = 0; k < (ptrdiff_t)GROUP; k++)
                x[k] = load_groups(from + (i + k) * from_pitch + j, (ptrdiff_t)GROUP * from_pitch);
            transpose_groups(x);
#pragma GCC unroll 4
            for (ptrdiff_t k = 0; k < (ptrdiff_t)GROUP; k++)
                store(to + (j + k) * to_pitch + i, x[k]);
        }
    }
}

static void scatter_groups(const real *from, ptrdiff_t from_pitch, size_t lines, size_t length,
                           real *to, ptrdiff_t to_pitch, bool fetches)
{
    ptrdiff_t ahead = (ptrdiff_t)(lines * length * sizeof(real));
    for (size_t next_j = 0; next_j < length; next_j += LANES) {
        const ptrdiff_t j = (ptrdiff_t)smaller(next_j, length - LANES);
        for (size_t next_i = 0; next_i < lines; next_i += GROUP) {
            const ptrdiff_t i = (ptrdiff_t)smaller(next_i, lines - GROUP);
            if (LANES > 1 && fetches)
                fetch_step(to, &ahead);
            vec x[GROUP];
#pragma GCC unroll 4
            for (ptrdiff_t k = 0; k < (ptrdiff_t)GROUP; k++)
                x[k] = load(from + (i + k) * from_pitch + j);
            transpose_groups(x);
#pragma GCC unroll 4
            for (ptrdiff_t k = 0; k < (ptrdiff_t)GROUP; k++)
                store_groups(to + (j + k) * to_pitch + i, (ptrdiff_t)GROUP * to_pitch, x[k]);
        }
    }
}

/* With a short axis that is constant and packed, compilers turn this into permutes. */
INLINE void move_singly(const real *restrict from, ptrdiff_t from_long, ptrdiff_t from_short,
                        real *restrict to, ptrdiff_t to_long, ptrdiff_t to_short, size_t long_size,
                        size_t short_size)
{
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (ptrdiff_t i = 0; i < (ptrdiff_t)long_size; i++)
#pragma GCC unroll 3
        for (ptrdiff_t j = 0; j < (ptrdiff_t)short_size; j++)
            to[i * to_long + j * to_short] = from[i * from_long + j * from_short];
}

void transpose(const real *from, ptrdiff_t from_pitch, size_t lines, size_t length, real *to,
               ptrdiff_t to_pitch, bool fetches)
{
    /* Stores should be aligned or, with one lane, follow the lines that lie far apart. */
    const bool scatters =
        LANES == 1 ? to_pitch > from_pitch : lines < LANES || to_pitch % (ptrdiff_t)LANES;
    if (length == 2 && from_pitch == 2)
        move_singly(from, 2, 1, to, 1, to_pitch, lines, 2);
    else if (length == 3 && from_pitch == 3)
        move_singly(from, 3, 1, to, 1, to_pitch, lines, 3);
    else if (lines == 2 && to_pitch == 2)
        move_singly(from, 1, from_pitch, to, 2, 1, length, 2);
    else if (lines == 3 && to_pitch == 3)
        move_singly(from, 1, from_pitch, to, 3, 1, length, 3);
    else if (lines >= GROUP && length >= LANES && scatters)
        scatter_groups(from, from_pitch, lines, length, to, to_pitch,
                       fetches && to_pitch == (ptrdiff_t)lines);
    else if (lines >= LANES && length >= GROUP)
        gather_groups(from, from_pitch, lines, length, to, to_pitch,
                      fetches && from_pitch == (ptrdiff_t)length);
    else
        move_singly(from, from_pitch, 1, to, 1, to_pitch, lines, length);
}
