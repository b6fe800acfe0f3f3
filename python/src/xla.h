/* The part of XLA's foreign function interface (xla/ffi/api/c_api.h in jaxlib) that a handler on
 * the CPU needs. python/tests/test_jax.py checks it against that header. */
#ifndef LIBLOSS_XLA_H
#define LIBLOSS_XLA_H

#include <stddef.h>
#include <stdint.h>

enum { XLA_MAJOR = 0, XLA_MINOR = 1, XLA_METADATA = 1 };
enum { XLA_INVALID_ARGUMENT = 3, XLA_RESOURCE_EXHAUSTED = 8 };
enum { XLA_SCALAR = 3, XLA_STRING = 4 };
enum {
    XLA_PRED = 1,
    XLA_S32 = 4,
    XLA_S64 = 5,
    XLA_U8 = 6,
    XLA_F16 = 10,
    XLA_F32 = 11,
    XLA_F64 = 12,
    XLA_BF16 = 16
};

/* Most structs start with their size and a list of extensions. */
#define XLA_HEAD \
    size_t size; \
    struct xla_extension *extensions

typedef struct xla_version {
    XLA_HEAD;
    int major, minor;
} xla_version;

typedef struct xla_metadata {
    size_t size;
    xla_version version;
    uint32_t traits;
} xla_metadata;

typedef struct xla_extension {
    size_t size;
    int type;
    struct xla_extension *next;
    xla_metadata *metadata; /* if the type says so */
} xla_extension;

typedef struct xla_buffer {
    XLA_HEAD;
    int type;
    char *data;
    int64_t rank;
    const int64_t *shape;
} xla_buffer;

typedef struct xla_buffers {
    XLA_HEAD;
    int64_t count;
    const int *kinds;
    xla_buffer **items;
} xla_buffers;

typedef struct xla_text {
    const char *start;
    size_t length;
} xla_text;

typedef struct xla_scalar {
    int type;
    const char *value;
} xla_scalar;

typedef struct xla_attributes {
    XLA_HEAD;
    int64_t count;
    const int *kinds;
    xla_text **names;
    void **items;
} xla_attributes;

typedef struct xla_new_error {
    XLA_HEAD;
    const char *message;
    int code;
} xla_new_error;

typedef struct xla_old_error {
    XLA_HEAD;
    void *error;
} xla_old_error;

typedef struct xla_task {
    XLA_HEAD;
    void *context;
    void (*run)(void *data);
    void *data;
} xla_task;

typedef struct xla_threads {
    XLA_HEAD;
    void *context;
    int64_t *count;
} xla_threads;

/* A function's result is an error, or NULL. */
typedef struct xla_api {
    XLA_HEAD;
    xla_version version;
    const void *internal;
    void *(*create_error)(xla_new_error *);
    void (*unused)(void);
    void (*destroy_error)(xla_old_error *);
    void (*also_unused[8])(void);
    void *(*schedule)(xla_task *);
    void *(*count_threads)(xla_threads *);
} xla_api;

typedef struct xla_frame {
    XLA_HEAD;
    const xla_api *api;
    void *context;
    int stage;
    xla_buffers arguments, results;
    xla_attributes attributes;
} xla_frame;

#endif
