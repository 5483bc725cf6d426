/*
 * libcurl drives a transfer and the tar code drives itself, so they meet at a pipe, in two threads.
 */
#include "cli/transfer.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/remote.h"
#include "guest/files/replacement.h"
#include "guest/files/tar.h"
#include "guest/files/tree.h"

#define MAX_WARNINGS 20

struct archiver {
    pthread_t thread;
    const char *folder;
    int fd; /* the thread closes it */
    unsigned long skipped;
    struct error failure;
};

int transfer_upload_file(const struct settings *settings, const char *route, FILE *file,
                         struct error *err)
{
    AUTO(buffer_drop) struct buffer reply = {0};
    struct remote_request request = {.method = "PUT", .path = route, .upload = file};
    return remote_call(settings, &request, &reply, err);
}

static int write_piece(void *fd, struct span bytes, struct error *err)
{
    return fd_write_all(*(int *)fd, bytes.data, bytes.size) < 0 ? error_errno(err, "write") : 0;
}

int transfer_download_stream(const struct settings *settings, const char *route, int fd,
                             struct error *err)
{
    return remote_download(settings, route, write_piece, &fd, err);
}

int transfer_download_file(const struct settings *settings, const char *route, const char *path,
                           mode_t mode, struct error *err)
{
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) {
        AUTO(fd_drop) int device = open(path, O_WRONLY | O_NOCTTY | O_CLOEXEC);
        return device < 0 ? error_errno(err, "%.300s", path)
                          : transfer_download_stream(settings, route, device, err);
    }
    AUTO(string_drop) char *resolved = exists ? realpath(path, NULL) : NULL;
    struct span name;
    AUTO(string_drop) char *parent = span_copy(path_parent(span_of(resolved ?: path), &name));
    AUTO(fd_drop) int folder = open(*parent ? parent : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO(replacement_drop) struct replacement aside = REPLACEMENT_NONE;
    if (folder < 0)
        return error_errno(err, "%.300s", parent);
    if (replacement_begin(&aside, folder, !exists, err) < 0)
        return error_context(err, "%.300s", path);
    if (transfer_download_stream(settings, route, aside.file, err) < 0)
        return error_result(err);
    mode_t mask = umask(0);
    (void)umask(mask);
    if (fchmod(aside.file, 0777 & (exists ? old.st_mode : mode & ~mask)) < 0)
        return error_errno(err, "%.300s", path);
    return replacement_commit(&aside, name.data, err) < 0 ? error_context(err, "%.300s", path) : 0;
}

static void *pack(void *context)
{
    struct archiver *archiver = context;
    struct error err;
    if (tar_pack(archiver->folder, (struct tar_sink){write_piece, &archiver->fd}, &err) < 0)
        archiver->failure = err;
    fd_drop(&archiver->fd);
    return NULL;
}

static ssize_t read_piece(void *fd, void *bytes, size_t size, struct error *err)
{
    ssize_t got = TEMP_FAILURE_RETRY(read(*(int *)fd, bytes, size));
    return got < 0 ? error_errno(err, "read") : got;
}

static void warn_of_skipped(void *context, const char *name, const char *why)
{
    struct archiver *archiver = context;
    if (++archiver->skipped <= MAX_WARNINGS)
        log_warning("left out %.300s: %s", name, why);
}

static void *unpack(void *context)
{
    struct archiver *archiver = context;
    struct tar_destination destination = {
        .folder = archiver->folder, .skipped = warn_of_skipped, .context = archiver};
    struct error err;
    if (tar_unpack((struct tar_source){read_piece, &archiver->fd}, &destination, &err) < 0)
        archiver->failure = err;
    fd_drop(&archiver->fd);
    if (archiver->skipped > MAX_WARNINGS)
        log_warning("left out %lu more", archiver->skipped - MAX_WARNINGS);
    return NULL;
}

/* Returns our end of the pipe. */
static int start_archiver(struct archiver *archiver, bool packs, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "create a pipe");
    AUTO(fd_drop) int ours = ends[!packs];
    archiver->fd = ends[packs];
    errno = pthread_create(&archiver->thread, NULL, packs ? pack : unpack, archiver);
    if (errno == 0)
        return fd_take(&ours);
    fd_drop(&archiver->fd);
    return error_errno(err, "start a thread");
}

static int send_folder(const struct settings *settings, struct remote_request request,
                       const char *folder, struct buffer *reply, struct error *err)
{
    struct archiver archiver = {.folder = folder};
    int ours = start_archiver(&archiver, true, err);
    if (ours < 0)
        return ours;
    request.upload = fdopen(ours, "r");
    if (!request.upload)
        abort();
    int result = remote_call(settings, &request, reply, err);
    (void)fclose(request.upload);
    (void)pthread_join(archiver.thread, NULL);
    /* When one side fails the other sees only that it has gone. */
    if (archiver.failure.code == 0 || archiver.failure.code == EPIPE)
        return result;
    return error_set(err, EIO, "%s", archiver.failure.text);
}

int transfer_upload_folder(const struct settings *settings, const char *route, const char *folder,
                           struct error *err)
{
    return send_folder(settings, (struct remote_request){.method = "PUT", .path = route}, folder,
                       NULL, err);
}

int transfer_post_folder(const struct settings *settings, const char *route, const char *folder,
                         struct buffer *reply, struct error *err)
{
    return send_folder(settings, (struct remote_request){.path = route}, folder, reply, err);
}

int transfer_download_folder(const struct settings *settings, const char *route, const char *folder,
                             struct error *err)
{
    struct archiver archiver = {.folder = folder};
    int ours = start_archiver(&archiver, false, err);
    if (ours < 0)
        return ours;
    int result = transfer_download_stream(settings, route, ours, err);
    fd_drop(&ours);
    (void)pthread_join(archiver.thread, NULL);
    if (archiver.failure.code == 0 || (result < 0 && result != -EPIPE))
        return result;
    return error_set(err, EIO, "%s", archiver.failure.text);
}
