#include "kernels/io/places.h"

#define LARGEST_PIECE ((size_t)32) /* in bytes */
#define FEWEST_ITEMS 8             /* that repay the start of a loop along a line */
#define FEWEST_SPACED 32           /* and of a vector loop */

/* Lines without gaps, in pieces of a constant size. The last overlaps the one before it. */
INLINE void copy_pieces(size_t piece, size_t lines, size_t bytes, places from, places to)
{
    for (; lines > 0; lines--, from.data += from.line_stride, to.data += to.line_stride) {
        memcpy(to.data, from.data, piece);
        for (size_t i = piece; piece == LARGEST_PIECE && i + piece < bytes; i += piece)
            memcpy(to.data + i, from.data + i, piece);
        memcpy(to.data + (bytes - piece), from.data + (bytes - piece), piece);
    }
}

/* Packs every second, third or fourth item, such as one channel of an image's pixels. With a
 * constant step, compilers load and permute. */
INLINE void pack_spaced(size_t size, size_t spacing, const char *restrict from, size_t n,
                        char *restrict to)
{
#pragma GCC unroll 3
    for (size_t items = 2; items <= 4; items++)
        if (spacing == items)
            for (size_t i = 0; i < n; i++)
                memcpy(to + i * size, from + i * items * size, size);
}

INLINE void copy_items(size_t size, size_t lines, size_t length, places from, places to)
{
    for (; lines > 0; lines--, from.data += from.line_stride, to.data += to.line_stride) {
#pragma GCC unroll 4
        for (ptrdiff_t i = 0; i < (ptrdiff_t)length; i++)
            memcpy(to.data + i * to.step, from.data + i * from.step, size);
    }
}

INLINE places transposed(places p) { return (places){p.data, p.step, p.line_stride}; }

void copy_places(size_t size, size_t lines, size_t length, const places *source,
                 const places *destination)
{
    places from = *source, to = *destination;
    const ptrdiff_t item = (ptrdiff_t)size;
    if (from.step == item && to.step == item && length > 1) {
        const size_t bytes = length * size;
        if (bytes >= LARGEST_PIECE)
            copy_pieces(LARGEST_PIECE, lines, bytes, from, to);
        else if (bytes >= 16)
            copy_pieces(16, lines, bytes, from, to);
        else if (bytes >= 8)
            copy_pieces(8, lines, bytes, from, to);
        else if (bytes >= 4)
            copy_pieces(4, lines, bytes, from, to);
        else
            copy_pieces(2, lines, bytes, from, to);
        return;
    }
    if (length < FEWEST_ITEMS && lines > length) {
        const size_t longer = lines;
        lines = length;
        length = longer;
        from = transposed(from);
        to = transposed(to);
    }
    const size_t spacing = (size_t)from.step >> __builtin_ctzll(size);
    if (LANES > 1 && to.step == item && length >= FEWEST_SPACED && spacing >= 2 && spacing <= 4 &&
        (size_t)from.step == spacing * size) {
        for (; lines > 0; lines--, from.data += from.line_stride, to.data += to.line_stride)
            WITH_ITEM_SIZE(size, pack_spaced, spacing, from.data, length, to.data);
        return;
    }
    WITH_ITEM_SIZE(size, copy_items, lines, length, from, to);
}
