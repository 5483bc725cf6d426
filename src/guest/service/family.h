/* Finds, through /proc, the processes that another has brought about. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/buffer.h"

struct relative {
    pid_t pid;
    pid_t parent;
    pid_t session;
    uint64_t born; /* with the pid, this names a process for good */
    bool chosen;
};

/* Zeroed is empty. */
struct family {
    struct buffer marked;  /* pid_t: all that existed at the last mark */
    struct buffer pursued; /* struct relative: signalled since then, and perhaps now orphans */
    bool pursues_offspring;
};

void family_mark(struct family *family);
/* To REACH_FAMILY if whole, or else to REACH_OFFSPRING. */
void family_signal(struct family *family, pid_t head, int signal, bool whole);
void family_drop(struct family *family);
