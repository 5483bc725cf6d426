/*
 * What the server and a long-lived sandbox say to each other. FRAME_SERVE makes init exec the
 * service, which answers FRAME_READY. From then on every frame is a message about one process,
 * under a number that the server chose and never uses again.
 *
 *   server   REQUEST* START (DATA | END_INPUT | CREDIT | SIGNAL | MARK | RESIZE | FLUSH)* DROP?
 *   service  (STARTED (DATA | CREDIT | FLUSHED)* EXITED) | REFUSED
 *
 * Either side ignores a message about a process that it has forgotten.
 *
 * Both sides always read the stream, so no process can hold up another. Instead, DATA needs credit:
 * a process begins with SERVICE_WINDOW for all its output together, and as much for each input.
 *
 * What a process wrote to stdout and stderr is sent before whatever it then wrote to its channel,
 * and all three are sent before EXITED.
 */
#pragma once

#include "guest/protocol.h"

#define SERVICE_PROGRAM GUEST_PROGRAMS "/hutch-service"
/* How the refusal of an unknown user begins. */
#define SERVICE_NO_SUCH_USER "the sandbox has no user"
#define SERVICE_WINDOW (256 * KIB)
#define SERVICE_MAX_PROCESSES 512
#define SERVICE_MAX_REQUEST (2 * MIB)

/* Each comment gives the detail, then the body. */
enum message_type {
    MESSAGE_REQUEST = 64, /* enum request_part; a piece of that part */
    MESSAGE_START,        /* enum process_kind; struct process_options */
    MESSAGE_DATA,         /* enum stream; bytes */
    MESSAGE_END_INPUT,    /* STREAM_STDIN or STREAM_CHANNEL, to be closed after its bytes */
    MESSAGE_CREDIT,       /* the input stream, or STREAM_STDOUT for all output; uint32_t bytes */
    MESSAGE_SIGNAL,       /* enum signal_reach; uint32_t signal */
    MESSAGE_MARK,         /* see REACH_OFFSPRING */
    MESSAGE_RESIZE,       /* nothing; struct terminal_size */
    MESSAGE_FLUSH,        /* asks for the output written so far, and then FLUSHED */
    MESSAGE_DROP,         /* enum signal_reach: kills so much, and forgets the process */
    MESSAGE_STARTED,      /* its pid in the sandbox */
    MESSAGE_REFUSED,      /* an errno, as struct process_end lists them; why, as text */
    MESSAGE_FLUSHED,
    MESSAGE_EXITED, /* nothing; struct process_exit */
};

enum process_kind {
    PROCESS_PROGRAM, /* the service execs the arguments, looking the first up on PATH */
    PROCESS_FILES,   /* the service's own code works on files: see file_protocol.h */
    PROCESS_ARRIVAL, /* somebody else forks it, and it comes to the door; the arguments say which */
    PROCESS_KIND_COUNT
};

enum request_part {
    PART_ARGUMENTS, /* each NUL-terminated */
    PART_VARIABLES, /* NAME=value, likewise */
    PART_FOLDER,    /* folders to enter one after another, likewise */
    PART_USER,      /* a name or number; empty for the sandbox's own user */
    PART_COUNT
};

enum signal_reach {
    REACH_PROCESS,
    REACH_GROUP,  /* its process group; with a terminal, the one in the foreground */
    REACH_FAMILY, /* it, its descendants, and the rest of its session */
    /* The children that it has had since the last MARK, and their descendants. Those that survive
     * the signal are killed if it exits before the next MARK. */
    REACH_OFFSPRING,
    REACH_COUNT
};

struct terminal_size {
    uint16_t columns;
    uint16_t rows;
};

struct process_options {
    struct terminal_size terminal; /* unless zero, a PTY is its stdin, stdout and stderr */
    bool has_input;                /* otherwise stdin is /dev/null */
    bool has_channel;              /* at RUNTIME_CHANNEL_FD */
    bool merges_output;            /* stderr is the same pipe as stdout */
    bool unused;
};

struct process_exit {
    int32_t code;   /* 128 + n after signal n */
    int32_t signal; /* zero if it exited */
    uint64_t cpu_us;
    uint64_t peak_memory_kb;
};

struct message {
    uint32_t type;
    uint32_t process;
    uint32_t detail;
    struct span body;
};

#define MESSAGE_MAX_BODY (FRAME_MAX_PAYLOAD - 2 * sizeof(uint32_t))

/* Adds one message, or as many like it as the body needs. */
void message_add(struct buffer *out, struct message message);
/* False if the frame is too short to be one. */
MUST_USE bool message_parse(const struct frame *frame, struct message *out);
/* False if the body has another size. */
MUST_USE bool message_read_body(const struct message *message, void *out, size_t size);

#define BODY_OF(object) ((struct span){(const char *)&(object), sizeof(object)})
