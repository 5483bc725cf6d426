/* A borrowed run of bytes, which may hold NULs and need not end in one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct span {
    const char *data;
    size_t size;
};

/* For "%.*s". Shortened, since spans in messages are usually somebody else's text. */
#define SPAN_FORMAT(span)                                                                          \
    (int)((span).size < 80 ? (span).size : 80), ((span).data ? (span).data : "")

/* NULL gives an empty span. */
struct span span_of(const char *string);
struct span span_from(struct span span, size_t offset);
struct span span_trim(struct span span);
struct span span_without_bom(struct span span);

bool span_equals(struct span left, struct span right);
bool span_is(struct span span, const char *string);
bool span_is_any_case(struct span span, const char *string);
bool span_starts_with(struct span span, const char *prefix);
bool span_ends_with_any_case(struct span span, const char *suffix);
bool span_contains(struct span span, const char *part);
bool span_has_nul(struct span span);

/* Takes the text up to the next separator off *rest. False once nothing is left. */
bool span_split(struct span *rest, char separator, struct span *piece);
/* The same for a list such as "a=1, b = 2", with each half trimmed. */
bool span_split_pair(struct span *rest, struct span *name, struct span *value);

/* Whether a list of NUL-terminated strings holds exactly this one. */
bool span_has_entry(struct span list, const char *entry);
/* Whether a list such as "a,b, c" holds the item, in any letter case. */
bool span_list_has(struct span list, char separator, struct span item);

/* Reads a finite decimal number that fills the whole span. */
bool span_to_number(struct span span, double *out);
/* Likewise, but only one in the range that has no fraction. The range must fit an int64_t. */
bool span_to_whole(struct span span, double least, double most, double *out);

/* FNV-1a: tells texts apart, but is no defence against someone who chooses them. */
uint64_t span_hash(struct span span);

/* The caller owns the NUL-terminated copy. */
char *span_copy(struct span span);
