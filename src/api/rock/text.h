/* Text as ROCK's server, which is written in Python and runs bash on a terminal, would give it. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum encoding {
    ENCODING_UTF_8,
    ENCODING_UTF_8_SIG,
    ENCODING_ASCII,
    ENCODING_LATIN_1,
    ENCODING_COUNT
};
enum bad_bytes {
    BAD_BYTES_FAIL,
    BAD_BYTES_SKIP,
    BAD_BYTES_REPLACE,
    BAD_BYTES_ESCAPE,
    BAD_BYTES_COUNT
};

struct codec {
    enum encoding encoding;
    enum bad_bytes bad_bytes;
};

/* By Python's names; NULL is its default. Each gives the enum's count for a name that it lacks. */
enum encoding encoding_named(const char *name);
enum bad_bytes bad_bytes_named(const char *name);

/* Adds UTF-8. Line ends become LF, as in a file that Python opens as text. Fails with EILSEQ. */
int rock_decode_file(struct buffer *out, struct span bytes, struct codec codec, struct error *err);
/* A program's output, with \xNN for what is not UTF-8. */
void rock_decode_output(struct buffer *out, struct span bytes);
/* A session's: also trimmed, without escape sequences, and with CRLF between its lines. */
void rock_decode_terminal(struct buffer *out, struct span bytes);

/* Reads "8g", "512Mi" or "1.5GB". A bare number is bytes. */
bool rock_read_size(struct span text, double *mebibytes);
