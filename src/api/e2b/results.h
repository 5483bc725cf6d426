/* What a cell shows, as the code interpreter's `result` lines have it. */
#pragma once

#include "base/buffer.h"

/* The bundle is a guest's, so it is one JSON object but may hold anything. */
void e2b_write_result(struct buffer *out, struct span bundle, bool is_main);
