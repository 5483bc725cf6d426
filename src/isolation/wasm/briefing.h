/*
 * What the server tells hutch-wasm, the program that is a wasm sandbox's init and only process.
 * The briefing is the first thing on the stream, before the guest protocol begins.
 */
#pragma once

#include "isolation/isolation.h"

/* In WASM_FOLDER. */
#define WASM_LIBRARY "libwasmtime.so"
#define WASM_ARCHIVE "usr.archive"

#define BRIEFING_MAX_PATH 1024

/* Its descriptors. A native sandbox gets the first two, and has the rest. */
enum {
    BRIEFING_LINE,
    BRIEFING_CA_BUNDLE,
    BRIEFING_INSTALLATION,
    BRIEFING_PROGRAMS,
    BRIEFING_PACKAGES
};

struct briefing {
    struct sandbox_shape shape;
    bool rehearse;
    uid_t user;                           /* whom to become, if it starts as root */
    char installation[BRIEFING_MAX_PATH]; /* in a native sandbox */
    char python[BRIEFING_MAX_PATH];       /* the host's, whose packages it shows; may be empty */
};
