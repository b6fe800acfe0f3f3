/* A teacher's head, whose scores are the loss's target. They too exist for one tile at a time. */
#include "families/linear/row_tile.h"
#include "families/linear/wide.h"

loss_status loss_linear_check_teacher(const model *m)
{
    const loss_linear_job *job = m->job;
    if (!has_teacher(m))
        return job->teacher_features || job->teacher_x.data || job->teacher_bias.data
                   ? REFUSE("teacher_weight", "is NULL, but other parts of a teacher are given")
                   : LOSS_OK;
    if (job->teacher_features == 0)
        return REFUSE("teacher_features", "is 0, but a teacher needs at least one");
    if (!job->teacher_x.data && m->rows > 0)
        return REFUSE("teacher_x", "is NULL");
    if (!job->function || job->target.data || job->label.data)
        return REFUSE("teacher_weight", "gives the target, so it needs a function, and neither a "
                                        "target nor a label");
    return m->format == DENSE ? LOSS_OK : REFUSE("teacher_weight", "needs a dense x");
}

loss_status loss_linear_find_targets(const row_tile *t)
{
    const model *m = t->model;
    const teacher *given = &m->teacher;
    const size_t features = m->job->teacher_features;
    const view z = placed(m, t->chunk->workspace, given->scores);
    const view x =
        t->list ? placed(m, t->chunk->workspace, given->x_copy) : corner(given->x, t->first_row, 0);
    for (size_t i = 0, n; t->list && i < t->rows; i += n) {
        n = run_from(t, i, t->rows);
        m->kernels->transfer(corner(x, i, 0), corner(given->x, t->list[i], 0), n, features, 1,
                             false);
    }
    if (given->bias.data)
        loss_linear_transfer(m, z, given->bias, t->rows, m->outputs, false);
    return loss_linear_multiply(m, &(product){z, x, transposed(given->weight), t->rows, m->outputs,
                                              features, .adds = given->bias.data,
                                              .rounding = rounding_for(m, given->x.type)});
}
