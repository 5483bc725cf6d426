/* The file operation that reports changes to a folder, until the server hangs up. */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "guest/files/replacement.h"
#include "guest/files/tree.h"
#include "guest/service/file_job.h"

#define WATCHED_EVENTS                                                                             \
    (IN_CREATE | IN_MODIFY | IN_DELETE | IN_MOVE | IN_ATTRIB | IN_DELETE_SELF | IN_ONLYDIR |       \
     IN_EXCL_UNLINK)

struct watched_folder {
    int id;
    char *prefix; /* from the top; empty, or ending in a slash */
};

struct watch {
    struct file_job *job;
    int inotify;
    int top_id;
    size_t top_size; /* of the top's path and a slash */
    struct watched_folder *folders;
    size_t count;
    bool announces; /* what is found in a folder that has just appeared */
    uint32_t aside_cookie;
    bool aside_is_new;
};

static char *whole_path(const struct watch *watch, const char *path)
{
    return string_format("%.*s/%s", (int)watch->top_size - 1, watch->job->path, path);
}

static int report(struct watch *watch, enum file_change change, const char *path, struct error *err)
{
    if (watch->job->order.describes &&
        (change == FILE_CHANGE_CREATE || change == FILE_CHANGE_WRITE ||
         change == FILE_CHANGE_CHMOD)) {
        AUTO(string_drop) char *whole = whole_path(watch, path);
        (void)file_job_report_entry(watch->job, AT_FDCWD, whole, whole, err);
    }
    AUTO(buffer_drop) struct buffer payload = {0};
    buffer_add(&payload, &(uint8_t){change}, 1);
    buffer_add_text(&payload, path);
    return file_job_report(watch->job, REPORT_CHANGE, buffer_span(&payload), err);
}

static struct watched_folder *find_folder(const struct watch *watch, int id)
{
    for (size_t i = 0; i < watch->count; i++)
        if (watch->folders[i].id == id)
            return &watch->folders[i];
    return NULL;
}

/* Returns its id. */
static int add_folder(struct watch *watch, const char *path, bool is_top, struct error *err)
{
    int id =
        inotify_add_watch(watch->inotify, path, WATCHED_EVENTS | (is_top ? 0 : IN_DONT_FOLLOW));
    if (id < 0 && errno == ENOSPC)
        return error_set(err, EAGAIN, "the sandbox cannot watch so many folders; watch fewer");
    if (id < 0)
        return error_errno(err, "%.300s", path);
    if (!find_folder(watch, id))
        APPEND(watch->folders, watch->count) = (struct watched_folder){
            id, is_top ? string_format("%s", "") : string_format("%s/", path + watch->top_size)};
    return id;
}

static void forget_folders(struct watch *watch, const char *path)
{
    size_t size = strlen(path);
    for (size_t i = watch->count; i-- > 0;) {
        struct watched_folder *folder = &watch->folders[i];
        if (strncmp(folder->prefix, path, size) != 0 || folder->prefix[size] != '/')
            continue;
        (void)inotify_rm_watch(watch->inotify, folder->id);
        free(folder->prefix);
        *folder = watch->folders[--watch->count];
    }
}

/* A folder that has gone again, or that the user may not read, is no reason to stop. */
static int tolerate(int result)
{
    return result >= 0 || result == -ENOENT || result == -EACCES || result == -ENOTDIR ? 0 : result;
}

static int add_entry(void *context, const struct tree_entry *entry, struct error *err)
{
    struct watch *watch = context;
    if (span_starts_with(span_of(entry->name), ASIDE_PREFIX))
        return TREE_SKIP_CONTENTS;
    if (watch->announces &&
        report(watch, FILE_CHANGE_CREATE, entry->path + watch->top_size, err) < 0)
        return error_result(err);
    return S_ISDIR(entry->status.st_mode) ? tolerate(add_folder(watch, entry->path, false, err))
                                          : 0;
}

static int add_contents(struct watch *watch, const char *path, struct error *err)
{
    struct tree_visitor visitor = {.before = add_entry, .context = watch, .depth = FILE_MAX_DEPTH};
    return tolerate(tree_walk(path, &visitor, err));
}

static int note_arrival(struct watch *watch, const struct inotify_event *event, const char *path,
                        struct error *err)
{
    /* An upload arrives by a rename, but it is a write. */
    bool uploaded = (event->mask & IN_MOVED_TO) && event->cookie == watch->aside_cookie;
    if ((!uploaded || watch->aside_is_new) && report(watch, FILE_CHANGE_CREATE, path, err) < 0)
        return error_result(err);
    if (!(event->mask & IN_ISDIR))
        return uploaded ? report(watch, FILE_CHANGE_WRITE, path, err) : 0;
    if (watch->job->order.depth <= 1)
        return 0;
    AUTO(string_drop) char *whole = whole_path(watch, path);
    return tolerate(add_folder(watch, whole, false, err)) ?: add_contents(watch, whole, err);
}

static int note(struct watch *watch, const struct inotify_event *event, struct error *err)
{
    if (event->mask & IN_Q_OVERFLOW)
        return report(watch, FILE_CHANGE_OVERFLOW, "", err);
    if (event->wd == watch->top_id && (event->mask & (IN_DELETE_SELF | IN_IGNORED)))
        return error_set(err, ENOENT, "%.300s was removed", watch->job->path);
    const struct watched_folder *folder = find_folder(watch, event->wd);
    if (!folder || event->len == 0)
        return 0;
    if (span_starts_with(span_of(event->name), ASIDE_PREFIX)) {
        if (event->mask & IN_MOVED_FROM) {
            watch->aside_cookie = event->cookie;
            watch->aside_is_new = span_starts_with(span_of(event->name), ASIDE_NEW_PREFIX);
        }
        return 0;
    }
    /* The kernel's name for a file that has none, as an upload has not yet. */
    if ((event->mask & (IN_MODIFY | IN_ATTRIB)) && event->name[0] == '#' &&
        event->name[1 + strspn(event->name + 1, "0123456789")] == '\0')
        return 0;
    AUTO(string_drop) char *path = string_format("%s%s", folder->prefix, event->name);
    if (event->mask & (IN_CREATE | IN_MOVED_TO))
        return note_arrival(watch, event, path, err);
    if ((event->mask & IN_ISDIR) && (event->mask & (IN_DELETE | IN_MOVED_FROM)))
        forget_folders(watch, path);
    return report(watch,
                  event->mask & IN_MODIFY       ? FILE_CHANGE_WRITE
                  : event->mask & IN_DELETE     ? FILE_CHANGE_REMOVE
                  : event->mask & IN_MOVED_FROM ? FILE_CHANGE_RENAME
                                                : FILE_CHANGE_CHMOD,
                  path, err);
}

static int follow(struct watch *watch, struct error *err)
{
    for (;;) {
        struct pollfd watched[] = {{watch->job->channel, POLLIN, 0}, {watch->inotify, POLLIN, 0}};
        if (file_job_flush(watch->job, err) < 0)
            return error_result(err);
        if (poll(watched, COUNT(watched), -1) < 0 || watched[0].revents)
            return 0;
        _Alignas(struct inotify_event) char events[16 * KIB];
        ssize_t size = read(watch->inotify, events, sizeof events);
        for (ssize_t at = 0; at < size;) {
            const struct inotify_event *event = (const void *)(events + at);
            if (note(watch, event, err) < 0)
                return error_result(err);
            at += (ssize_t)(sizeof *event + event->len);
        }
    }
}

static int run_watch(struct watch *watch, struct error *err)
{
    struct file_job *job = watch->job;
    if (watch->inotify < 0)
        return error_set(err, EAGAIN, "the sandbox has too many watches; end one");
    watch->top_id = add_folder(watch, job->path, true, err);
    if (watch->top_id < 0 || (job->order.depth > 1 && add_contents(watch, job->path, err) < 0) ||
        file_job_stat(job, err) < 0)
        return error_result(err);
    watch->announces = true;
    return follow(watch, err);
}

int file_job_watch(struct file_job *job, struct error *err)
{
    AUTO(fd_drop) int inotify = inotify_init1(IN_CLOEXEC);
    struct watch watch = {.job = job,
                          .inotify = inotify,
                          .top_size = strlen(job->path) + (strcmp(job->path, "/") != 0)};
    int result = run_watch(&watch, err);
    for (size_t i = 0; i < watch.count; i++)
        free(watch.folders[i].prefix);
    free(watch.folders);
    return result;
}
