/* Each file of jobs/ lists the fields of one job struct, which it names JOB_STRUCT. It is included
 * inside a table: by the job's family, for the runner (engine/description.h), and by the Python
 * binder (binder/signature.h). Each of those two headers defines the rows.
 *
 *   JOB_INPUT(name, role, extent, content, REQUIRED or OPTIONAL, ...)   The first has role 0, and
 *                                                             its type decides the arithmetic
 *   JOB_TARGET()          `target`, or else `label`
 *   JOB_OPTION(name, role, extent)                            an array of loss_options
 *   JOB_OUTPUT(name, role, extent, content, the inputs that it may overwrite, ...)
 *   JOB_MATRIX(INPUT or OUTPUT, name, its view in the model, axes, content, ...)   An array of a
 *                         linear model, which is no part of the batch
 *   JOB_NUMBER(name, bounds, default, ...)   A double. A binding passes the default if its caller
 *                         gives none, and the library reads 0 as it if the bounds exclude 0
 *   JOB_NUMBER_PAIR(name, name, bounds, default)   two that take the default if both are 0
 *   JOB_SWITCH(name)      an int32_t that is 0 or not
 *   JOB_SHAPE(the most classes)   `outer`, `classes` and `inner`
 *   JOB_TOTALS()          `value`, `sum` and `total_weight`
 *   JOB_VALUE()           `value` alone
 *   JOB_RESERVED()        `reserved`, which must be 0
 *
 * A role is the kernels' number for an array; inputs have lower ones than outputs. The extents are
 * in engine/description.h, the contents in engine/arrays.h and the bounds in catalogue.h. What
 * follows the columns is for Python: members of the binder's `field`, such as a keyword. Python
 * takes inputs by position, and returns outputs, in the order of the rows. */
#ifndef LOSS_CATALOGUE_FIELDS_H
#define LOSS_CATALOGUE_FIELDS_H

#include "catalogue/catalogue.h"

/* These split a row's last column from what follows it. Call them with a trailing comma. */
#define FIRST_OF(first, ...) first
#define REST_OF(first, ...) __VA_ARGS__

#endif
