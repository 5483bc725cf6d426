/* Descriptors and small files. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

/* Closes *fd if it is open, keeps errno, and sets *fd to -1. Suits AUTO(fd_drop). */
void fd_drop(int *fd);
/* Hands a descriptor over, so that AUTO(fd_drop) leaves it open. */
int fd_take(int *fd);

/* These return -1 and set errno, as the calls they wrap do. */
int fd_write_all(int fd, const void *bytes, size_t size);
int fd_set_nonblocking(int fd);
int fd_close_range(unsigned first, unsigned last);

/*
 * For a child about to exec: makes from[i] descriptor number to[i], inheritable, and closes
 * every other. The two lists may overlap. At most FD_ARRANGE_MAX entries, all below 64.
 */
#define FD_ARRANGE_MAX 8
int fd_arrange(const int *from, const int *to, size_t count);

/* Opens a path that stays beneath the folder and passes no link. Returns -1 with errno. */
int file_open_beneath(int folder, const char *path, int flags);
/* The same, but links are followed as if the folder were the root. */
int file_open_within(int folder, const char *path, int flags);

/* Reads to the end. More than limit bytes is EFBIG. */
int fd_read_all(int fd, size_t limit, struct buffer *out, struct error *err);
int file_read(int directory, const char *path, size_t limit, struct buffer *out, struct error *err);

/* Durably, and so that a crash leaves the old content or the new. One writer at a time. */
int file_replace(int directory, const char *name, struct span content, mode_t mode,
                 struct error *err);
/* Removes what that left in a folder when it failed or was killed. None may be under way. */
void folder_remove_drafts(int folder);
/* Adds each name in an open folder but the hidden ones, NUL-terminated and in order. Sets errno. */
int folder_list(int folder, struct buffer *names);
/* Whether the last call failed because its path leads nowhere, and not because of some fault. */
bool path_was_absent(void);
/* A regular file that we may execute. */
bool path_is_program(const char *path);

/* For kernel files, without allocating. Yields NUL-terminated text, empty on failure. */
struct span file_peek(int directory, const char *path, char *text, size_t capacity);
/* Writes one value into a kernel file that already exists. */
PRINTF(4, 5)
int file_set(int directory, const char *path, struct error *err, const char *format, ...);
/* The number after key at the start of a line, as in "oom_kill 3". Zero if there is none. */
uint64_t text_field(struct span text, const char *key, int base);

/* Makes each missing folder on the way to path, and path itself if it ends in a slash. */
int file_make_parents(int directory, const char *path, mode_t mode, struct error *err);
bool path_is_within(const char *path, const char *folder);
