/* Keyword arguments, stored by table into a struct that starts with a loss_options. */
#ifndef LIBLOSS_KEYWORDS_H
#define LIBLOSS_KEYWORDS_H

#include "module.h"

/* None leaves a field as it is, except for the first three kinds. */
typedef enum keyword_kind {
    KEYWORD_BOOL,      /* bool */
    KEYWORD_FLAG,      /* no field: a true value sets the flag */
    KEYWORD_REDUCTION, /* int32_t, by name */
    KEYWORD_OBJECT,    /* a borrowed PyObject * */
    KEYWORD_ELSEWHERE, /* an array, which another table takes */
    KEYWORD_DOUBLE,
    KEYWORD_POSITIVE, /* a double for which the library would read 0 as the default */
    KEYWORD_NEGATIVE, /* likewise */
    KEYWORD_INT32,
    KEYWORD_INT64,
    KEYWORD_SIZE /* size_t */
} keyword_kind;

typedef struct keyword {
    const char *name;
    keyword_kind kind;
    uint32_t flag; /* set in loss_options.flags when the keyword is given */
    size_t offset;
} keyword;

/* The keywords of one function: tables that end with a NULL name, of which the later one wins. */
typedef struct keyword_set {
    const keyword *tables[5];
    PyObject *by_name; /* built on first use */
} keyword_set;

/* The fields of loss_options that hold a single value. */
extern const keyword option_keywords[];

/* From a vectorcall's values and tuple of names, which may be NULL. */
bool parse_keywords(keyword_set *set, PyObject *const *values, PyObject *names, void *destination);
bool parse_keyword_dict(keyword_set *set, PyObject *dict, void *destination);

#endif
