/* What the operator sees of requests: a line in the log for each, and GET /metrics. */
#pragma once

#include "api/api.h"

/* For http_note. Each is the server's own word, never text that a client sent. */
enum note {
    NOTE_KEY,     /* its name */
    NOTE_SANDBOX, /* an id, as the next is */
    NOTE_RUN,
    NOTE_OUTCOME, /* a run's status */
    NOTE_ERROR,   /* a refusal's code */
    NOTE_COUNT
};

struct monitor {
    struct metrics metrics;
    struct http_server *const *servers; /* each may be NULL */
    size_t server_count;
    bool is_quiet; /* requests are logged only at the level debug */
    double started_s;
    struct event *pulse;
    double pulse_due_ms;
};

/* The servers must outlast it. */
struct monitor *monitor_new(struct event_base *loop, struct http_server *const *servers,
                            size_t server_count, bool is_quiet);
/* *monitor may be NULL. */
void monitor_drop(struct monitor **monitor);

void monitor_request(struct monitor *monitor, const struct http_summary *summary);
/* Just before the request lets go of the run, which may be NULL. */
void monitor_note_run(struct http_request *request, const struct run *run);
