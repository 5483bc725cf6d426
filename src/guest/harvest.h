/* Which of a workspace's files become artifacts, whatever holds them. */
#pragma once

#include "guest/protocol.h"

typedef void harvest_sink(void *context, enum frame_type type, struct span payload);

struct harvest {
    const struct artifact_rules *rules;
    harvest_sink *sink;
    void *context;
    struct buffer path; /* of the entry in question, from the workspace */
    size_t count;
    size_t total_size;
    size_t skipped;
};

/* Other names are passed over in silence. */
bool harvest_lists(const char *name);
/* Where these three say no, they have reported the entry as skipped. */
bool harvest_reaches(struct harvest *harvest, bool is_folder, unsigned depth);
bool harvest_wants(struct harvest *harvest, bool is_regular, size_t size);
/* For a file that the request has named. */
bool harvest_wants_named(struct harvest *harvest, bool is_regular, size_t size);
void harvest_skip(struct harvest *harvest, enum skip_reason reason);
/* The caller then gives the sink the content. */
void harvest_begin(struct harvest *harvest, size_t size);
