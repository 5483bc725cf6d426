#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "guest/file_protocol.h"
#include "guest/files/tar.h"
#include "guest/files/tree.h"

#define CHUNK (64 * KIB)

struct packer {
    struct tar_sink sink;
    struct buffer out;
};

static int flush(struct packer *packer, struct error *err)
{
    int result = packer->sink.write(packer->sink.context, buffer_span(&packer->out), err);
    buffer_truncate(&packer->out, 0);
    return result;
}

static void add_zeros(struct buffer *out, size_t count)
{
    memset(buffer_reserve(out, count), 0, count);
    buffer_commit(out, count);
}

/* In octal if it fits, and otherwise in base 256 behind a flag. */
static void set_number(char *field, size_t size, uint64_t value)
{
    bool octal = value >> (3 * (size - 1)) == 0;
    for (size_t i = size - octal; i > 0; value >>= octal ? 3 : 8)
        field[--i] = (char)(octal ? '0' + (value & 7) : value & 0xFF);
    if (!octal)
        field[0] = (char)0x80;
}

static void add_header(struct buffer *out, enum tar_type type, const char *name, const char *target,
                       const struct stat *status)
{
    struct tar_header header = {.type = (char)type, .magic = "ustar  "};
    memcpy(header.name, name, strnlen(name, sizeof header.name));
    memcpy(header.target, target, strnlen(target, sizeof header.target));
    set_number(header.mode, sizeof header.mode, status->st_mode & 07777);
    set_number(header.uid, sizeof header.uid, status->st_uid);
    set_number(header.gid, sizeof header.gid, status->st_gid);
    set_number(header.size, sizeof header.size,
               type == TAR_FOLDER || type == TAR_SYMLINK ? 0 : (uint64_t)status->st_size);
    set_number(header.modified, sizeof header.modified,
               status->st_mtime > 0 ? (uint64_t)status->st_mtime : 0);
    set_number(header.checksum, sizeof header.checksum, tar_checksum(&header));
    buffer_add(out, &header, sizeof header);
}

static void add_long_text(struct buffer *out, enum tar_type type, const char *text)
{
    size_t size = strlen(text) + 1;
    if (size <= sizeof((struct tar_header){0}).name)
        return;
    add_header(out, type, "././@LongLink", "", &(struct stat){.st_size = (off_t)size});
    buffer_add(out, text, size);
    add_zeros(out, tar_padding(size));
}

static void add_entry(struct buffer *out, enum tar_type type, const char *name, const char *target,
                      const struct stat *status)
{
    add_long_text(out, TAR_LONG_TARGET, target);
    add_long_text(out, TAR_LONG_NAME, name);
    add_header(out, type, name, target, status);
}

static int add_file(struct packer *packer, const struct tree_entry *entry, struct error *err)
{
    /* O_NONBLOCK, since a FIFO may have taken the file's place. */
    AUTO(fd_drop)
    int file = openat(entry->folder, entry->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    if (file < 0 || fstat(file, &status) < 0)
        return errno == ENOENT ? 0 : error_errno(err, "%.300s", entry->path);
    if (!S_ISREG(status.st_mode))
        return 0;
    add_entry(&packer->out, TAR_FILE, entry->relative, "", &status);
    for (uint64_t left = (uint64_t)status.st_size; left > 0;) {
        ssize_t got = read(file, buffer_reserve(&packer->out, CHUNK), left < CHUNK ? left : CHUNK);
        if (got < 0)
            return error_errno(err, "%.300s", entry->path);
        if (got == 0)
            return error_set(err, EIO, "%.300s shrank while it was being read; try again",
                             entry->path);
        buffer_commit(&packer->out, (size_t)got);
        left -= (uint64_t)got;
        if (packer->out.size >= CHUNK && flush(packer, err) < 0)
            return error_result(err);
    }
    add_zeros(&packer->out, tar_padding((uint64_t)status.st_size));
    return 0;
}

static bool is_kernel_view(const struct tree_entry *entry)
{
    AUTO(fd_drop) int folder = openat(entry->folder, entry->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct statfs system;
    return fstatfs(folder, &system) == 0 &&
           (system.f_type == PROC_SUPER_MAGIC || system.f_type == SYSFS_MAGIC);
}

static int pack_entry(void *context, const struct tree_entry *entry, struct error *err)
{
    struct packer *packer = context;
    if (packer->out.size >= CHUNK && flush(packer, err) < 0)
        return error_result(err);
    if (S_ISREG(entry->status.st_mode))
        return add_file(packer, entry, err);
    if (S_ISDIR(entry->status.st_mode)) {
        AUTO(string_drop) char *name = string_format("%s/", entry->relative);
        add_entry(&packer->out, TAR_FOLDER, name, "", &entry->status);
        return is_kernel_view(entry) ? TREE_SKIP_CONTENTS : 0;
    }
    char target[PATH_MAX] = "";
    if (S_ISLNK(entry->status.st_mode) &&
        readlinkat(entry->folder, entry->name, target, sizeof target - 1) > 0)
        add_entry(&packer->out, TAR_SYMLINK, entry->relative, target, &entry->status);
    return 0;
}

int tar_pack(const char *folder, struct tar_sink sink, struct error *err)
{
    struct packer packer = {.sink = sink};
    struct tree_visitor visitor = {
        .before = pack_entry, .context = &packer, .depth = FILE_MAX_DEPTH, .whole = true};
    int result = tree_walk(folder, &visitor, err);
    if (result == 0) {
        add_zeros(&packer.out, 2 * TAR_BLOCK);
        result = flush(&packer, err);
    }
    buffer_drop(&packer.out);
    return result;
}
