/* What the files of `hutch agent` share. */
#pragma once

#include <pthread.h>

#include "cli/command.h"
#include "cli/remote.h"

#define EXIT_CANCELLED 130

/* own_server.c: a server that lasts for one command, on the user's own data folder. */

/* Zeroed is none. */
struct own_server {
    pid_t pid;
    int lifeline; /* the server stops when this closes */
};

/* Does nothing if there is a server to call. It forks, so it comes before any thread. */
int own_server_start(const struct invocation *invocation, struct own_server *out,
                     struct error *err);
/* Waits for the runs that other commands have started on it. */
void own_server_stop(const struct settings *settings, struct own_server *server);

/* calls.c */

struct upload_memo {
    char *folder;
    char *id;
};

/* Its calls may come from several threads. */
struct agent_client {
    const struct invocation *invocation;
    struct own_server server;
    struct buffer shared; /* a JSON object: what the options say about every request */

    pthread_mutex_t submitting; /* a server keeps few uploads, so each is used at once */
    struct upload_memo project;
    struct upload_memo source;

    pthread_mutex_t lock;  /* for the next two */
    struct buffer started; /* the ids to cancel on Ctrl-C, each NUL-terminated */
    bool is_interrupted;
    pthread_t listener;
    int signals;
    int quit; /* zero until the listener runs */
};

/* The caller drops it either way. */
int client_open(struct agent_client *client, const struct invocation *invocation,
                struct error *err);
/* Reads the options for the requests to come. From now on, Ctrl-C cancels the runs. */
int client_prepare(struct agent_client *client, struct error *err);
void client_drop(struct agent_client *client);

/* The members of `own`, a JSON object, replace shared ones. The project may be NULL. */
int client_submit(struct agent_client *client, struct remote_request request, struct span own,
                  const char *project, struct buffer *reply, struct error *err);
/* For the run that this JSON describes. */
void client_adopt(struct agent_client *client, struct span run);
void client_release(struct agent_client *client, struct span run);
bool client_is_interrupted(struct agent_client *client);

/* The caller frees it. */
char *run_route(const char *id, const char *tail);

/* request.c: each adds members to an open JSON object. */

int write_shared_options(const struct invocation *invocation, bool has_own_server,
                         struct buffer *out, struct error *err);
int write_task_option(const struct invocation *invocation, struct buffer *out, struct error *err);
/* Leaves *out alone if the option is absent. */
int read_count_option(const struct invocation *invocation, const char *name, unsigned most,
                      unsigned *out, struct error *err);
/* Reads a file as an editor may have saved it. "-" is stdin. */
int read_saved_text(const char *path, size_t limit, struct buffer *out, struct error *err);
bool is_folder(const char *path);

/* tasks.c: a batch's JSONL. */

#define MAX_SAMPLES 10000

struct task_list {
    struct batch_task {
        char *id;
        struct buffer fields; /* a JSON object, for client_submit */
        char *project;        /* may be NULL */
        unsigned samples;
    } * items;
    size_t count;
};

/* Fails with EINVAL, as "PATH:LINE: why". The caller drops *out either way. */
int task_list_read(const char *path, unsigned usual_samples, struct task_list *out,
                   struct error *err);
void task_list_drop(struct task_list *list);

/* batch.c. Returns the exit code, or fails before any run has begun. */
int batch_run(const struct invocation *invocation, struct error *err);

/* report.c */

/* For remote_request's `hear`: shows steps and their output on stderr. */
void report_event(struct span name, struct span data);
/* Says how the run ended, and returns the exit code for that. */
int report_ending(struct span run);
/* One line's worth, such as "ok, and its score passed". The caller frees it. */
char *describe_ending(struct span run);
void report_patch(struct span run);
/* All of it or nothing. */
int apply_patch(struct span run, const char *folder, struct error *err);
