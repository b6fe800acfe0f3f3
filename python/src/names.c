#include "names.h"

static const struct {
    const char *name;
    loss_choice choice;
} losses[] = {
    {"mse", {LOSS_SQUARED_ERROR, LOSS_IDENTITY}},
    {"half_squared_error", {LOSS_HALF_SQUARED_ERROR, LOSS_IDENTITY}},
    {"binary_cross_entropy", {LOSS_BINARY_CROSS_ENTROPY, LOSS_IDENTITY}},
    {"binary_cross_entropy_with_logits", {LOSS_BINARY_CROSS_ENTROPY, LOSS_SIGMOID}},
    {"categorical_cross_entropy", {LOSS_CATEGORICAL_CROSS_ENTROPY, LOSS_IDENTITY}},
    {"softmax_cross_entropy", {LOSS_CATEGORICAL_CROSS_ENTROPY, LOSS_SOFTMAX}},
    {"nll", {LOSS_NLL, LOSS_IDENTITY}},
    {"kl_divergence", {LOSS_KL_DIVERGENCE, LOSS_IDENTITY}},
    {"kl_divergence_with_logits", {LOSS_KL_DIVERGENCE, LOSS_SOFTMAX}},
    {"l1", {LOSS_L1, LOSS_IDENTITY}},
    {"huber", {LOSS_HUBER, LOSS_IDENTITY}},
    {"log_cosh", {LOSS_LOG_COSH, LOSS_IDENTITY}},
    {"quantile", {LOSS_QUANTILE, LOSS_IDENTITY}},
    {"poisson", {LOSS_POISSON, LOSS_IDENTITY}},
    {"gamma", {LOSS_GAMMA, LOSS_IDENTITY}},
    {"tweedie", {LOSS_TWEEDIE, LOSS_IDENTITY}},
    {"hinge", {LOSS_HINGE, LOSS_IDENTITY}},
    {"squared_hinge", {LOSS_SQUARED_HINGE, LOSS_IDENTITY}},
    {"sigmoid_focal", {LOSS_SIGMOID_FOCAL, LOSS_IDENTITY}},
};

static PyObject *index_by_name;

bool init_names(void)
{
    index_by_name = PyDict_New();
    bool ok = index_by_name != NULL;
    for (size_t i = 0; ok && i < sizeof losses / sizeof *losses; i++) {
        PyObject *index = PyLong_FromSize_t(i);
        ok = index && PyDict_SetItemString(index_by_name, losses[i].name, index) == 0;
        Py_XDECREF(index);
    }
    return ok;
}

bool choose_activation(PyObject *name, int32_t *activation)
{
    static const char *const names[] = {
        [LOSS_SIGMOID] = "sigmoid", [LOSS_SOFTMAX] = "softmax", [LOSS_LOG_SOFTMAX] = "log_softmax"};
    if (!name)
        return true;
    for (int32_t i = LOSS_SIGMOID; PyUnicode_Check(name) && i <= LOSS_LOG_SOFTMAX; i++) {
        if (PyUnicode_CompareWithASCIIString(name, names[i]) == 0) {
            *activation = i;
            return true;
        }
    }
    return fail(
        PyExc_ValueError,
        "activation must be None, 'sigmoid', 'softmax' or, for predictions, 'log_softmax', not %R",
        name);
}

bool choose_loss(PyObject *name, PyObject *activation, loss_choice *choice)
{
    PyObject *index = PyDict_GetItem(index_by_name, name);
    if (!index) {
        PyObject *known = PyDict_Keys(index_by_name);
        if (known)
            fail(PyExc_ValueError, "loss must be one of %R, not %R", known, name);
        Py_XDECREF(known);
        return false;
    }
    *choice = losses[PyLong_AsSize_t(index)].choice;
    if (activation && choice->activation != LOSS_IDENTITY)
        return fail(PyExc_TypeError, "%U includes its activation, and takes no other", name);
    return choose_activation(activation, &choice->activation);
}
