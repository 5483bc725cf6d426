/* HTTP/1 as a model service speaks it, with no I/O. The command `rock` links this too. */
#pragma once

#include "net/http_framing.h"

#define WIRE_MAX_BODY (32 * MIB)
#define WIRE_CONTINUE "HTTP/1.1 100 Continue\r\n\r\n"

/* Zeroed is ready for a connection's first request. */
struct wire_reader {
    struct buffer input; /* the caller adds what it receives */
    bool has_head;
    struct http_framing framing;

    struct buffer method;
    struct buffer path;    /* without its query */
    struct buffer options; /* the headers that an upstream should see, each NUL-terminated */
    struct buffer body;
    bool is_1_0;
    bool closes;        /* the connection ends with the reply */
    bool owes_continue; /* the caller sends WIRE_CONTINUE, and clears this */
};

/* Returns 1 once the request is whole, and 0 until then. Fails with EBADMSG, EMSGSIZE or EFBIG. */
int wire_read(struct wire_reader *reader, struct error *err);
/* Forgets the request, but not the input behind it. */
void wire_next(struct wire_reader *reader);
void wire_reader_drop(struct wire_reader *reader);
bool wire_is(const struct wire_reader *reader, const char *method, const char *path);

struct wire_reply {
    unsigned status;
    const char *type;    /* NULL for JSON */
    const char *headers; /* more of them, each ending in CRLF; may be NULL */
    struct span body;
};

void wire_write_reply(struct buffer *out, const struct wire_reader *request,
                      struct wire_reply reply);
/* Server-sent events, piece by piece. An empty piece is the end. */
void wire_begin_stream(struct buffer *out, const struct wire_reader *request);
void wire_write_piece(struct buffer *out, const struct wire_reader *request, struct span piece);

struct wire_fault {
    unsigned status;
    const char *code;
    const char *message;
    bool is_final; /* clients are told not to try again */
};

/* For wire_read's failure, whose text it borrows. */
struct wire_fault wire_fault_of(const struct error *err);
/* A body that both OpenAI's clients and Anthropic's understand. */
void wire_write_fault_body(struct buffer *out, struct wire_fault fault);
void wire_write_fault(struct buffer *out, const struct wire_reader *request,
                      struct wire_fault fault);
