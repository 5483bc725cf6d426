#include "base/fd.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/kernel.h"

void fd_drop(int *fd)
{
    int saved_errno = errno;
    if (*fd >= 0)
        (void)close(*fd);
    *fd = -1;
    errno = saved_errno;
}

int fd_take(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

int fd_write_all(int fd, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, (const char *)bytes + done, size - done);
        if (written < 0 && errno != EINTR)
            return -1;
        done += written > 0 ? (size_t)written : 0;
    }
    return 0;
}

int fd_set_nonblocking(int fd)
{
    int flags = fcntl(fd, F_GETFL);
    return flags < 0 ? -1 : fcntl(fd, F_SETFL, flags | O_NONBLOCK);
}

int fd_close_range(unsigned first, unsigned last)
{
    return (int)syscall(SYS_close_range, first, last, 0);
}

int fd_arrange(const int *from, const int *to, size_t count)
{
    uint64_t wanted = 0;
    for (size_t i = 0; i < count; i++)
        wanted |= 1ULL << to[i];

    /* A source that sits on some target's number steps aside first. */
    int sources[FD_ARRANGE_MAX];
    for (size_t i = 0; i < count; i++) {
        sources[i] = from[i];
        while (sources[i] >= 0 && sources[i] < 64 && (wanted >> sources[i] & 1))
            sources[i] = fcntl(sources[i], F_DUPFD_CLOEXEC, 0);
        if (sources[i] < 0)
            return -1;
    }
    for (size_t i = 0; i < count; i++)
        if (dup2(sources[i], to[i]) < 0)
            return -1;

    unsigned gap = 0;
    for (unsigned fd = 0; fd < 64; fd++) {
        if (!(wanted >> fd & 1))
            continue;
        if (gap < fd && fd_close_range(gap, fd - 1) < 0)
            return -1;
        gap = fd + 1;
    }
    return fd_close_range(gap, INT_MAX); /* older gVisor refuses a higher number */
}

static int open_resolving(int folder, const char *path, int flags, uint64_t resolve)
{
    struct open_how how = {.flags = (unsigned)flags | O_CLOEXEC, .resolve = resolve};
    return (int)syscall(SYS_openat2, folder, path, &how, sizeof how);
}

int file_open_beneath(int folder, const char *path, int flags)
{
    return open_resolving(folder, path, flags, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
}

int file_open_within(int folder, const char *path, int flags)
{
    return open_resolving(folder, path, flags, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS);
}

int fd_read_all(int fd, size_t limit, struct buffer *out, struct error *err)
{
    for (;;) {
        ssize_t got = read(fd, buffer_reserve(out, 16 * KIB), 16 * KIB);
        if (got == 0)
            return 0;
        if (got < 0 && errno != EINTR)
            return error_errno(err, "read");
        buffer_commit(out, got > 0 ? (size_t)got : 0);
        if (out->size > limit)
            return error_set(err, EFBIG, "larger than the limit of %zu KiB", limit / KIB);
    }
}

int file_read(int directory, const char *path, size_t limit, struct buffer *out, struct error *err)
{
    AUTO(fd_drop) int fd = openat(directory, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return error_errno(err, "open %s", path);
    if (fd_read_all(fd, limit, out, err) < 0)
        return error_context(err, "%s", path);
    return 0;
}

#define DRAFT_SUFFIX ".new"

int file_replace(int directory, const char *name, struct span content, mode_t mode,
                 struct error *err)
{
    AUTO(fd_drop) int current = directory == AT_FDCWD ? open(".", O_RDONLY | O_CLOEXEC) : -1;
    directory = directory == AT_FDCWD ? current : directory;
    char draft[NAME_MAX + 1];
    (void)snprintf(draft, sizeof draft, ".%s" DRAFT_SUFFIX, name);
    (void)unlinkat(directory, draft, 0);
    AUTO(fd_drop)
    int file = openat(directory, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0 || fchmod(file, mode) < 0 || fd_write_all(file, content.data, content.size) < 0 ||
        fsync(file) < 0 || renameat(directory, draft, directory, name) < 0 || fsync(directory) < 0)
        return error_errno(err, "write %s", name);
    return 0;
}

static int is_draft(const struct dirent *entry)
{
    return entry->d_name[0] == '.' && span_ends_with_any_case(span_of(entry->d_name), DRAFT_SUFFIX);
}

void folder_remove_drafts(int folder)
{
    struct dirent **entries = NULL;
    int count = scandirat(folder, ".", &entries, is_draft, NULL);
    for (int i = 0; i < count; i++) {
        (void)unlinkat(folder, entries[i]->d_name, 0);
        free(entries[i]);
    }
    free(entries);
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

int folder_list(int folder, struct buffer *names)
{
    struct dirent **entries = NULL;
    int count = scandirat(folder, ".", &entries, is_visible, alphasort);
    for (int i = 0; i < count; i++) {
        buffer_add_entry(names, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return count < 0 ? -1 : 0;
}

bool path_was_absent(void)
{
    return errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == ENAMETOOLONG;
}

struct span file_peek(int directory, const char *path, char *text, size_t capacity)
{
    AUTO(fd_drop) int fd = openat(directory, path, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd < 0 ? 0 : read(fd, text, capacity - 1);
    size_t size = got > 0 ? (size_t)got : 0;
    text[size] = '\0';
    return (struct span){text, size};
}

int file_set(int directory, const char *path, struct error *err, const char *format, ...)
{
    char value[128];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(value, sizeof value, format, arguments);
    va_end(arguments);
    AUTO(fd_drop) int fd = openat(directory, path, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || fd_write_all(fd, value, strlen(value)) < 0)
        return error_errno(err, "write %s", path);
    return 0;
}

uint64_t text_field(struct span text, const char *key, int base)
{
    for (struct span line; span_split(&text, '\n', &line);)
        if (span_starts_with(line, key))
            return strtoull(line.data + strlen(key), NULL, base);
    return 0;
}

int file_make_parents(int directory, const char *path, mode_t mode, struct error *err)
{
    char partial[PATH_MAX];
    if (strlen(path) >= sizeof partial)
        return error_set(err, ENAMETOOLONG, "the path %.80s... is too long", path);
    for (size_t i = 0; path[i]; i++) {
        partial[i] = '\0';
        if (path[i] == '/' && i > 0 && mkdirat(directory, partial, mode) < 0 && errno != EEXIST)
            return error_errno(err, "make the folder %s", partial);
        partial[i] = path[i];
    }
    return 0;
}

bool path_is_program(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

bool path_is_within(const char *path, const char *folder)
{
    size_t size = strlen(folder);
    if (size == 1 && folder[0] == '/')
        return true;
    return strncmp(path, folder, size) == 0 && (path[size] == '/' || path[size] == '\0');
}
