/* The part of DLPack 1.x (https://dmlc.github.io/dlpack) that reads a tensor without owning it. */
#ifndef LIBLOSS_DLPACK_H
#define LIBLOSS_DLPACK_H

#include <stdint.h>

enum { DLPACK_MAJOR_VERSION = 1, DLPACK_CPU = 1 };
enum { DLPACK_INT = 0, DLPACK_UINT = 1, DLPACK_FLOAT = 2, DLPACK_BFLOAT = 4, DLPACK_BOOL = 6 };

typedef struct dlpack_tensor {
    char *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t type_code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides; /* strides are in elements */
    uint64_t byte_offset;
} dlpack_tensor;

/* What the capsule __dlpack_c_exchange_api__ of a tensor class holds. */
typedef struct dlpack_exchange {
    uint32_t major_version, minor_version;
    const void *older_version;
    void (*unused[3])(void);
    int (*view)(void *object, dlpack_tensor *tensor); /* nonzero with a Python exception set */
} dlpack_exchange;

#endif
