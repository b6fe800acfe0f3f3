/* The signatures, and the values that a caller gives their fields. */
#include "binder/binding.h"

#include <inttypes.h>
#include <stdio.h>

signature *signatures;

const char *const activation_words[] = {NULL, "sigmoid", "softmax", "log_softmax", NULL};
static const char *const reduction_words[] = {"mean", "batchmean", "sum", "none", NULL};

static const field thread_fields[] = {OF_BINDING(INT32, threads, ), {0}};

static field option_field(int option)
{
    static const field_kind kinds[] = {[OPTION_NUMBER] = FIELD_NUMBER,
                                       [OPTION_INT32] = FIELD_INT32,
                                       [OPTION_INT64] = FIELD_INT64,
                                       [OPTION_ARRAY] = FIELD_INPUT,
                                       [OPTION_FLAG] = FIELD_FLAG};
    const option_entry *entry = &option_catalogue[option];
    field f = {entry->name,
               kinds[entry->kind],
               offsetof(binding, options) + entry->offset,
               .shapes = PER_ROW | BROADCAST,
               .keyword = entry->keyword,
               .flag = entry->flag};
    if (f.kind == FIELD_NUMBER && !f.flag && (entry->low > 0 || entry->high < 0))
        f.kind = entry->low > 0 ? FIELD_POSITIVE : FIELD_NEGATIVE;
    else if (option == OPTION_reduction)
        f.kind = FIELD_WORD, f.words = reduction_words;
    else if (option == OPTION_class_weight)
        f.shapes = OWN_AXES, f.axes = ".c";
    else if (option == OPTION_entropy_weight)
        f.shapes = PER_ROW;
    else if (strcmp(f.name, f.keyword) != 0) /* in place of a number */
        f.shapes = PER_CLASS | BROADCAST;
    return f;
}

static uint64_t bit_named(const signature *s, const char *name)
{
    const field *f = field_named(s, name);
    return f ? f->bit : 0;
}

void add_signature(signature *s)
{
    const field *const tables[] = {s->fields[0], s->fields[1], thread_fields};
    s->first_input = -1;
    for (int t = 0; t < 3; t++) {
        for (const field *given = tables[t]; given && given->name; given++) {
            field *f = &s->all[s->count];
            *f = *given;
            const char *dot = strrchr(f->name, '.');
            f->name = dot ? dot + strspn(dot, ". ") : f->name;
            f->bit = UINT64_C(1) << s->count;
            s->by_default |= f->by_default ? f->bit : 0;
            s->measured |= f->kind >= FIELD_LENGTH ? f->bit : 0;
            if (f->default_value != 0)
                memcpy((char *)s->initial + (f->offset - offsetof(binding, job)), &f->default_value,
                       sizeof(double));
            if (f->kind == FIELD_INPUT && s->first_input < 0)
                s->first_input = s->count;
            s->count++;
        }
    }
    for (int option = 0; !s->threads_only && option < OPTION_COUNT; option++)
        s->all[s->count++] = option_field(option);
    s->value = bit_named(s, "value");
    s->terms = bit_named(s, "terms");
    s->sum = bit_named(s, "sum");
    s->total_weight = bit_named(s, "total_weight");
    if (s->value)
        s->all[s->count++] = (field)OF_BINDING(BOOL, value, );
    s->next = signatures;
    signatures = s;
}

const char *keyword_of(const field *f, bool in_numpy)
{
    if (f->kind > FIELD_OUTPUT || (in_numpy && f->not_in_numpy))
        return NULL;
    return f->keyword && (in_numpy || f->kind < FIELD_INPUT) ? f->keyword : f->name;
}

const field *field_named(const signature *s, const char *name)
{
    for (const field *f = s->all; f < s->all + s->count; f++)
        if (strcmp(f->name, name) == 0)
            return f;
    return NULL;
}

void begin_binding(binding *b, const signature *s)
{
    memset(b, 0, offsetof(binding, job));
    memcpy(b->job, s->initial, s->size);
    b->options.size = sizeof b->options;
    b->signature = s;
    b->axis = b->labels = -1;
    b->value = true;
    b->failure.status = LOSS_OK;
}

bool set_number(binding *b, const field *f, double value)
{
    if (value == 0 && f->kind != FIELD_NUMBER)
        return refuse(b, keyword_of(f, true), "must be %s, not 0",
                      f->kind == FIELD_POSITIVE ? "positive" : "negative");
    b->options.flags |= f->flag;
    *(double *)place_of(b, f) = value;
    return true;
}

bool set_integer(binding *b, const field *f, int64_t value)
{
    void *place = place_of(b, f);
    if (place == &b->threads && (value < 1 || value > MOST_THREADS))
        return refuse(b, f->name, "must be from 1 to %d, not %" PRId64, MOST_THREADS, value);
    if ((f->kind == FIELD_INT32 && value != (int32_t)value) || (f->kind == FIELD_SIZE && value < 0))
        return refuse(b, keyword_of(f, true), "is out of range: %" PRId64, value);

    b->options.flags |= f->kind != FIELD_FLAG || value ? f->flag : 0;
    if (f->kind == FIELD_INT64)
        *(int64_t *)place = value;
    else if (f->kind == FIELD_SIZE)
        *(size_t *)place = (size_t)value;
    else if (f->kind != FIELD_FLAG)
        *(int32_t *)place = (int32_t)value;
    return true;
}

/* The choices of a field, of which some may be NULL. */
static const char *word_at(const field *f, int index)
{
    if (f->kind == FIELD_WORD)
        return f->words[index];
    const loss_entry *loss = &loss_catalogue[index];
    return loss->function == LOSS_NO_FUNCTION || loss->traits & IS(unnamed) ? NULL : loss->name;
}

bool set_word(binding *b, const field *f, const char *word)
{
    int count = f->kind == FIELD_LOSS ? LOSS_COUNT : 1;
    while (f->kind == FIELD_WORD && f->words[count])
        count++;
    for (int i = 0; i < count; i++) {
        const char *choice = word_at(f, i);
        if (!choice || choice[0] != word[0] || strcmp(choice, word) != 0)
            continue;
        if (f->kind == FIELD_WORD)
            return set_integer(b, f, i);
        b->loss = &loss_catalogue[i];
        return true;
    }

    char list[sizeof b->failure.message] = "";
    for (int i = 0, used = 0; i < count && used < (int)sizeof list; i++)
        if (word_at(f, i))
            used += snprintf(list + used, sizeof list - (size_t)used, "'%s', ", word_at(f, i));
    return refuse(b, keyword_of(f, true), "must be one of %snot '%.80s'", list, word);
}

slot *add_slot(binding *b, const field *f, const char *name)
{
    slot *s = slot_of(b, place_of(b, f));
    if (!s && b->slot_count == MOST_SLOTS)
        return refuse(b, name, "is one array too many"), NULL;
    s = s ? s : &b->slots[b->slot_count++];
    memset(s, 0, offsetof(slot, array.stride));
    s->field = f;
    s->name = name;
    b->wanted |= f->kind == FIELD_OUTPUT ? f->bit : 0;
    return s;
}

uint64_t bit_of(binding *b, const void *member)
{
    const field *f = b->signature->all;
    while (place_of(b, f) != member)
        f++;
    return f->bit;
}

bool choose_loss(binding *b, int32_t *function, int32_t *activation)
{
    if (!b->loss)
        return REFUSE_TYPE(b, "loss", "is missing");
    if (b->activation && b->loss->activation)
        return REFUSE_TYPE(b, NULL, "%s includes its activation, and takes no other",
                           b->loss->name);
    *function = b->loss->function;
    *activation = b->activation = b->activation ? b->activation : b->loss->activation;
    const loss_entry *pair = loss_find(*function, *activation);
    b->loss = pair ? pair : b->loss; /* the library refuses a pair that it lacks */
    return true;
}
