/* `hutch --complete WORD...`, which the scripts in deploy/completion ask. */
#pragma once

#include <stddef.h>

enum { EXIT_COMPLETE_FILES = 3 };

/*
 * The words are those after `hutch`, and the last is the one being typed. Prints what it could
 * become, a line each, with a tab before any help. Returns EXIT_COMPLETE_FILES if it is a path.
 */
int complete(char *const *words, size_t count);
