/* Every setting: its name, kind, default and help, and where in struct settings it goes. */
#pragma once

#include "cli/settings.h"

enum kind {
    TEXT,
    SECRET,
    SWITCH,
    WHOLE,
    NUMBER,
    CHOICE,
    DURATION,
    SIZE,
    RATE,
    LIMIT,
    POLICY,
    PROXY,
    PINS,
    NODE_NAME
};

struct setting {
    char name[40];
    enum kind kind;
    enum limit limit;
    size_t offset;
    const char *usual; /* NULL: unset, or worked out in add_defaults */
    const char *alias; /* the variable that RAGFlow's executor reads */
    const char *choices;
    double least, most;
    const char *help;
};

extern const struct setting setting_table[];

/* By index, the table's settings come first, then the limits' defaults, then their ceilings. */
extern const int first_limit_setting;
extern const int first_ceiling_setting;
extern const int setting_count;

struct setting setting_at(int index);
