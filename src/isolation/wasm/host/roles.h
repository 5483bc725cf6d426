/* What hutch-wasm can be started as. */
#pragma once

#include "base/error.h"

/* A sandbox's init. It speaks the guest protocol, and never returns. */
_Noreturn void serve_run(void);

/* These work in the current folder. This one compiles its usr/ to bytecode, and packs it. */
int install_library(const char *programs, struct error *err);
/* Prints the name of the snapshot for those programs' runtime, having made it if need be. */
int install_snapshot(const char *programs, struct error *err);
