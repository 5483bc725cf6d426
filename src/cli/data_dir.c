#include "cli/data_dir.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "engine/keys.h"
#include "net/listener.h"

#define KEY_FILE "api-key"
/* Keeps the socket's inode between servers, so that one can start on a full disk. */
#define SPARE_FILE ".spare"

int data_dir_claim(const char *path, struct error *err)
{
    if (!path)
        return error_set(err, ENOENT,
                         "there is no home folder; name a data folder with --data-dir");
    AUTO(string_drop) char *slashed = string_format("%s/", path);
    if (file_make_parents(AT_FDCWD, slashed, 0700, err) < 0)
        return error_context(err, "cannot use the data folder (choose another with --data-dir)");
    AUTO(fd_drop) int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return error_errno(err, "cannot open the data folder %s", path);
    if (flock(folder, LOCK_EX | LOCK_NB) < 0)
        return error_set(err, EBUSY,
                         "another server is using %s, or `hutch env` is; stop it, or give this one "
                         "its own --data-dir",
                         path);
    return fd_take(&folder);
}

static int generate_key(int folder, struct error *err)
{
    AUTO(buffer_drop) struct buffer key = {0};
    secret_generate(&key);
    buffer_add_text(&key, "\n");
    return file_replace(folder, KEY_FILE, buffer_span(&key), 0600, err);
}

int data_dir_key(int folder, const char *path, struct buffer *key, struct error *err)
{
    AUTO(buffer_drop) struct buffer stored = {0};
    struct stat status;
    bool exists = fstatat(folder, KEY_FILE, &status, 0) == 0;
    if (exists && (status.st_uid != geteuid() || status.st_mode & 077))
        return error_set(err, EPERM,
                         "others may know the key in %s/" KEY_FILE
                         "; delete it, or make it yours with mode 600",
                         path);
    if ((!exists && generate_key(folder, err) < 0) ||
        file_read(folder, KEY_FILE, 4 * KIB, &stored, err) < 0)
        return error_context(err, "%s", path);
    buffer_add_span(key, span_trim(span_without_bom(buffer_span(&stored))));
    return key->size > 0 ? 0
                         : error_set(err, EINVAL,
                                     "%s/" KEY_FILE " is empty; delete it to get a new key", path);
}

int data_dir_with_socket(const char *path)
{
    AUTO(fd_drop) int folder = path ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    struct stat status;
    if (fstatat(folder, LOCAL_SOCKET, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        !S_ISSOCK(status.st_mode) || status.st_uid != geteuid())
        return -1;
    return fd_take(&folder);
}

int data_dir_listen(int folder, struct error *err)
{
    (void)unlinkat(folder, SPARE_FILE, 0);
    return listen_unix(folder, LOCAL_SOCKET, err);
}

void data_dir_stop_listening(int folder)
{
    if (unlinkat(folder, LOCAL_SOCKET, 0) == 0)
        (void)mknodat(folder, SPARE_FILE, S_IFREG | 0600, 0);
}
