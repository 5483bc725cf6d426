/* The operator's log, on stderr. Never give it code, output or secrets. */
#pragma once

#include "base/macros.h"

/* One line each. Control characters are replaced, so quoted text cannot forge a line. */
PRINTF(1, 2) void log_info(const char *format, ...);
PRINTF(1, 2) void log_warning(const char *format, ...);
PRINTF(1, 2) void log_error(const char *format, ...);
