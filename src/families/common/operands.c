/* The arrays of loss_job and of loss_activation_job. */
#include "families/common/common.h"

#define INPUTS (ROLE_BIT(PREDICTION) | ROLE_BIT(TARGET) | ROLE_BIT(DIRECTION) | ROLE_BIT(UPSTREAM))

const operand loss_job_operands[ROLES] = {
    [PREDICTION] = {"prediction", FLOATS, PER_ELEMENT},
    [TARGET] = {"target", NUMBERS, PER_ELEMENT},
    [PARAMETER] = {"pos_weights", NUMBERS, PER_CLASS_OR_ELEMENT},
    [DIRECTION] = {"direction", NUMBERS, PER_ELEMENT},
    [SAMPLE_WEIGHT] = {"sample_weight", NUMBERS, PER_ROW_OR_ELEMENT},
    [CLASS_WEIGHT] = {"class_weight", NUMBERS, PER_CLASS},
    [ENTROPY_FACTOR] = {"entropy_weight", NUMBERS, PER_ROW},
    [LABEL] = {"label", LABELS, PER_ROW},
    [GRADIENT] = {"gradient", FLOATS, PER_ELEMENT, true, INPUTS},
    [TARGET_GRADIENT] = {"target_gradient", FLOATS, PER_ELEMENT, true, INPUTS},
    [HESSIAN] = {"hessian", FLOATS, PER_ELEMENT, true, INPUTS},
    [TERMS] = {"terms", FLOATS, PER_TERM, true, INPUTS},
    [LOG_SUM_EXP] = {"log_sum_exp", FLOATS, PER_ROW, true},
    [BEST_CLASS] = {"arg_max", INTEGERS, PER_ROW, true},
    [ROW_ENTROPY] = {"entropy", FLOATS, PER_ROW, true},
};

const operand loss_activation_operands[ROLES] = {
    [PREDICTION] = {"logit", FLOATS, PER_ELEMENT},
    [UPSTREAM] = {"upstream", NUMBERS, PER_ELEMENT},
    [ACTIVATION] = {"output", FLOATS, PER_ELEMENT, true, INPUTS},
    [GRADIENT] = {"output", FLOATS, PER_ELEMENT, true, INPUTS},
};
