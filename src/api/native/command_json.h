/* Commands and sessions as the native API spells them. */
#pragma once

#include "api/native/box_call.h"
#include "engine/box.h"

/* Each has its own fields. */
enum command_form {
    FORM_EXEC = 1 << 0,
    FORM_SESSION = 1 << 1,
    FORM_SESSION_RUN = 1 << 2,
    FORM_SIGNAL = 1 << 3,
    FORM_RESIZE = 1 << 4,
    FORM_ATTACH = 1 << 5,
    FORM_CONTEXT = 1 << 6,
    FORM_CELL = 1 << 7,
    FORM_BRANCH = 1 << 8,
};

/* A field that was absent is zero, with NULL data. */
struct command_fields {
    struct buffer arguments;
    struct buffer text;
    struct buffer variables;
    struct buffer folder;
    struct buffer user;
    struct buffer tag;
    struct buffer name;
    struct buffer language;
    struct buffer input;
    struct terminal_size terminal;
    double timeout_s;
    double output_kb;
    int pid;
    int signal;
    enum signal_reach reach;
    bool keep_stdin;
    bool background;
    bool replay;
};

/* Fails as run_request_from_json does. The caller drops *out either way. */
int command_fields_read(struct span body, enum command_form form,
                        const struct engine_config *config, struct command_fields *out,
                        struct error *err);
/* The same from a call's body. For a context, no body is an empty object. */
int box_call_read_fields(const struct box_call *call, enum command_form form,
                         struct command_fields *out, struct error *err);
void command_fields_drop(struct command_fields *fields);
/* Borrows from the fields. */
struct process_spec command_fields_spec(const struct command_fields *fields);
/* Starts an exec's command, and gives it its input. */
int command_fields_start(const struct command_fields *fields, struct box *box,
                         struct command_events events, struct attachment **out, struct error *err);

void command_info_write(struct buffer *out, const struct command_info *info);
/* The members of an object that has been opened. */
void command_result_write(struct buffer *out, const struct command_result *result);
/* One more member. The sandbox, which may be NULL, then forgets them. */
void refused_hosts_member_write(struct buffer *out, struct box *box);
/* Whether it is the request that was at fault, which is then refused. */
bool command_result_is_refusal(const struct command_result *result);
