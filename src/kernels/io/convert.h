/* Runs of values, between a storage type and the compute type. The loops are plain C with a
 * constant type and step, which compilers vectorise. */
#ifndef LOSS_KERNELS_CONVERT_H
#define LOSS_KERNELS_CONVERT_H

#include "simd/vec.h"

/* Evenly spaced rows of a view, described along a tile's lines. Strides are in bytes. */
typedef struct stored_lines {
    char *data;
    int type;
    size_t lines, length;
    ptrdiff_t line_stride, step;
    real *tile;
    ptrdiff_t pitch;
    bool fetches;
} stored_lines;

#define read_lines VARIANT(read_lines)
#define write_lines VARIANT(write_lines)
#define read_run VARIANT(read_run)
#define write_run VARIANT(write_run)
#define add_run VARIANT(add_run)
#define read_shifted VARIANT(read_shifted)
#define write_shifted VARIANT(write_shifted)

/* Only floating types are written. */
void read_lines(const stored_lines *p);
void write_lines(const stored_lines *p);

/* One line, whose stored values are `step` bytes apart. */
void read_run(const char *from, int type, ptrdiff_t step, size_t n, real *to);
void write_run(const real *from, size_t n, char *to, int type, ptrdiff_t step);
void add_run(const real *from, size_t n, char *to, int type, ptrdiff_t step);

/* The same, where the kernels' values are the stored ones times 2^shift. */
void read_shifted(const char *from, int type, ptrdiff_t step, size_t n, int shift, real *to);
void write_shifted(const real *from, size_t n, int shift, char *to, int type, ptrdiff_t step);

#endif
