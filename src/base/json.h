/*
 * JSON as spans of the original text. Users' values are found and checked but never rebuilt,
 * so big integers, key order and number spelling survive.
 */
#pragma once

#include <time.h>

#include "base/buffer.h"
#include "base/error.h"

#define JSON_MAX_DEPTH 128
#define JSON_MAX_PART_DEPTH 120

enum json_type {
    JSON_IS_NULL,
    JSON_IS_BOOLEAN,
    JSON_IS_NUMBER,
    JSON_IS_STRING,
    JSON_IS_ARRAY,
    JSON_IS_OBJECT
};

struct json_fault {
    size_t offset;
    const char *reason;
};

/*
 * Proves that text is exactly one RFC 8259 value, in UTF-8, nested at most JSON_MAX_DEPTH deep,
 * and yields it without surrounding space. Every reader below takes only spans that came from here.
 */
MUST_USE bool json_check(struct span text, struct span *value, struct json_fault *fault);
/* The same to JSON_MAX_PART_DEPTH, for a value that goes into a record which must pass in turn. */
MUST_USE bool json_check_part(struct span text, struct span *value, struct json_fault *fault);

/* An empty span, as json_get gives for a missing member, counts as null. */
enum json_type json_type_of(struct span value);
const char *json_type_name(enum json_type type);
/* Fails with EINVAL, and "must be WHAT, not ...". */
int json_expect(struct span value, enum json_type type, const char *what, struct error *err);

/* The value if it is an array or object as wanted, or else an empty one. */
struct span json_or_empty(struct span value, enum json_type wanted);
/* Takes the next element or member off *rest, which starts as the whole array or object. */
bool json_next_element(struct span *rest, struct span *value);
/* key is still a JSON string, with its quotes. */
bool json_next_member(struct span *rest, struct span *key, struct span *value);
/* The last member of that name; empty if there is none or object is not an object. */
struct span json_get(struct span object, const char *name);

/* Adds a string's text to out. A lone surrogate becomes U+FFFD, and the result is then false. */
bool json_read_string(struct span string, struct buffer *out);
/* An owned copy of a string's text; NULL if the value is not a string, or holds a NUL. */
char *json_copy_string(struct span value);
/* Adds an array's strings, each NUL-terminated. False at anything that has no such copy. */
bool json_read_entries(struct span array, struct buffer *list);
/* False if the value is not a string. */
bool json_string_is(struct span value, const char *text);

/* Writes a quoted string. Bytes that are not UTF-8 become U+FFFD. */
void json_write_string(struct buffer *out, struct span text);
void json_write_base64(struct buffer *out, struct span bytes);
/* Copies a checked value onto one line. */
void json_write_compact(struct buffer *out, struct span value);
/* Writes `"name":`, after a comma unless it is the object's first. */
void json_write_key(struct buffer *out, const char *name);
/* Writes a comma unless the array or object has just been opened. */
void json_write_separator(struct buffer *out);
/* A member whose value is an array, from a list of NUL-terminated strings. */
void json_write_entries_member(struct buffer *out, const char *name, struct span list);
/* A member whose value is a string, or null if text is NULL. */
void json_write_text_member(struct buffer *out, const char *name, const char *text);
/* RFC 3339 in UTC, with 1 to 9 decimals. A time outside the years 1 to 9999 reads as 1970. */
void json_write_time(struct buffer *out, struct timespec time, int decimals);
void json_write_time_member(struct buffer *out, const char *name, struct timespec time,
                            int decimals);
/* A member whose value is an object, from the NUL-terminated NAME=text that have the prefix. */
void json_write_pairs_member(struct buffer *out, const char *name, struct span list,
                             const char *prefix);
