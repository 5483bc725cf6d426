#pragma once

/* By the name's suffix; content is never inspected. */
const char *media_type_of(const char *path);
