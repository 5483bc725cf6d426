/*
 * The guest protocol: frames on one byte stream between the server and a sandbox's init, and
 * on the channel between init and a language runtime. All ends run on one machine and come
 * from one build, so numbers are in native byte order.
 *
 *   init    READY or FAILED
 *   server  (FILE FILE_DATA*)* STDIN* CALL* COMPILE* ARGUMENT* VARIABLE* DIRECTORY?
 *           FETCH* CPU_WAIT? START
 *   init    (STDOUT | STDERR | RESULT | ERROR | COMPILE | CPU_WAIT)*
 *           (MISSING | (ARTIFACT ARTIFACT_DATA* | SKIPPED)* END)
 */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

#define FRAME_MAX_PAYLOAD (64 * KIB)

#define GUEST_WORKSPACE "/workspace"
#define GUEST_PROGRAMS "/.hutch"
#define GUEST_COMMANDS GUEST_PROGRAMS "/bin"
#define GUEST_STAND_INS                                                                            \
    GUEST_PROGRAMS "/stand-ins"                      /* for host programs that cannot work inside  \
                                                      */
#define GUEST_SPARE_COMMANDS GUEST_PROGRAMS "/spare" /* last on PATH, so they hide nothing */
#define GUEST_CA_BUNDLE GUEST_PROGRAMS "/ca-bundle.crt"
#define GUEST_PYTHON_PACKAGES "/.packages/python"
#define GUEST_NODE_PACKAGES "/.packages/node"
/* Only while packages are installed, or an image is unpacked. */
#define GUEST_PREVIOUS "/.previous"
#define GUEST_DRAFT "/.draft"
#define GUEST_MAX_PATH 1024

/* Where init finds the server, and the template that forks into its sandbox. */
#define INIT_SERVER_FD 3
#define INIT_DOOR_FD 4
/* Init's first argument under gVisor. The command of an interpreter to stand by may follow. */
#define INIT_ON_STDIN "--on-stdin"
/* Where a runtime finds init: high, so that the program's own descriptors number from 3. */
#define RUNTIME_CHANNEL_FD 60

/* The runtimes repeat the first three values. */
enum frame_type {
    FRAME_RESULT = 1, /* a piece of main's value, as JSON */
    FRAME_ERROR = 2,  /* a piece of {"type", "message", "traceback", "errno"} */
    FRAME_EXIT = 3,   /* struct frame_end, from a runtime that has nothing left to do */
    FRAME_READY,
    FRAME_FAILED, /* why, as text */
    FRAME_STDOUT,
    FRAME_STDERR,
    FRAME_ARTIFACT, /* a path */
    FRAME_ARTIFACT_DATA,
    FRAME_SKIPPED, /* one byte of enum skip_reason, then a path */
    FRAME_END,     /* struct frame_end */
    FRAME_FILE,    /* a path; a folder if it ends in a slash */
    FRAME_FILE_DATA,
    FRAME_STDIN,
    FRAME_CALL,      /* a piece of what the runtime reads from its channel */
    FRAME_ARGUMENT,  /* a piece of the command's NUL-terminated words; none for a fork */
    FRAME_VARIABLE,  /* a piece of its NUL-terminated NAME=value pairs */
    FRAME_START,     /* struct artifact_rules */
    FRAME_SERVE,     /* instead of START, and last until READY: see service_protocol.h */
    FRAME_DIRECTORY, /* where the command starts, if not in the workspace */
    FRAME_COMPILE,   /* as ARGUMENT, of a command that must succeed first; from init, that it has */
    FRAME_FETCH,     /* a piece of the NUL-terminated paths that alone are to be artifacts */
    FRAME_CPU_WAIT, /* asks for cpu_wait.h's clock; from init, more uint64_t ns, or empty if none */
    FRAME_MISSING,  /* the name of a command's program, which is not on PATH */
};

struct frame_header {
    uint32_t type;
    uint32_t size;
};

struct frame {
    uint32_t type;
    struct span payload;
};

struct frame_end {
    int32_t exit_code; /* 128 + n after signal n */
    uint16_t disk_full;
    uint16_t out_of_memory; /* where the limit refuses memory, instead of killing */
    uint64_t cpu_us;
    uint64_t peak_memory_kb;
};

struct artifact_rules {
    uint32_t max_count; /* zero collects nothing */
    uint32_t max_file_size;
    uint32_t max_total_size;
    uint32_t skip_empty;
    char folder[32];    /* if set, only the top level and this folder's top level */
    char suffixes[128]; /* if set, only names ending in one of these, separated by spaces */
};

enum skip_reason {
    SKIP_NOT_REGULAR,
    SKIP_UNREADABLE,
    SKIP_TOO_LARGE,
    SKIP_TOO_MANY,
    SKIP_EMPTY,
    SKIP_TYPE,
    SKIP_LOCATION,
    SKIP_NAME,
    SKIP_REASON_COUNT
};

#define MAX_SKIPPED_REPORTED 256

/* Adds one frame, or as many of that type as the payload needs. */
void frame_add(struct buffer *out, enum frame_type type, struct span payload);

/* Takes a whole frame off *rest. Returns 1, 0 if more bytes are needed, or -1 if it is too big. */
int frame_next(struct span *rest, struct frame *frame);

/* Writes one FAILED frame without allocating. For a process that is about to exit. */
void frame_send_failure(int fd, const char *text);

/* What arrives at init's door: the fork's greeting or complaint, then the template's report. */
enum door_type { DOOR_JOINED, DOOR_FAILED, DOOR_EXITED };

/* DOOR_JOINED carries init's ends of the fork's streams, in this order. */
enum stream { STREAM_STDIN, STREAM_STDOUT, STREAM_STDERR, STREAM_CHANNEL, STREAM_COUNT };

struct door_message {
    enum door_type type;
    struct frame_end end;
    char text[256];
};

/* Makes the four streams: theirs for the program, ours for init. Sets errno on failure. */
int streams_create(int theirs[STREAM_COUNT], int ours[STREAM_COUNT]);

struct rusage;
struct frame_end frame_end_from_wait(int status, const struct rusage *usage);

/* The line that best says why an interpreter could not start. */
struct span interpreter_last_words(struct span output);
