/*
 * A fork must share no open file description and no writable mapping with its template or its
 * siblings. Interpreters do keep descriptors of their own, such as an event loop's, so each
 * fork gets new ones under the same numbers and in the same state.
 */
#pragma once

#include <sys/epoll.h>

#include "base/error.h"
#include "guest/protocol.h"

#define MAX_KEPT_BYTES 64
#define MAX_KEPT_WATCHES 16

struct kept_descriptor {
    enum {
        KEPT_NONE,
        KEPT_PIPE_READER,
        KEPT_PIPE_WRITER,
        KEPT_EVENTFD,
        KEPT_EPOLL,
        KEPT_FILE
    } kind;
    int status_flags;
    int descriptor_flags;
    uint64_t inode;
    uint64_t count; /* an eventfd's value, a file's offset, or the size of a list below */
    union {
        char bytes[MAX_KEPT_BYTES]; /* waiting in a pipe */
        char path[256];
        struct {
            int fd;
            struct epoll_event event;
        } watches[MAX_KEPT_WATCHES];
    };
};

struct inheritance {
    struct kept_descriptor descriptors[RUNTIME_CHANNEL_FD];
    int end; /* the highest number in use, plus one */
};

/* Refuses a shared writable mapping, and undoes MADV_DONTFORK, which V8 puts on its heap. */
int inheritance_check_mappings(struct error *err);

/* Neither allocates, since other threads may be stopped inside malloc. */

/* Refuses any descriptor that could not be renewed. */
int inheritance_survey(struct inheritance *inheritance, struct error *err);
/* In the fork, once it has closed the originals. */
int inheritance_renew(const struct inheritance *inheritance, struct error *err);
