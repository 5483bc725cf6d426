/* Which of an index's images runs on this machine. */
#pragma once

#include "guest/image/source.h"

/* Checks the "os" and "architecture" of an image's configuration. */
int platform_check(struct span config, struct error *err);

/* With only_one, different images that suit equally well are an error; otherwise the first wins. */
int platform_choose(struct span index, bool only_one, struct descriptor *out, struct error *err);
