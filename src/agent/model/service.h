/*
 * A model service: an OpenAI-compatible server on a long-lived sandbox's own 127.0.0.1, whose calls
 * are answered and recorded out here. It works for as long as the sandbox's processes last.
 *
 * Events come from the event loop, never from within a call, and may drop the service.
 */
#pragma once

#include "agent/model/spec.h"
#include "engine/box.h"

struct model_service;

struct model_usage {
    uint64_t calls;
    uint64_t input_tokens;
    uint64_t output_tokens;
    double waited_ms; /* with at least one request before a controller, up to now */
};

/* Each may be NULL. */
struct model_service_events {
    /* It listens, unless there is a failure: EADDRINUSE, or ESHUTDOWN if the sandbox has ended. */
    void (*ready)(void *context, const struct error *failure);
    /* A controller is being waited for, or no longer. That time should count toward no limit. */
    void (*waiting)(void *context, bool is_waiting);
    /* The recording has grown, by one call or several. */
    void (*recorded)(void *context);
    /*
     * At most once: the agent has been refused a call and will get no other, so it should be ended.
     * `reason` is "controller_timeout", "call_limit", "token_limit", "recording_limit" or
     * "replay_exhausted".
     */
    void (*exhausted)(void *context, const char *reason, const char *message);
    void *context;
};

/* Copies the spec. Fails with EEXIST if the sandbox has one, EINVAL, or as box_enter does. */
int model_service_open(struct models *models, struct box *box, const struct model_spec *spec,
                       struct model_service_events events, struct model_service **out,
                       struct error *err);
/* Gives the end event, as "stopped", if it has given none. The recording stays. May be NULL. */
void model_service_drop(struct model_service **service);

/* The same, but it is not freed. */
void model_service_stop(struct model_service *service);
/* Replaces its events. */
void model_service_listen(struct model_service *service, struct model_service_events events);
/* Gives up one that is ready. It goes on until it is stopped or its sandbox ends. */
void model_service_release(struct model_service **service);
/* Whether its owner hears `exhausted`, and so alone may stop it or say when its agent has ended. */
bool model_service_is_supervised(const struct model_service *service);

/* NULL if the sandbox has none. Valid within the loop's turn. */
struct model_service *models_service_in(const struct models *models, const struct box *box);
/* Writes the API's object ModelService. */
void model_service_describe(const struct model_service *service, struct buffer *out);

/* Also its recording's. */
const char *model_service_id(const struct model_service *service);
struct model_usage model_service_usage(const struct model_service *service);

struct model_end {
    const char *reason; /* "exited", or a word of the caller's such as "timeout" or "cancelled" */
    bool has_exit_code;
    int exit_code;
};

/* The agent is over: open calls are cut off and recorded, and controllers get the end event. */
void model_service_end(struct model_service *service, struct model_end end);
/* Does that once the process exits, in place of any earlier one. Fails as process_start does. */
int model_service_watch(struct model_service *service, int pid, struct error *err);
/* The same event for an agent that never got a service, so that a controller sees every end. */
void models_announce_end(struct models *models, const struct model_tags *tags,
                         struct model_end end);
/* A `result` event, for what is known only after the end, such as a score. Copies the JSON. */
void models_announce_result(struct models *models, const struct model_tags *tags,
                            struct span result);

#define MODEL_ANSWER_FIELDS "message, finish_reason, usage, response, error"

/*
 * Takes the API's object ModelAnswer, checked. Returns 1 if the request was still waiting, and
 * otherwise 0. Fails with EINVAL, or ENOENT for an id that no request has had.
 */
int models_answer(struct models *models, const struct key *key, struct span id, struct span object,
                  struct error *err);

/* Writes {"recordings": [...]}, the newest first. */
void models_list_recordings(const struct models *models, const struct key *key, struct buffer *out);
/*
 * A recording is JSONL, with a line for each call that has ended. It is kept for model.keep_days
 * after its last line. The first returns a descriptor for reading. All fail with ENOENT.
 */
int models_open_recording(const struct models *models, const struct key *key, struct span id,
                          struct error *err);
/* Gives it a second name in the data folder, which grows with it and outlasts the first. */
int models_link_recording(const struct models *models, const struct key *key, struct span id,
                          int folder, const char *name, struct error *err);
/* Also fails with ETXTBSY, while its service runs. */
int models_delete_recording(struct models *models, const struct key *key, struct span id,
                            struct error *err);
/* All of the key's. */
void models_delete_recordings(struct models *models, const struct key *key);
/* Before a recording is read through its link: waits until its last line is whole. */
void models_flush_trajectory(const struct models *models, struct span agent_run);
