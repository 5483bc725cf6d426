#include "engine/upload.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "base/work.h"

#define UNFINISHED "unfinished-"

static char *unfinished_name(const struct upload *upload)
{
    return string_format(UNFINISHED "%s", upload->id.text);
}

static bool is_upload_of(const struct key *key, struct span name)
{
    if (name.size < ID_SIZE)
        return false;
    AUTO(string_drop) char *expected = key_file_name(key, (struct span){name.data, ID_SIZE});
    return span_is(name, expected);
}

static void make_room(int shelf, const struct key *owner)
{
    AUTO(buffer_drop) struct buffer listing = {0};
    folder_list(shelf, &listing);
    struct span names = buffer_span(&listing);
    const char *oldest = NULL;
    time_t oldest_time = 0;
    size_t count = 0;
    for (struct span name; span_split(&names, '\0', &name);) {
        struct stat status;
        if (!is_upload_of(owner, name) || fstatat(shelf, name.data, &status, 0) < 0)
            continue;
        if (count++ == 0 || status.st_mtime < oldest_time) {
            oldest = name.data;
            oldest_time = status.st_mtime;
        }
    }
    if (count >= MAX_UPLOADS)
        (void)unlink_in_background(shelf, oldest);
}

struct upload upload_begin(const struct store *store, const struct key *owner,
                           const struct id *node_prefix, unsigned max_mb)
{
    struct upload upload = {
        .store = store, .owner = owner, .max_mb = max_mb, .id = id_generate(node_prefix)};
    AUTO(string_drop) char *name = unfinished_name(&upload);
    upload.file =
        openat(store->shelves[SHELF_UPLOADS], name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (upload.file < 0 || fchmod(upload.file, 0644) < 0)
        (void)error_errno(&upload.fault, "store the upload");
    return upload;
}

void upload_watch(struct upload *upload, struct event_base *loop, void (*progressed)(void *context),
                  void *context)
{
    upload->appender = appender_new(loop, upload->file, progressed, context);
}

static void note_failure(struct upload *upload)
{
    int failure = appender_failure(upload->appender);
    if (failure && !upload->fault.code)
        (void)error_set(&upload->fault, failure, "store the upload: %s", strerror(failure));
}

static void write_gathered(struct upload *upload)
{
    if (upload->fault.code == 0 &&
        store_check_archive(upload->store, upload->size, upload->max_mb, &upload->fault) == 0) {
        struct appendage batch = appendage_of(&upload->gathered);
        appender_add(upload->appender, &batch, 1);
    }
    buffer_drop(&upload->gathered);
    note_failure(upload);
}

bool upload_add(struct upload *upload, struct span bytes)
{
    unsigned quota = upload->owner->terms.quotas[TALLY_SANDBOX_DISK_MB];
    upload->size += bytes.size;
    if (upload->fault.code == 0 && upload->size > (uint64_t)quota * MIB)
        (void)error_set(&upload->fault, EFBIG,
                        "the archive is over the quota sandbox_disk_mb of the key %s, which is %u",
                        upload->owner->name, quota);
    if (upload->fault.code == 0)
        buffer_add_span(&upload->gathered, bytes);
    if (upload->gathered.size >= UPLOAD_BATCH_SIZE)
        write_gathered(upload);
    return appender_backlog(upload->appender) < 2 * UPLOAD_BATCH_SIZE;
}

int upload_finish(struct upload *upload, struct error *err)
{
    int shelf = upload->store->shelves[SHELF_UPLOADS];
    AUTO(string_drop) char *name = unfinished_name(upload);
    write_gathered(upload);
    appender_flush(upload->appender);
    note_failure(upload);
    *err = upload->fault;
    (void)store_explain_failure(upload->store, err);
    if (err->code != 0)
        return error_result(err);
    if (upload->size == 0)
        return error_set(err, EINVAL, "the body is empty; send the bytes of an archive");
    make_room(shelf, upload->owner);
    AUTO(string_drop) char *lasting = key_file_name(upload->owner, span_of(upload->id.text));
    return renameat(shelf, name, shelf, lasting) < 0 ? error_errno(err, "store the upload") : 0;
}

void upload_drop(struct upload *upload)
{
    AUTO(string_drop) char *name = unfinished_name(upload);
    appender_drop(&upload->appender);
    buffer_drop(&upload->gathered);
    fd_drop(&upload->file);
    (void)unlink_in_background(upload->store->shelves[SHELF_UPLOADS], name);
}

/* With NULL, every file. */
static void delete_files(const struct store *store, const struct key *owner)
{
    AUTO(buffer_drop) struct buffer listing = {0};
    folder_list(store->shelves[SHELF_UPLOADS], &listing);
    struct span names = buffer_span(&listing);
    for (struct span name; span_split(&names, '\0', &name);)
        if (!owner || is_upload_of(owner, name))
            (void)unlinkat(store->shelves[SHELF_UPLOADS], name.data, 0);
}

void upload_delete_all(const struct store *store)
{
    delete_files(store, NULL);
}

void upload_delete_all_of(const struct store *store, const struct key *key)
{
    delete_files(store, key);
}
