/* The CLI's commands. main.c parses the command line and prints help from these tables. */
#pragma once

#include "cli/settings.h"

/* Apart from the guest's own, as timeout(1) and docker run have them. */
enum { EXIT_USAGE = 2, EXIT_TIMEOUT = 124, EXIT_HUTCH_FAILED = 125 };

struct option {
    const char *name;  /* without its dashes; NULL ends a table */
    const char *value; /* what it takes, for the help; NULL if nothing */
    const char *help;
};

struct invocation {
    struct settings settings;
    const char *operand;
    struct buffer more_operands; /* each NUL-terminated */
    struct given_option {
        const char *name;
        const char *value;
    } * options;
    size_t option_count;
};

struct command {
    const char *name;          /* one word, or a group's and its own; NULL ends a table */
    const char *operand;       /* for the help; NULL if it takes none */
    const char *more_operands; /* likewise, for any number after the first */
    const char *summary;
    const char *examples;
    const struct option *options;
    bool lists_settings;
    bool only_calls_server;  /* it starts no engine, so the settings of one mean nothing to it */
    bool ends_options_early; /* at its second operand, which begins another program's words */
    int (*run)(const struct invocation *invocation); /* returns the exit code */
};

extern const struct command run_commands[];
extern const struct command ask_commands[];
extern const struct command serve_commands[];
extern const struct command mcp_commands[];
extern const struct command env_commands[];
extern const struct command sandbox_commands[];
extern const struct command snapshot_commands[];
extern const struct command agent_commands[];
extern const struct command sandbox_exec_commands[];
extern const struct command sandbox_cp_commands[];
extern const struct command key_commands[];
extern const struct command doctor_commands[];
extern const struct command setup_commands[];

/* All of them, in the order of the help. NULL after the last. */
const struct command *command_at(size_t index);

/* The option's last value: "" for one that takes none, and NULL if it was not given. */
const char *invocation_option(const struct invocation *invocation, const char *name);
