/* A process's recent output, in order, with the stream that each piece came from. */
#pragma once

#include "guest/protocol.h"

/* Zeroed is empty. A position counts from the first byte ever added. */
struct output_log {
    struct buffer frames;
    uint64_t start; /* the position of the first that is still here */
};

void output_log_add(struct output_log *log, enum stream stream, struct span bytes);
uint64_t output_log_end(const struct output_log *log);
/* Takes the piece at *position. False at the end. The bytes last until the log changes. */
bool output_log_next(const struct output_log *log, uint64_t *position, enum stream *stream,
                     struct span *bytes);
/* Forgets whole pieces before that position, as far as leaves `kept` bytes or more. */
void output_log_trim(struct output_log *log, uint64_t position, size_t kept);
void output_log_drop(struct output_log *log);
