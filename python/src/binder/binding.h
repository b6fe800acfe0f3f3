/* One call of the library, from N-dimensional arrays to a job. Nothing in binder/ knows of Python.
 *
 * A front calls begin_binding, sets fields and adds slots, then calls bind_job and run_job. A
 * function that returns bool or a pointer gives false or NULL with the binding's failure set. */
#ifndef LIBLOSS_BINDING_H
#define LIBLOSS_BINDING_H

#include "binder/layout.h"
#include "binder/signature.h"
#include "catalogue/catalogue.h"

#include <string.h>

enum { MOST_SLOTS = 40, MOST_TOTALS = 8, JOB_BYTES = 2048, LETTERS = 26, MOST_THREADS = 1024 };

typedef struct array {
    char *data;
    loss_type type;
    int ndim;
    const ptrdiff_t *shape;
    ptrdiff_t stride[MAX_DIMENSIONS]; /* in elements */
} array;

/* An array that was given or made for a field. */
typedef struct slot {
    const field *field;
    const char *name;  /* the caller's */
    void *object;      /* the front's */
    struct copy *copy; /* what stands in for the array in the job, or NULL */

    /* Once its shape is matched, the array's strides are along the batch's dimensions or its own
     * three axes, and `has` marks those that its shape lists. */
    bool matched;
    uint64_t has;
    ptrdiff_t extent[3]; /* of its own axes */
    array array;
} slot;

typedef struct failure {
    loss_status status;
    bool wrong_type;
    const char *argument; /* or NULL */
    int ndim;
    ptrdiff_t index[MAX_DIMENSIONS]; /* into the caller's array */
    char message[1024];
} failure;

typedef struct binding {
    /* First, to be cleared at once. */
    loss_options options;
    const signature *signature;

    /* Gives memory to an array whose strides leave no gaps, until the call ends. Returns the
     * front's object for it. */
    void *(*allocate)(struct binding *, array *, bool zeroed);
    bool like_torch;     /* arrays broadcast from the right, and none is read as another field */
    bool converts_model; /* MODEL arrays are copied to `type`, and not used as they lie */

    const loss_entry *loss;
    int64_t axis;
    int32_t activation, labels,
        threads; /* labels: -1 if the shape decides; threads: 0 by default */
    void *dtype;
    loss_type type; /* of new outputs and of MODEL arrays; the first input's by default */
    uint64_t wanted, declined; /* the bits of outputs */
    int32_t value;             /* whether the value, or the terms, are wanted */
    bool accumulate;           /* the job adds to its MODEL outputs */
    bool has_batch, any_axis;  /* any_axis: whichever lets the arrays fold may hold the classes */
    bool in_order; /* the job's rows follow C order, with `outer` before the class axis */
    size_t work;   /* in elements; by default the first input's */
    int ndim;      /* of the batch as the caller sees it; the layout may add a class axis */
    int slot_count;
    uint32_t known; /* which letters have a length */

    _Alignas(max_align_t) char job[JOB_BYTES];
    double totals[MOST_TOTALS];
    layout layout;
    size_t length[LETTERS];
    const slot *source[LETTERS]; /* where each length comes from, or NULL */
    slot slots[MOST_SLOTS];
    failure failure;
} binding;

static inline void *job_of(binding *b) { return b->job; }
static inline slot *slots_end(binding *b) { return b->slots + b->slot_count; }
static inline void *place_of(binding *b, const field *f) { return (char *)b + f->offset; }

static inline bool is_floating(loss_type type) { return type && type <= LOSS_FLOAT16; }

static inline bool has_trait(const binding *b, unsigned traits)
{
    return b->loss && (b->loss->traits & traits);
}

/* The slot of a member of the job or the options, or NULL. */
static inline slot *slot_of(binding *b, const void *member)
{
    for (slot *s = b->slots; s < slots_end(b); s++)
        if (place_of(b, s->field) == member)
            return s;
    return NULL;
}

static inline slot *first_input(binding *b)
{
    return slot_of(b, place_of(b, &b->signature->all[b->signature->first_input]));
}

/* Whether the job adds to the array. */
static inline bool accumulates(const binding *b, const field *f)
{
    return b->accumulate && f->kind == FIELD_OUTPUT && f->content == MODEL;
}

/* Computes in double if a float cannot hold the input's values. Rounding them would change a
 * difference that cancels: 1e8 - (1e8 + 1). */
static inline void keep_digits(binding *b, const loss_input *x)
{
    if (x->type == LOSS_FLOAT64 || x->type == LOSS_INT32 || x->type == LOSS_INT64)
        b->options.flags |= LOSS_DOUBLE_ARITHMETIC;
}

/* ---- failure.c ---- */

/* The message is the argument's name, if there is one, and then the formatted text. */
__attribute__((cold, format(printf, 3, 4))) bool refuse(binding *b, const char *argument,
                                                        const char *format, ...);
#define REFUSE_TYPE(b, ...) (refuse(b, __VA_ARGS__), (b)->failure.wrong_type = true, false)

/* "<slot> has shape <its shape>, but <other> has shape <shape><hint>". */
bool refuse_shape(binding *b, const slot *s, const char *other, int ndim, const ptrdiff_t *shape,
                  const char *hint);

/* Takes over the library's last error, in the caller's names and indices. */
bool adopt_error(binding *b);

/* ---- fields.c ---- */

void begin_binding(binding *b, const signature *s);
bool set_number(binding *b, const field *f, double value);
bool set_integer(binding *b, const field *f, int64_t value); /* or a truth value */
bool set_word(binding *b, const field *f, const char *word);

/* The front fills in the slot's array. */
slot *add_slot(binding *b, const field *f, const char *name);

/* The bit of the job's output at `member`, for binding.wanted. */
uint64_t bit_of(binding *b, const void *member);

/* Gives the job the loss and the activation that the caller named. */
bool choose_loss(binding *b, int32_t *function, int32_t *activation);

/* ---- shapes.c ---- */

typedef enum batch_form {
    BY_ROWS,     /* a vector is one row */
    BY_SAMPLES,  /* each element of a vector is a row */
    BY_ELEMENTS, /* each element of any array is a row */
} batch_form;

bool count_elements(binding *b, const char *name, int ndim, const ptrdiff_t *shape, size_t *count);
bool set_batch(binding *b, int ndim, const ptrdiff_t *shape, batch_form form);
bool set_samples(binding *b, const char *argument);
void set_length(binding *b, char letter, size_t length);
unsigned shapes_of(const binding *b, const field *f);
bool looks_like_labels(const binding *b, const slot *target);
bool match_shape(binding *b, slot *s);

/* ---- copies.c ---- */

/* Lets a dense array of that type stand in for the slot's. */
array *stand_in(binding *b, slot *s, loss_type type);
void copy_in(const slot *s);
void copy_out(const binding *b, const slot *s);

/* What a label that is no whole number becomes, for the library to refuse if it has weight. */
#define NO_LABEL (INT64_MIN + 1)

/* ---- binding.c ---- */

bool bind_job(binding *b);
bool run_job(binding *b); /* calls nothing of the front's */

/* The value of a FIELD_TOTAL, or NULL if the job did not compute it. */
static inline double *total_of(binding *b, const field *f) { return *(double **)place_of(b, f); }

#endif
