/* Declared outputs: names and types that pick and check the fields of a run's result. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define MAX_OUTPUTS 100

/* declared is a JSON object of names and types such as "string" or "array<number>". */
int outputs_check_declaration(struct span declared, struct error *err);

/*
 * Writes an object of just the declared fields. A single output that the value does not hold as
 * a field is the whole value.
 */
int outputs_pick(struct span declared, struct span value, struct buffer *out, struct error *err);
