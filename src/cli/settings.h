/* Settings come from flags, then variables, then a YAML file. One table drives all three, and
 * --help. */
#pragma once

#include <stdio.h>

#include "api/api.h"
#include "api/native/plan_config.h"
#include "base/log.h"

struct settings {
    const char *config;
    const char *listen;
    const char *data_dir;
    const char *url;
    const char *as_key;
    const char *environments; /* that section of the file, as JSON; NULL if it has none */
    unsigned isolation;       /* its place in ISOLATION_CHOICES */
    unsigned max_request_mb;
    double drain_timeout_s;
    bool no_auth;
    struct log_config log;
    struct engine_config engine;
    struct model_config model;
    struct plan_config plans;
    struct agents_config agents;
    struct api_config api;
};

#define MAX_SETTINGS 160

/* The texts gathered so far, which the settings go on pointing into. Zeroed is empty. */
struct setting_texts {
    char *text[MAX_SETTINGS];
    char *
        source[MAX_SETTINGS]; /* for messages: "--listen", "HUTCH_LISTEN", "hutch.yaml:3: listen" */
    struct network_policy policy[MAX_SETTINGS];
    char *programs;
    struct buffer environments;
    struct buffer languages;
    struct buffer keys;
    struct toolchains toolchains;
};

/* Each gives a setting's index, or -1. name is dotted, as "limits.timeout_s"; flag lacks its
 * dashes. */
int setting_find(struct span name);
int setting_find_flag(struct span flag);
/* Whether any setting's name starts with this and a dot. */
bool setting_is_section(const char *name);
bool setting_is_switch(int index);
bool setting_lists_hosts(int index);

/* Keeps the text unless the setting has one already, from a source that ranks higher. */
void setting_offer(struct setting_texts *texts, int index, struct span text, const char *source);

/* Adds the variables, the file and the defaults to what the flags gave, and reads it all. */
int settings_load(struct setting_texts *texts, struct settings *out, struct error *err);
void setting_texts_drop(struct setting_texts *texts);

struct spelling {
    char text[48];
};

/* A setting as the help, the manual and the shells' completion show it. */
struct setting_description {
    struct spelling flag; /* without its dashes; empty for a secret */
    struct spelling variable;
    const char *choices; /* as "a|b"; NULL if it takes other values */
    const char *help;
    char usual[64]; /* as " [4]", to follow the help; may be empty */
};

struct setting_description setting_describe(int index);
void settings_print_help(FILE *out);

/* Offers every setting in a YAML file. */
int config_file_read(const char *path, struct setting_texts *texts, struct error *err);
