/* Tells the author of a program that lacks a package which command would add it. */
#pragma once

#include "engine/run.h"

/* Ends the error's message with that command, if the error is a missing import. */
void advice_add(struct run_result *result, enum language language, const char *environment);

/* The message's last line if it has the exact form of such advice; otherwise empty. */
struct span advice_in(struct span message);
