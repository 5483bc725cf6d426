#include "isolation/native/template/inheritance.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "isolation/native/orders.h"
#include "isolation/native/template/mappings.h"

#define FIRST_KEPT 3

int inheritance_check_mappings(struct error *err)
{
    AUTO(buffer_drop) struct buffer maps = {0};
    if (mappings_read(&maps, err) < 0)
        return error_result(err);
    struct span rest = buffer_span(&maps);
    for (struct mapping mapping; mappings_next(&rest, &mapping);) {
        if (span_contains(mapping.rights, "w") && span_contains(mapping.rights, "s"))
            return error_set(err, EPERM,
                             "a preload made shared memory, which forks would share: %.*s",
                             (int)mapping.line.size, mapping.line.data);
        /* The kernel's own mappings refuse, and need no help. */
        (void)madvise(mapping.start, (size_t)(mapping.end - mapping.start), MADV_DOFORK);
    }
    return 0;
}

static uint64_t number_after(struct span line, const char *label, int base)
{
    const char *found = memmem(line.data, line.size, label, strlen(label));
    return found ? strtoull(found + strlen(label), NULL, base) : 0;
}

static bool survey_epoll(struct span info, struct kept_descriptor *kept)
{
    kept->kind = KEPT_EPOLL;
    for (struct span line; span_split(&info, '\n', &line);) {
        if (!span_starts_with(line, "tfd:"))
            continue;
        if (kept->count == MAX_KEPT_WATCHES)
            return false;
        kept->watches[kept->count].fd = (int)number_after(line, "tfd:", 10);
        kept->watches[kept->count++].event =
            (struct epoll_event){.events = (uint32_t)number_after(line, "events:", 16),
                                 .data.u64 = number_after(line, "data:", 16)};
    }
    return true;
}

/* libuv keeps a lock as one byte in a pipe, so what a pipe holds matters. */
static bool survey_pipe(int fd, struct kept_descriptor *kept)
{
    int waiting = 0;
    kept->kind = (kept->status_flags & O_ACCMODE) == O_RDONLY ? KEPT_PIPE_READER : KEPT_PIPE_WRITER;
    if (kept->kind == KEPT_PIPE_WRITER)
        return true;
    if (ioctl(fd, FIONREAD, &waiting) < 0 || waiting > MAX_KEPT_BYTES)
        return false;
    kept->count = (uint64_t)waiting;
    return waiting == 0 || read(fd, kept->bytes, kept->count) == waiting;
}

static int survey_descriptor(int fd, struct kept_descriptor *kept, struct error *err)
{
    char path[48];
    char target[sizeof kept->path] = {0};
    char text[4096];
    struct stat status;
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    if (fstat(fd, &status) < 0 || readlink(path, target, sizeof target - 1) < 0)
        return error_errno(err, "inspect descriptor %d", fd);
    (void)snprintf(path, sizeof path, "/proc/self/fdinfo/%d", fd);
    struct span info = file_peek(AT_FDCWD, path, text, sizeof text);
    if (info.size == 0)
        return error_set(err, EIO, "cannot read %s", path);
    kept->status_flags = fcntl(fd, F_GETFL);
    kept->inode = status.st_ino;

    bool renewable = true;
    if (S_ISFIFO(status.st_mode)) {
        renewable = survey_pipe(fd, kept);
    } else if (strcmp(target, "anon_inode:[eventpoll]") == 0) {
        renewable = survey_epoll(info, kept);
    } else if (strcmp(target, "anon_inode:[eventfd]") == 0) {
        kept->kind = KEPT_EVENTFD;
        kept->count = text_field(info, "eventfd-count:", 16);
    } else {
        kept->kind = KEPT_FILE;
        kept->count = text_field(info, "pos:", 10);
        memcpy(kept->path, target, sizeof target);
        renewable = target[0] == '/' &&
                    (S_ISCHR(status.st_mode) || (kept->status_flags & O_ACCMODE) == O_RDONLY);
    }
    return renewable
               ? 0
               : error_set(err, EPERM, "a preload left %s open, which forks would share", target);
}

int inheritance_survey(struct inheritance *inheritance, struct error *err)
{
    for (int fd = FIRST_KEPT; fd < 1024; fd++) {
        int flags = fcntl(fd, F_GETFD);
        if (flags < 0 || fd == TEMPLATE_ORDERS_FD || fd == TEMPLATE_READY_FD)
            continue;
        if (fd >= RUNTIME_CHANNEL_FD)
            return error_set(err, EMFILE, "the preloads left too many descriptors open");
        inheritance->descriptors[fd].descriptor_flags = flags;
        inheritance->end = fd + 1;
        if (survey_descriptor(fd, &inheritance->descriptors[fd], err) < 0)
            return error_result(err);
    }
    return 0;
}

/* Moves a new descriptor above every kept number, so that placing one never clobbers it. */
static int set_aside(int fresh)
{
    AUTO(fd_drop) int original = fresh;
    return fcntl(original, F_DUPFD, TEMPLATE_READY_FD);
}

static int place(int fresh, int fd, const struct kept_descriptor *kept)
{
    if (dup3(fresh, fd, kept->descriptor_flags & FD_CLOEXEC ? O_CLOEXEC : 0) < 0)
        return -1;
    return kept->status_flags & O_NONBLOCK ? fcntl(fd, F_SETFL, kept->status_flags) : 0;
}

static int renew_pipe(const struct inheritance *inheritance, int first)
{
    int ends[2];
    if (pipe(ends) < 0)
        return -1;
    AUTO(fd_drop) int reader = set_aside(ends[0]);
    AUTO(fd_drop) int writer = set_aside(ends[1]);
    for (int fd = first; fd < inheritance->end; fd++) {
        const struct kept_descriptor *kept = &inheritance->descriptors[fd];
        bool reads = kept->kind == KEPT_PIPE_READER;
        if ((!reads && kept->kind != KEPT_PIPE_WRITER) ||
            kept->inode != inheritance->descriptors[first].inode)
            continue;
        if (place(reads ? reader : writer, fd, kept) < 0 ||
            fd_write_all(writer, kept->bytes, kept->count) < 0)
            return -1;
    }
    return 0;
}

static int renew_descriptor(const struct inheritance *inheritance, int fd)
{
    const struct kept_descriptor *kept = &inheritance->descriptors[fd];
    AUTO(fd_drop) int fresh = -1;
    switch (kept->kind) {
    case KEPT_NONE:
        return 0;
    case KEPT_PIPE_READER:
    case KEPT_PIPE_WRITER:
        if (fcntl(fd, F_GETFD) >= 0)
            return 0;
        return errno == EBADF ? renew_pipe(inheritance, fd) : -1;
    case KEPT_EVENTFD:
        fresh = set_aside(eventfd((unsigned)kept->count, 0));
        break;
    case KEPT_EPOLL:
        fresh = set_aside(epoll_create1(0));
        break;
    case KEPT_FILE:
        fresh = set_aside(open(kept->path, kept->status_flags));
        if (kept->count > 0 && lseek(fresh, (off_t)kept->count, SEEK_SET) < 0)
            return -1;
        break;
    }
    return place(fresh, fd, kept);
}

int inheritance_renew(const struct inheritance *inheritance, struct error *err)
{
    for (int fd = FIRST_KEPT; fd < inheritance->end; fd++)
        if (renew_descriptor(inheritance, fd) < 0)
            return error_errno(err, "renew descriptor %d", fd);
    for (int fd = FIRST_KEPT; fd < inheritance->end; fd++) {
        const struct kept_descriptor *kept = &inheritance->descriptors[fd];
        for (size_t i = 0; kept->kind == KEPT_EPOLL && i < kept->count; i++) {
            struct epoll_event event = kept->watches[i].event;
            if (epoll_ctl(fd, EPOLL_CTL_ADD, kept->watches[i].fd, &event) < 0)
                return error_errno(err, "renew the event loop");
        }
    }
    return 0;
}
