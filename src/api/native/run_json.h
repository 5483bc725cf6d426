/* A run's request and reply as the native API spells them. The CLI speaks this too. */
#pragma once

#include "engine/engine.h"

/*
 * Fails with EBADMSG if the body is not JSON, ERANGE for a limit above the operator's, and
 * otherwise EINVAL. The caller drops *out either way.
 */
int run_request_from_json(struct span body, const struct engine_config *config,
                          struct run_request *out, struct error *err);

/* Only the named fields, with commas between, for a long-lived sandbox. */
int run_request_read_fields(struct span object, const char *names, const struct limits *ceilings,
                            struct run_request *out, struct error *err);

void run_result_to_json(struct buffer *out, const struct run_result *result);

/* The members artifacts and skipped_artifacts, each after a comma. */
void write_artifacts(struct buffer *out, const struct run_result *result);

/* A member holding the bytes as text, and beside it base64_name if they are not UTF-8. */
void write_bytes_member(struct buffer *out, const char *name, const char *base64_name,
                        struct span bytes);

/* An event with the stream's next whole characters after *sent, if any; or bytes, once done. */
void write_output_event(struct buffer *out, const char *name, struct span stream, size_t *sent,
                        bool done);
