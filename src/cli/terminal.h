/* The user's terminal and signals, while they are lent to a process in a sandbox. */
#pragma once

#include "base/error.h"
#include "guest/service_protocol.h"

/*
 * Returns a descriptor on which SIGINT, SIGQUIT and SIGWINCH arrive, a byte each. SIGTERM, SIGHUP
 * and a second SIGINT within two seconds restore the terminal and end this program at once.
 */
int terminal_catch_signals(struct error *err);

/* Passes every key on as it is, Ctrl-C too. Does nothing unless stdin is a terminal. */
void terminal_make_raw(void);
void terminal_restore(void);

/* 80 by 24 if there is no terminal. */
struct terminal_size terminal_measure(void);
