/* For a build without the console's packages. */
#include "api/console/files.h"

const struct console_file console_files[] = {{0}};
