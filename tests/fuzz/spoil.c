#include "fuzz.h"

/* Holds any array of up to REACH / (3 * 8 * LONGEST_STRIDE) = 682 items along each axis. */
enum { LONGEST_STRIDE = 16, REACH = 1 << 18 };
static unsigned char memory[2 * REACH + 1024];

void reset_spoilt_memory(void) { memset(memory, 0, sizeof memory); }

static const int32_t unknown_values[] = {-1, 200, INT32_MAX, INT32_MIN};
static const uint32_t unset_sizes[] = {0, 3, 4100, UINT32_MAX};

/* An input or an output: they have the same layout. */
static void spoil_array(choices *c, void *field)
{
    loss_input a;
    memcpy(&a, field, sizeof a);
    if (rarely(c, 8)) {
        a.data = NULL;
    } else if (rarely(c, 8)) {
        a.type = CHOOSE_FROM(c, unknown_values);
    } else {
        a.data = memory + REACH + 4 * choose(c, 128) + rarely(c, 8);
        a.type = (int32_t)choose(c, LOSS_BOOL + 1);
        a.strided = true;
        for (int axis = 0; axis < 3; axis++)
            a.stride[axis] = (ptrdiff_t)choose(c, 2 * LONGEST_STRIDE + 1) - LONGEST_STRIDE;
        if (rarely(c, 8)) /* overflows, unless its axis has one item */
            a.stride[choose(c, 3)] = choose(c, 2) ? PTRDIFF_MAX : PTRDIFF_MIN;
    }
    memcpy(field, &a, sizeof a);
}

void spoil_options(choices *c, loss_options *o)
{
    void *const arrays[] = {&o->sample_weight, &o->class_weight, &o->pos_weights, &o->levels};
    switch (choose(c, 8)) {
    case 0:
        o->size = CHOOSE_FROM(c, unset_sizes);
        break;
    case 1:
        o->flags ^= 1U << choose(c, 16);
        break;
    case 2:
        o->reduction = (int32_t)choose(c, 6) - 1;
        break;
    case 3:
        o->ignore_label = (int64_t)choose_number(c, LOSS_INT64);
        break;
    case 4:
        choose_option(c, o);
        break;
    default:
        spoil_array(c, CHOOSE_FROM(c, arrays));
    }
}

static void spoil_head(choices *c, uint32_t *size, int32_t *function, int32_t *activation,
                       size_t *length)
{
    const size_t field = choose(c, 4);
    if (field == 0)
        *size = CHOOSE_FROM(c, unset_sizes);
    else if (field == 1)
        *function = CHOOSE_FROM(c, unknown_values);
    else if (field == 2)
        *activation = (int32_t)choose(c, 6) - 1;
    else if (rarely(c, 2))
        *length = SIZE_MAX >> choose(c, 4);
    else if (*length < SIZE_MAX >> 4)
        *length /= 2;
}

/* Other arrays take this type by default, so it must not become another that is valid. */
static void spoil_leading_array(choices *c, loss_input *a)
{
    const int32_t type = a->type;
    spoil_array(c, a);
    if (a->type >= LOSS_DEFAULT_TYPE && a->type <= LOSS_BOOL)
        a->type = type;
}

void spoil_job(choices *c, loss_job *j)
{
    size_t *const lengths[] = {&j->outer, &j->classes, &j->inner};
    void *const arrays[] = {&j->target,   &j->label,   &j->direction,   &j->terms,
                            &j->gradient, &j->hessian, &j->log_sum_exp, &j->arg_max};
    if (rarely(c, 4))
        spoil_head(c, &j->size, &j->function, &j->activation, CHOOSE_FROM(c, lengths));
    else if (rarely(c, 8))
        spoil_leading_array(c, &j->prediction);
    else
        spoil_array(c, CHOOSE_FROM(c, arrays));
}

void spoil_linear_job(choices *c, loss_linear_job *j)
{
    size_t *const lengths[] = {&j->rows, &j->features, &j->outputs, &j->nonzeros};
    void *const arrays[] = {&j->row_start,
                            &j->column,
                            &j->bias,
                            &j->offset,
                            &j->target,
                            &j->label,
                            &j->terms,
                            &j->prediction,
                            &j->scores,
                            &j->weight_gradient,
                            &j->bias_gradient,
                            &j->x_gradient,
                            &j->weight_direction,
                            &j->bias_direction,
                            &j->weight_product,
                            &j->bias_product,
                            &j->column_start,
                            &j->row,
                            &j->center,
                            &j->weight_diagonal,
                            &j->bias_diagonal,
                            &j->curvature,
                            &j->known_curvature,
                            &j->log_sum_exp,
                            &j->arg_max};
    const bool had_bias = j->bias.data;
    if (rarely(c, 4))
        spoil_head(c, &j->size, &j->function, &j->activation, CHOOSE_FROM(c, lengths));
    else if (rarely(c, 8))
        spoil_leading_array(c, choose(c, 2) ? &j->x : &j->weight);
    else if (rarely(c, 8))
        j->l2 = choose_number(c, LOSS_FLOAT64);
    else
        spoil_array(c, CHOOSE_FROM(c, arrays));
    if (j->bias.data && !had_bias) /* it would need more room */
        j->hessian.data = NULL;
}
