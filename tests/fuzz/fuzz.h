/* A libFuzzer target. Its input is a list of choices: a loss, a shape, a layout, and what to spoil.
 * The call that they describe runs on each instruction set, and the results must agree. */
#ifndef TESTS_FUZZ_H
#define TESTS_FUZZ_H

#include "harness/isa_switch.h"
#include "harness/suite.h"

/* After its end, every choice is 0, which is always the plainest. */
typedef struct choices {
    const uint8_t *next, *end;
} choices;

uint64_t choose_bytes(choices *c, size_t count);
size_t choose(choices *c, size_t bound);
bool rarely(choices *c, size_t one_in);
#define CHOOSE_FROM(c, table) ((table)[choose(c, COUNT(table))])

/* From 0 to `most`; often short, or near a power of 2, where tiles and chunks end. */
size_t choose_length(choices *c, size_t most);
/* Any value of the type; often a special one. */
double choose_number(choices *c, loss_type type);
/* Sets one of the options that are numbers, to any value. */
void choose_option(choices *c, loss_options *options);

/* Each of these makes arguments that may be invalid, but that never lie about their memory. */
void spoil_options(choices *c, loss_options *options);
void spoil_job(choices *c, loss_job *job);
void spoil_linear_job(choices *c, loss_linear_job *job);
/* Spoilt arrays move to one block of memory, where they may overlap. This refills it. */
void reset_spoilt_memory(void);

/* Ends the run unless the status and the message are the scalar kernels', which come first. */
void require_same_outcome(loss_status status);

/* The kinds of call. */
typedef void fuzzer(choices *c);
fuzzer fuzz_general, fuzz_linear, fuzz_ctc, fuzz_dice, fuzz_pairs;

#endif
