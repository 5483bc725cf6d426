/* What the files of this folder share. */
#pragma once

#include "agent/agents.h"
#include "agent/model/service.h"
#include "agent/run/archive.h"
#include "agent/template.h"
#include "engine/id.h"

/* In a sandbox. The scripts in runtimes/bash know these too. */
#define AGENT_FOLDER "/.agent"
#define AGENT_BASH AGENT_FOLDER "/runtime/bin/bash"
#define AGENT_BIN AGENT_FOLDER "/bin"
#define AGENT_SOURCE AGENT_FOLDER "/source"
#define AGENT_WORK AGENT_FOLDER "/work"
#define AGENT_SESSION "agent"

#define RUN_LABEL "agent_run="
/* On the sandboxes that are to go with their run. */
#define TEMPORARY_LABEL "agent_temporary=true"

/* The model service that an init has left in its sandbox, and what runs there inherit. */
struct standing_model {
    LIST_ENTRY(standing_model) entry;
    struct id sandbox;
    struct model_spec spec;
    struct model_service *service; /* NULL once a run has taken its place */
};

struct agents {
    struct agents_config config;
    struct event_base *loop;
    struct engine *engine;
    struct models *models;
    int shelf;
    struct network_policy install_network;
    struct error install_network_fault;
    TAILQ_HEAD(run_list, agent_run) all; /* the oldest first */
    TAILQ_HEAD(, runner) queued;
    TAILQ_HEAD(, runner) running;
    LIST_HEAD(, standing_model) standing;
    unsigned count;
    unsigned unfinished;
    size_t unfinished_size;
    unsigned running_count;
    uint64_t last_created_us;
};

struct agent_run {
    TAILQ_ENTRY(agent_run) entry;
    struct agents *agents;
    struct id id;
    struct key *owner;
    uint64_t created_us; /* no two are the same */
    char *batch;
    char *task_id;
    unsigned sample;
    LIST_HEAD(, agent_watch) watches;
    unsigned revision;
    struct runner *runner;         /* NULL once it has ended */
    struct buffer summary;         /* from then on */
    bool is_refused;               /* its first record could not be stored */
    struct buffer unstored_record; /* empty unless the disk refused it */
};

enum agent_status {
    AGENT_OK,
    AGENT_ERROR,
    AGENT_TIMEOUT,
    AGENT_MEMORY_LIMIT,
    AGENT_OUTPUT_LIMIT,
    AGENT_CANCELLED,
    AGENT_STATUS_COUNT
};

extern const char *const agent_status_names[AGENT_STATUS_COUNT];

/* Of a step, or of the run. Zeroed went well. */
struct outcome {
    enum agent_status status;
    const char *type; /* of the error; static */
    struct error why;
    bool has_exit_code;
    int exit_code;
};

/* What the API shows of a step. */
struct step_note {
    const char *name;
    const char *command; /* the request's; may be NULL */
    bool has_ended;
    enum agent_status status;
    bool has_exit_code;
    int exit_code;
    double began_ms;
    double wall_ms;
    uint64_t log_offset;
    uint64_t log_size;
};

struct runner;

/* What `begin` and `end` return, if not an error. */
enum {
    STEP_DONE,
    STEP_WAITING, /* for step_conclude */
    STEP_LATER,   /* `begin` is to be called again shortly */
};

enum step_time {
    BEFORE_AGENT,
    INSTALLING, /* left out if the installation is there already */
    AGENT_ITSELF,
    COLLECTING, /* whenever the agent has run, however it ended */
    SCORING,    /* likewise, unless the run was cancelled */
};

struct step {
    const char *name;
    enum step_time time;
    int (*begin)(struct runner *runner, struct error *err);
    /* After a wait that went well; may be NULL. */
    int (*end)(struct runner *runner, struct error *err);
    bool continues; /* if the step before has its name, it is part of that one, and fails with it */
    bool is_firm;   /* cancelling waits for it */
    const char *command;
    double timeout_s; /* zero if something else bounds it */
};

struct result_file {
    char *path;
    uint64_t size;
};

/* A run that has not ended. */
struct runner {
    TAILQ_ENTRY(runner) entry;
    struct agent_run *run;
    struct agents *agents;
    struct agent_request request;
    enum agent_state state; /* it reaches AGENT_ENDED before that is stored */
    struct event *turn;
    struct event *news; /* tells the watches */

    struct step *steps;
    size_t step_count;
    size_t step;
    bool step_has_begun;
    bool is_waiting;
    bool has_waited; /* so the step's `end` is next */
    bool is_cancelled;
    bool is_abandoned; /* so long ago that nothing more is collected */
    struct event *patience;
    struct outcome step_outcome;
    struct event *deadline;
    double ends_ms; /* the step's, unless its clock has stood still */
    double left_ms; /* until the deadline, as of counted_ms */
    double counted_ms;
    bool awaits_controller;

    /* What the step may be waiting for. */
    struct box_task *box_task;
    struct session_call *call;
    struct job *job;
    size_t job_passed;
    struct work *work;
    struct file_task *file_task;
    struct {
        int file;
        uint64_t size;
        uint64_t limit;
    } transfer;
    char *awaited_claim;

    char *claim; /* the environment or installation that it is making, for others too */
    char *installation;
    struct key *installer; /* owns the installation, and the sandbox that makes it */
    bool is_trusted;       /* that sandbox has the installers' network and logins */
    struct buffer source_digest;
    bool must_install;
    struct id sandbox; /* the one that it is using now; empty if none */
    bool sandbox_is_temporary;
    bool is_installing;
    struct box_visit visit;
    bool session_is_ready;
    char *project;
    struct model_service *service;
    bool has_announced_end;
    struct buffer unfetched; /* result files' paths, each NUL-terminated */
    unsigned files_tried;

    struct outcome outcome;
    const char *failed_step;
    bool agent_has_run;
    struct outcome agent;
    bool has_score;
    struct outcome score;
    struct id shown_sandbox;
    struct step_note *notes;
    size_t note_count;
    struct result_file *files;
    size_t file_count;
    struct refused_hosts refused_hosts;
    struct model_usage model_usage;
    int log;
    uint64_t log_size;
    double began_ms;
    double wall_ms;
    double agent_ms;
    uint64_t ended_us;

    struct saving *saving;
    struct event *save_timer;
    bool is_stored;
    bool is_stale; /* it has changed since the saving under way began */
};

/* agents.c */

void run_tell_watches(struct agent_run *run);
/* Only its memory. It has no runner. */
void run_free(struct agent_run *run);
/* The runner has let go of its sandbox, and another may start. */
void agents_release_turn(struct runner *runner);
/* Its last record is stored. Frees the runner. */
void agents_retire(struct runner *runner);

/* runner.c */

/* Takes over the request. The run is queued. */
struct runner *runner_new(struct agent_run *run, struct agent_request *request);
void runner_start(struct runner *runner);
void runner_cancel(struct runner *runner);
/* Also for one that is under way, whose record then stays as it is. */
void runner_free(struct runner *runner);
/* Of the sandbox that it is using now. */
struct key *runner_sandbox_owner(const struct runner *runner);
void runner_add_step(struct runner *runner, struct step step);
const struct step *runner_step(const struct runner *runner);
void runner_log(struct runner *runner, struct span bytes);
PRINTF(2, 3) void runner_log_line(struct runner *runner, const char *format, ...);

/* The wait is over, and the step goes on from the loop. The failure may be NULL. */
void step_conclude(struct runner *runner, const struct error *failure);
/* Has `begin` called again. */
void step_repeat(struct runner *runner);
/* Cuts the step short, which then has this outcome. The first to ask wins. */
void step_stop(struct runner *runner, enum agent_status status, const char *type, const char *why);
/* The agent's clock stands still meanwhile. */
void runner_await_controller(struct runner *runner, bool awaits);

/* claims.c: of several runs that need the same thing made, one makes it and the rest wait. */

/* STEP_DONE if the runner now has the claim. Otherwise its step is repeated or fails later. */
int claim_take(struct runner *runner, const char *name);
/* The failure, which may be NULL, becomes that of the same key's runs that were waiting. */
void claim_release(struct runner *runner, const struct error *failure);

/* sandbox.c: each of these that starts something returns what a step's `begin` does. */

int sandbox_create(struct runner *runner, struct box_request *request, bool is_temporary,
                   struct error *err);
struct box_task_events sandbox_task_events(struct runner *runner);
/* STEP_DONE once runner->visit shows it. */
int sandbox_enter(struct runner *runner, struct error *err);
/* Deletes it if it is temporary. */
void sandbox_release(struct runner *runner);
/* In the session, whose output goes to the log. */
int sandbox_run(struct runner *runner, struct span command, struct error *err);
/* The same for a command that the user wrote, which stops at its first failure. */
int sandbox_run_users(struct runner *runner, struct error *err);
/* The same for one of runtimes/bash's scripts. The words are each NUL-terminated. */
int sandbox_run_script(struct runner *runner, const char *script, struct span words,
                       struct error *err);
/* False if no command is under way. */
bool sandbox_interrupt(struct runner *runner);

/* transfer.c, likewise. */

int transfer_unpack(struct runner *runner, const char *part, const char *folder, struct error *err);
int transfer_write(struct runner *runner, const char *path, struct span bytes, struct error *err);
/* A sandbox's file becomes FETCHED_PART. One over the limit only sets transfer.size above it. */
int transfer_fetch(struct runner *runner, struct span path, uint64_t limit, struct error *err);
int transfer_keep(struct runner *runner, const char *part, struct error *err);
void transfer_drop(struct runner *runner);

/* image_step.c, install_steps.c and task_steps.c */

/* Fails with KEY_FORBIDS if the image would have to be fetched, and the key may not. */
int image_check_right(const struct agents *agents, const struct key *key, const char *image,
                      struct error *err);
void plan_image(struct runner *runner);
void plan_installation(struct runner *runner);
void plan_task(struct runner *runner);
void plan_phase(struct runner *runner, enum recipe_phase phase);
/* What a session needs before its first command of ours. */
void install_write_prelude(const struct runner *runner, struct buffer *out);
int task_write_prelude(const struct runner *runner, struct buffer *out, struct error *err);
/* The snapshot's name. The caller frees it. */
char *installation_name(const struct agents *agents, const char *agent, const struct recipe *recipe,
                        struct span source_digest);
/* How much of such a name does not depend on the source or the runtime's environment. */
size_t installation_stem_size(const char *name);
/* NAME=value for the first so many, on one line. */
void prelude_add_values(struct buffer *out, const char *const values[VALUE_COUNT], size_t count);
/* Adds the export of each NUL-terminated NAME=value that bash can name. */
void prelude_add_exports(struct buffer *out, struct span variables);

/* model_steps.c */

/* Fails with EINVAL if the run could not get the model service that it needs. */
int model_settle_request(struct agents *agents, struct agent_request *request, struct error *err);
int model_begin(struct runner *runner, struct error *err);
/* Gives the end event, once. */
void model_announce_end(struct runner *runner, const struct outcome *outcome);
/* An init's stays in its sandbox. */
void model_release(struct runner *runner);
void standing_models_drop(struct agents *agents);

/* record.c */

struct model_usage runner_model_usage(const struct runner *runner);
/* As if it were in that state. */
void runner_write_summary(const struct runner *runner, enum agent_state state, struct buffer *out);
void runner_write_record(const struct runner *runner, enum agent_state state, struct buffer *out);
/* Stores the record in the background. Once it has ended, agents_retire follows. */
void runner_save(struct runner *runner);
/* Blocks until the record is on the disk as it now is. */
void runner_save_now(struct runner *runner);
