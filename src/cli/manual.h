/* `hutch --manual`: the man page, from the tables that the CLI itself runs on. */
#pragma once

void manual_print(void);
