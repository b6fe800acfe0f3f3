/* The losses that have a job struct of their own. */
#include "fuzz.h"

#include "harness/trial.h"

/* Plants any values in the inputs, counts and labels among them. */
static void plant(trial *t)
{
    choices *c = t->spoil_context;
    for (size_t changes = 1 + choose(c, 3); changes--;) {
        const size_t i = choose(c, t->grid_count);
        const grid *g = &t->grids[i];
        if (!t->is_output[i] && g->count > 0)
            grid_set(g, choose(c, g->count), choose_number(c, g->type));
    }
}

/* `classes` is the axis of the classes, 1 or 2. */
static void fuzz_trial(choices *c, trial_body *body, size_t classes)
{
    static const loss_type types[] = {LOSS_FLOAT32, LOSS_FLOAT64, LOSS_BFLOAT16, LOSS_FLOAT16};
    trial t = {CHOOSE_FROM(c, types)};
    t.seed = choose_bytes(c, 4);
    t.spoil = choose(c, 2) ? plant : NULL;
    size_t room = t.spoil ? 3000 : body == ssim_trial ? 100 : 300; /* each pixel costs a window */
    t.extent[classes] = 1 + choose_length(c, room - 1);
    room /= t.extent[classes];
    t.extent[3 - classes] = 1 + choose_length(c, room - 1);
    room /= t.extent[3 - classes];
    t.extent[0] = choose_length(c, body == ctc_trial && room > 100 ? 100 : room);
    for (size_t isa = isa_count(); isa--;) {
        use_isa(isa);
        choices same = *c;
        trial fresh = t;
        fresh.spoil_context = &same;
        run_trial(body, &fresh);
        require_same_outcome(fresh.status);
    }
}

void fuzz_ctc(choices *c) { fuzz_trial(c, ctc_trial, 2); }
void fuzz_dice(choices *c) { fuzz_trial(c, dice_trial, 1); }

void fuzz_pairs(choices *c)
{
    static trial_body *const bodies[] = {gaussian_trial, cosine_trial, triplet_trial, ssim_trial};
    fuzz_trial(c, CHOOSE_FROM(c, bodies), 1);
}
