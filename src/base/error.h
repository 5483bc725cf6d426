/* Errors that gain context on the way up and are reported once, at the edge. */
#pragma once

#include <errno.h>

#include "base/macros.h"

/* Holds no pointers, so a child can send it to its parent in one write. */
struct error {
    int code;       /* positive errno */
    char text[508]; /* outermost context first; cut short if too long */
};

PRINTF(4, 5) void error_format(struct error *err, int code, int describe, const char *format, ...);
PRINTF(2, 3) void error_prefix(struct error *err, const char *format, ...);

static inline int error_result(const struct error *err)
{
    return err->code > 0 ? -err->code : -1;
}

/* Each is an expression worth -err->code; macros, so that analysers see it is negative. */

/* Records a cause in our own words. */
#define error_set(err, code, ...) (error_format(err, code, 0, __VA_ARGS__), error_result(err))
/* Records what was being done, followed by the text of errno. */
#define error_errno(err, ...) (error_format(err, errno, 1, __VA_ARGS__), error_result(err))
/* Puts context in front of an error already recorded. */
#define error_context(err, ...) (error_prefix(err, __VA_ARGS__), error_result(err))
