#include "engine/store.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "base/random.h"
#include "isolation/isolation.h"

#define OPEN_FOLDER (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
/* Guests that are root have a uid of their own. No other user gets past the store's own mode. */
#define SHARED_WITH_GUESTS 0777
#define SPACE_ADVICE "free some, as by deleting sandboxes and snapshots, or with `hutch env prune`"

const char *const shelf_names[SHELF_COUNT] = {"environments", "layers",     "packages",
                                              "drafts",       "disks",      "uploads",
                                              "agent-runs",   "recordings", "keys"};

static int make_folder(int parent, const char *name, mode_t mode, uid_t user, gid_t group,
                       struct error *err)
{
    AUTO(fd_drop) int folder = -1;
    if ((mkdirat(parent, name, 0700) < 0 && errno != EEXIST) ||
        (folder = openat(parent, name, OPEN_FOLDER)) < 0 || fchown(folder, user, group) < 0 ||
        fchmod(folder, mode) < 0)
        return error_errno(err, "make the folder %s", name);
    return fd_take(&folder);
}

static int open_data_dir(const char *path, struct error *err)
{
    if (!path)
        return error_set(err, ENOENT,
                         "there is no home folder; name a data folder with --data-dir");
    AUTO(string_drop) char *slashed = string_format("%s/", path);
    if (file_make_parents(AT_FDCWD, slashed, 0700, err) < 0)
        return error_result(err);
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return folder < 0 ? error_errno(err, "open %s", path) : folder;
}

int store_open_interpreters(const char *data_dir, struct error *err)
{
    AUTO(fd_drop) int parent = open_data_dir(data_dir, err);
    return parent < 0 ? parent : make_folder(parent, INTERPRETERS_FOLDER, 0755, -1, -1, err);
}

static int create(struct store *store, const char *data_dir, uid_t owner, struct error *err)
{
    if ((store->data_dir = open_data_dir(data_dir, err)) < 0 ||
        (store->interpreters = store_open_interpreters(data_dir, err)) < 0 ||
        (store->folder = make_folder(store->data_dir, STORE_FOLDER,
                                     owner == (uid_t)-1 ? 0700 : 0750, -1, owner, err)) < 0)
        return error_result(err);
    for (enum shelf shelf = 0; shelf < SHELF_COUNT; shelf++) {
        mode_t mode = shelf == SHELF_DRAFTS || shelf == SHELF_DISKS ? SHARED_WITH_GUESTS : 0755;
        store->shelves[shelf] =
            make_folder(store->folder, shelf_names[shelf], mode, owner, owner, err);
        if (store->shelves[shelf] < 0)
            return error_result(err);
    }
    return 0;
}

int store_open(struct store *store, const char *data_dir, enum store_use use, uid_t owner,
               struct error *err)
{
    *store = (struct store){.use = use, .data_dir = -1, .folder = -1, .interpreters = -1};
    for (enum shelf shelf = 0; shelf < SHELF_COUNT; shelf++)
        store->shelves[shelf] = -1;
    if (use != STORE_READ && create(store, data_dir, owner, err) < 0)
        return error_context(err, "cannot use the data folder (choose another with --data-dir)");
    if (use == STORE_SERVE) {
        folder_remove_drafts(store->shelves[SHELF_ENVIRONMENTS]);
        folder_remove_drafts(store->shelves[SHELF_KEYS]);
    }
    if (use == STORE_READ && data_dir) {
        store->data_dir = open(data_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        store->interpreters = openat(store->data_dir, INTERPRETERS_FOLDER, OPEN_FOLDER);
        store->folder = openat(store->data_dir, STORE_FOLDER, OPEN_FOLDER);
        for (enum shelf shelf = 0; shelf < SHELF_COUNT; shelf++)
            store->shelves[shelf] = openat(store->folder, shelf_names[shelf], OPEN_FOLDER);
    }
    /* Tells other processes that we may be running something from it. */
    (void)flock(store->folder, LOCK_SH);
    return 0;
}

void store_drop(struct store *store)
{
    for (enum shelf shelf = 0; shelf < SHELF_COUNT; shelf++)
        fd_drop(&store->shelves[shelf]);
    fd_drop(&store->interpreters);
    fd_drop(&store->folder);
    fd_drop(&store->data_dir);
}

int store_lock(const struct store *store, struct error *err)
{
    if (store->use == STORE_SERVE)
        return 0;
    if (flock(store->data_dir, LOCK_SH | LOCK_NB) < 0)
        return error_set(err, EBUSY, "a server is starting on this data folder; try again");
    /* While we wait we run nothing, and should not keep the other command from tidying up. */
    (void)flock(store->folder, LOCK_UN);
    if (flock(store->shelves[SHELF_ENVIRONMENTS], LOCK_EX) < 0 || flock(store->folder, LOCK_SH) < 0)
        return error_errno(err, "lock the store");
    return 0;
}

int store_read_record(const struct store *store, const char *file, struct record *out,
                      struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    if (file_read(store->shelves[SHELF_ENVIRONMENTS], file, 64 * MIB, &text, err) < 0 ||
        record_read(span_without_bom(buffer_span(&text)), out, err) < 0)
        return error_result(err);
    AUTO(string_drop) char *expected = string_format("%s.json", out->name);
    return span_is(span_of(file), expected)
               ? 0
               : error_set(err, EBADMSG, "it holds the record of %s", out->name);
}

int store_write_record(const struct store *store, const struct record *record, struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    AUTO(string_drop) char *file = string_format("%s.json", record->name);
    record_write(&text, record);
    return file_replace(store->shelves[SHELF_ENVIRONMENTS], file, buffer_span(&text), 0644, err);
}

int store_delete_record(const struct store *store, const char *name, struct error *err)
{
    AUTO(string_drop) char *file = string_format("%s.json", name);
    int shelf = store->shelves[SHELF_ENVIRONMENTS];
    if ((unlinkat(shelf, file, 0) < 0 && errno != ENOENT) || fsync(shelf) < 0)
        return error_errno(err, "delete %s", file);
    return 0;
}

static char *new_id(void)
{
    struct buffer id = {0};
    random_add_hex(&id, FOLDER_ID_SIZE);
    return id.data;
}

char *store_make_folder(const struct store *store, enum shelf shelf, struct error *err)
{
    char *id = new_id();
    AUTO(fd_drop)
    int draft = make_folder(store->shelves[shelf], id, SHARED_WITH_GUESTS, -1, -1, err);
    AUTO(fd_drop)
    int content =
        draft < 0 ? -1 : make_folder(draft, DRAFT_CONTENT, SHARED_WITH_GUESTS, -1, -1, err);
    if (content < 0)
        string_drop(&id);
    return id;
}

bool store_has(const struct store *store, enum shelf shelf, const char *path)
{
    AUTO(fd_drop) int found = file_open_beneath(store->shelves[shelf], path, O_PATH | O_DIRECTORY);
    return found >= 0;
}

int store_discard(const struct store *store, enum shelf shelf, const char *name)
{
    AUTO(string_drop) char *id = new_id();
    return renameat(store->shelves[shelf], name, store->shelves[SHELF_DRAFTS], id);
}

int store_discard_unlisted(const struct store *store, enum shelf shelf, struct span kept,
                           struct error *err)
{
    AUTO(buffer_drop) struct buffer listing = {0};
    int result = flock(store->folder, LOCK_EX | LOCK_NB) < 0
                     ? error_set(err, EBUSY, "another Hutch command is using the store; try again")
                     : 0;
    folder_list(store->shelves[shelf], &listing);
    struct span names = buffer_span(&listing);
    for (struct span name; result >= 0 && span_split(&names, '\0', &name);) {
        if (span_has_entry(kept, name.data))
            continue;
        result = store_discard(store, shelf, name.data) < 0
                     ? error_errno(err, "discard %s/%s", shelf_names[shelf], name.data)
                     : result + 1;
    }
    (void)flock(store->folder, LOCK_SH);
    return result;
}

uint64_t store_free_bytes(const struct store *store)
{
    struct statvfs disk;
    return fstatvfs(store->folder, &disk) < 0 ? 0 : (uint64_t)disk.f_bavail * disk.f_frsize;
}

int store_check_archive(const struct store *store, uint64_t size, unsigned max_mb,
                        struct error *err)
{
    if (size > (uint64_t)max_mb * MIB)
        return error_set(err, EFBIG,
                         "the archive is larger than %u MiB; raise the setting install.disk_mb",
                         max_mb);
    return store_check_space(store, err);
}

int store_check_space(const struct store *store, struct error *err)
{
    struct statvfs disk;
    if (fstatvfs(store->folder, &disk) < 0 ||
        (uint64_t)disk.f_bavail * disk.f_frsize < FREE_SPACE_FLOOR)
        return error_set(err, ENOSPC,
                         "the data folder's disk has under %zu MiB left; " SPACE_ADVICE,
                         FREE_SPACE_FLOOR / MIB);
    /* Btrfs, among others, has no fixed number of them, and reports none. */
    if (disk.f_files > 0 && disk.f_favail < FREE_INODE_FLOOR)
        return error_set(err, ENOSPC,
                         "the data folder's disk has under %d inodes left; " SPACE_ADVICE,
                         FREE_INODE_FLOOR);
    return 0;
}

bool store_explain_failure(const struct store *store, struct error *failure)
{
    /* A tool in a sandbox can only quote the C library. */
    bool lacked_room = failure->code == ENOSPC || strstr(failure->text, "No space left on device");
    return lacked_room && store_check_space(store, failure) < 0;
}
