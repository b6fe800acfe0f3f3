/* A signature maps keywords to the fields of a job's struct. One file in jobs/ is all that a family
 * of losses needs here; activations.c is the shortest:
 *
 *     #define JOB loss_cosine_job         // or a struct that starts with it, and adds settings
 *     static const field fields[] = {
 *     #include "catalogue/jobs/cosine_embedding.def"
 *         AXIS, {0}};                     // after the job's fields, those that only Python has
 *     static loss_status run(binding *b) { return loss_cosine_embedding(job_of(b), &b->options); }
 *     SIGNATURE(cosine, LOSS_INIT(JOB), .numpy = "cosine", .torch = "tensor_cosine",
 *               .result = "libloss.CosineResult", .fields = {fields}, .run = run)
 *
 * That makes two functions of libloss._core. Both take the table's first fields by
 * position, then a dict, then keywords: the table's, and those of loss_options. None is absent.
 *
 * - cosine(x, {"margin": 1, "first_gradient": True}) converts anything to arrays, allocates the
 *   outputs that are asked for, runs on libloss's threads and returns a result with every output.
 *   Its `value` holds the terms under reduction="none".
 * - tensor_cosine({}, first=x, first_gradient=out) reads and fills tensors, which broadcast as in
 *   PyTorch, runs on PyTorch's threads and returns the value.
 *
 * Shapes are checked, and what three strides cannot describe is copied. */
#ifndef LIBLOSS_SIGNATURE_H
#define LIBLOSS_SIGNATURE_H

#include "catalogue/fields.h"

typedef enum field_kind {
    /* What the caller sets. */
    FIELD_NUMBER,   /* double */
    FIELD_POSITIVE, /* a double for which the library would read 0 as the default */
    FIELD_NEGATIVE, /* likewise */
    FIELD_INT32,
    FIELD_INT64,
    FIELD_SIZE,   /* size_t */
    FIELD_BOOL,   /* int32_t */
    FIELD_FLAG,   /* no field: a true value sets the flag */
    FIELD_WORD,   /* int32_t: an index into `words` */
    FIELD_LOSS,   /* a name in the catalogue */
    FIELD_OBJECT, /* a borrowed PyObject * */
    FIELD_INPUT,
    FIELD_OUTPUT,
    /* What the binder sets. */
    FIELD_TOTAL,  /* a double * to one number */
    FIELD_LENGTH, /* size_t: the length that the letter `axes` stands for, or 0 */
    FIELD_BATCH   /* outer, classes and inner */
} field_kind;

/* The shapes that an array may have. The table's first input gives the batch its shape. */
enum {
    OWN_AXES = 0,    /* none of the batch's: see field.axes */
    PER_ELEMENT = 1, /* the batch's; (n,) and (n, 1) pair up */
    PER_ROW = 2,     /* the same without the class axis, or with a 1 there */
    PER_CLASS = 4,
    BROADCAST = 8,  /* a scalar, or the batch's with some lengths 1 */
    PER_TERM = 16,  /* per element or per row, as the catalogue says of the loss */
    OR_LABELS = 32, /* a target. If it holds labels, it goes to the table's next field */
    PER_ELEMENT_OR_SHARED = PER_ROW | BROADCAST
};

typedef enum content {
    NUMBERS,  /* any type */
    FLOATS,   /* NumPy's integers become float64 */
    INTEGERS, /* floats must be whole; a new output is int64 */
    DOUBLES,  /* the field is a bare pointer to contiguous doubles */
    MODEL,    /* NumPy's are converted to the first input's type, and their derivatives back */
    LABELS = INTEGERS,
    BIAS = MODEL
} content;

typedef struct field {
    const char *name; /* as in the struct and in the library's errors; a tensor's keyword */
    field_kind kind;
    size_t offset; /* in the binding */
    unsigned shapes;
    content content;

    /* With OWN_AXES, a letter for each of up to three strides, or '.' for one that is unused. A
     * letter has one length in a call, and class_weight is ".c". An array may lack an axis in upper
     * case. A new output takes the shape and memory order of an input with the same axes. */
    const char *axes;

    /* NumPy's names, where they differ. An output has a keyword that asks for it (True), one that
     * gives a buffer, and an attribute of the result. An input's `doc` ends the message about a
     * wrong shape. */
    const char *keyword, *buffer, *attribute, *doc;
    bool by_default;   /* NumPy makes this output unless told otherwise */
    bool not_in_numpy; /* it has no keyword there */

    double default_value;     /* of a number */
    uint32_t flag;            /* set in loss_options.flags when the keyword is given */
    const char *const *words; /* NULL for None, which must come first; ends with a NULL */
    uint64_t bit;             /* set by add_signature */
} field;

#define FIELD_IN(type, what, member, ...)                                      \
    {                                                                          \
        .name = #member, .kind = (what),                                       \
        .offset = offsetof(binding, job) + offsetof(type, member), __VA_ARGS__ \
    }
#define FIELD(what, ...) FIELD_IN(JOB, FIELD_##what, __VA_ARGS__)
#define ARGUMENT(what, ...) FIELD(what, __VA_ARGS__, )
#define ARRAY_OF(what, member, ...) FIELD(what, member, .shapes = __VA_ARGS__)
#define INPUT(...) ARRAY_OF(INPUT, __VA_ARGS__)
#define OUTPUT(...) ARRAY_OF(OUTPUT, __VA_ARGS__)
#define LENGTH(member, letter) FIELD(LENGTH, member, .axes = (letter))

/* `path` leads to the job within `type`, as in TOTALS_IN(JOB, job.). */
#define TOTALS_IN(type, path)                                                 \
    FIELD_IN(type, FIELD_TOTAL, path value,                                   \
             .doc = "The reduced loss, or with reduction='none' the terms."), \
        FIELD_IN(type, FIELD_TOTAL, path total_weight,                        \
                 .doc = "What a mean divides by, unless given a divisor."),   \
        FIELD_IN(type, FIELD_TOTAL, path sum, .doc = "The sum of the weighted terms.")

/* NumPy's names for the gradient of a job that has one, and for each of several. */
#define MAIN_GRADIENT \
    .keyword = "grad", .buffer = "out", .by_default = true, .doc = "The gradient by the prediction."
#define GRADIENT_BY(of)                                                     \
    .keyword = #of "_grad", .buffer = #of "_out", .attribute = "grad_" #of, \
    .doc = "The gradient by the " #of "."

/* The rows of catalogue/fields.h. The options come from options.def. */
/* clang-format off */
#define ROW(what, ...) FIELD_IN(JOB_STRUCT, what, __VA_ARGS__),
#define JOB_INPUT(name, role, extent, holds, ...) \
    ROW(FIELD_INPUT, name, .shapes = (extent), .content = (holds), REST_OF(__VA_ARGS__, ))
#define JOB_OUTPUT(name, role, extent, holds, ...) \
    ROW(FIELD_OUTPUT, name, .shapes = (extent), .content = (holds), REST_OF(__VA_ARGS__, ))
#define JOB_MATRIX(way, name, view, letters, ...) \
    ROW(FIELD_##way, name, .axes = (letters), .content = __VA_ARGS__)
#define JOB_TARGET() \
    ROW(FIELD_INPUT, target, .shapes = PER_ELEMENT | OR_LABELS) \
    ROW(FIELD_INPUT, label, .shapes = PER_ROW, .content = INTEGERS, .not_in_numpy = true)
#define JOB_OPTION(...)
#define JOB_NUMBER(name, bounds, ...) \
    ROW(FIRST_OF(bounds) > 0 ? FIELD_POSITIVE : FIELD_NUMBER, name, .default_value = __VA_ARGS__)
#define JOB_NUMBER_PAIR(name, other, bounds, value) \
    ROW(FIELD_NUMBER, name, .default_value = (value)) ROW(FIELD_NUMBER, other, .default_value = (value))
#define JOB_SWITCH(name) ROW(FIELD_BOOL, name, )
#define JOB_SHAPE(most) ROW(FIELD_BATCH, outer, )
#define JOB_TOTALS() TOTALS_IN(JOB_STRUCT, ),
#define JOB_VALUE() ROW(FIELD_TOTAL, value, .doc = "The loss.")
#define JOB_RESERVED()
/* clang-format on */

/* Keywords that the binder reads itself. */
#define OF_BINDING(what, member, ...)                                                           \
    {                                                                                           \
        .name = #member, .kind = FIELD_##what, .offset = offsetof(binding, member), __VA_ARGS__ \
    }
#define AXIS OF_BINDING(INT64, axis, )
#define DTYPE OF_BINDING(OBJECT, dtype, )
#define HOLDS_LABELS OF_BINDING(BOOL, labels, )
#define NAMED_LOSS OF_BINDING(LOSS, loss, )
#define ACTIVATION OF_BINDING(WORD, activation, .words = activation_words)

extern const char *const activation_words[];

enum { MOST_FIELDS = 112 }; /* with the options; the tables hold at most 64 */

struct binding;

typedef struct signature {
    const char *numpy, *torch; /* the functions' names; either may be NULL */

    /* The result's type, which unpacks as the value and the outputs that are made by default. With
     * none, the function returns the table's last output that was made. */
    const char *result;
    const field *fields[2];
    bool threads_only; /* it takes none of the other options */

    /* Optional, in this order. `convert` may replace the objects of a NumPy call's slots. `prepare`
     * sees the arrays before their shapes are checked, and may set the batch, lengths, outputs and
     * work. Both return false once they have set an error. */
    bool (*convert)(struct binding *);
    bool (*prepare)(struct binding *);
    loss_status (*run)(struct binding *); /* maybe without the GIL */

    /* Set by SIGNATURE and add_signature. The masks hold the bits of fields. */
    void *initial;
    size_t size;
    field all[MOST_FIELDS];
    int count, first_input;
    uint64_t by_default, value, terms, sum, total_weight, measured;
    struct signature *next;
} signature;

/* `start`, and the defaults of its numbers, initialise the JOB of each call. */
#define SIGNATURE(id, start, ...)                                                               \
    static signature id##_signature;                                                            \
    __attribute__((constructor)) static void add_##id(void)                                     \
    {                                                                                           \
        static JOB initial = start;                                                             \
        _Static_assert(sizeof initial <= JOB_BYTES, "a binding cannot hold the job");           \
        id##_signature = (signature){.initial = &initial, .size = sizeof initial, __VA_ARGS__}; \
        add_signature(&id##_signature);                                                         \
    }

extern signature *signatures;
void add_signature(signature *s);

/* The keyword of a field, for NumPy or for the other fronts; NULL if it has none. */
const char *keyword_of(const field *f, bool in_numpy);

/* The field of a mask's lowest bit. */
static inline const field *field_at(const signature *s, uint64_t bits)
{
    return &s->all[__builtin_ctzll(bits)];
}

/* The first field of that name, or NULL. */
const field *field_named(const signature *s, const char *name);

#endif
