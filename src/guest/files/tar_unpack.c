#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "guest/files/replacement.h"
#include "guest/files/tar.h"
#include "guest/files/tree.h"

#define CHUNK (64 * KIB)

struct unpacker {
    const struct tar_destination *destination;
    struct tar_reader reader;
    struct sync_batch *batch;
    bool trusted;
    mode_t allowed_modes;
    int top;
    struct buffer chunk;
};

/* Where an entry goes. */
struct place {
    struct buffer path; /* relative, and with no empty, "." or ".." part */
    unsigned depth;
    int folder;
    const char *name;
};

static void place_drop(struct place *place)
{
    buffer_drop(&place->path);
    fd_drop(&place->folder);
}

static int place_find(const struct unpacker *unpacker, struct span name, struct place *place,
                      struct error *err)
{
    for (struct span part; span_split(&name, '/', &part);) {
        if (span_is(part, ".."))
            return error_set(err, EBADMSG, "a name in an archive may not hold \"..\"");
        if (part.size == 0 || span_is(part, "."))
            continue;
        if (place->depth++ > 0)
            buffer_add_text(&place->path, "/");
        buffer_add_span(&place->path, part);
    }
    struct span last;
    struct span parent = path_parent(buffer_span(&place->path), &last);
    place->name = last.data;
    place->folder =
        tree_make_folders(unpacker->top, parent, unpacker->trusted, unpacker->batch, err);
    return place->folder < 0 ? error_result(err) : 0;
}

static int skip(const struct unpacker *unpacker, const char *why)
{
    const struct tar_destination *destination = unpacker->destination;
    if (destination->skipped)
        destination->skipped(destination->context, buffer_text(&unpacker->reader.name), why);
    return 0;
}

static int unpack_file(struct unpacker *unpacker, const struct place *place, struct error *err)
{
    struct tar_reader *reader = &unpacker->reader;
    AUTO(replacement_drop) struct replacement aside = REPLACEMENT_NONE;
    struct stat status;
    bool is_new = fstatat(place->folder, place->name, &status, AT_SYMLINK_NOFOLLOW) < 0;
    if (replacement_begin(&aside, place->folder, is_new, err) < 0)
        return error_result(err);
    char *chunk = buffer_reserve(&unpacker->chunk, CHUNK);
    for (ssize_t got; (got = tar_read(reader, chunk, CHUNK, err)) != 0;) {
        if (got < 0)
            return error_result(err);
        if (fd_write_all(aside.file, chunk, (size_t)got) < 0)
            return error_errno(err, "write the file");
    }
    struct timespec modified = {.tv_sec = reader->modified_s};
    if (fchmod(aside.file, reader->mode & unpacker->allowed_modes) < 0 ||
        futimens(aside.file, (struct timespec[]){modified, modified}) < 0)
        return error_errno(err, "set the file's mode and time");
    /* The old contents must not be given up for new ones that a power cut could still lose. */
    if (unpacker->batch && !is_new && fsync(aside.file) < 0)
        return error_errno(err, "write to the disk");
    if (unpacker->batch)
        (void)sync_file_range(aside.file, 0, 0, SYNC_FILE_RANGE_WRITE);
    if (replacement_commit(&aside, place->name, err) < 0)
        return error_result(err);
    return sync_batch_add(unpacker->batch, aside.file, err);
}

static int unpack_folder(const struct unpacker *unpacker, const struct place *place,
                         struct error *err)
{
    /* Its owner must be able to fill it. */
    mode_t mode = (unpacker->reader.mode & unpacker->allowed_modes) | S_IRWXU;
    if (mkdirat(place->folder, place->name, mode) == 0)
        return unpacker->trusted && fchmodat(place->folder, place->name, mode, 0) < 0
                   ? error_errno(err, "set the folder's mode")
                   : 0;
    if (errno != EEXIST)
        return error_errno(err, "make the folder");
    AUTO(fd_drop)
    int existing = tree_make_folders(place->folder, span_of(place->name), unpacker->trusted,
                                     unpacker->batch, err);
    return existing < 0 ? error_result(err) : 0;
}

/* A ".." after a name could climb out of whatever that name links to, so all must come first. */
static bool stays_inside(struct span target, unsigned depth)
{
    if (span_starts_with(target, "/"))
        return false;
    unsigned may_climb = depth - 1;
    for (struct span part; span_split(&target, '/', &part);) {
        if (span_is(part, "..") && may_climb-- == 0)
            return false;
        if (part.size > 0 && !span_is(part, "..") && !span_is(part, "."))
            may_climb = 0;
    }
    return true;
}

static int clear(const struct place *place, struct error *err)
{
    if (unlinkat(place->folder, place->name, 0) < 0 && errno != ENOENT)
        return error_errno(err, "replace what is there");
    return 0;
}

static int unpack_symlink(const struct unpacker *unpacker, const struct place *place,
                          struct error *err)
{
    const struct buffer *target = &unpacker->reader.target;
    if (!unpacker->trusted && !stays_inside(buffer_span(target), place->depth))
        return skip(unpacker, "a link that leads out of the folder");
    if (clear(place, err) < 0)
        return error_result(err);
    return symlinkat(buffer_text(target), place->folder, place->name) < 0
               ? error_errno(err, "make the link")
               : 0;
}

static int unpack_hard_link(const struct unpacker *unpacker, const struct place *place,
                            struct error *err)
{
    AUTO(place_drop) struct place original = {.folder = -1, .name = ""};
    struct stat status;
    if (place_find(unpacker, buffer_span(&unpacker->reader.target), &original, err) < 0)
        return error_result(err);
    if (fstatat(original.folder, original.name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return error_errno(err, "find the file that it links to");
    /* A symlink that is harmless where it stands may lead out from somewhere else. */
    if (!unpacker->trusted && !S_ISREG(status.st_mode))
        return skip(unpacker, "a hard link to something that is not a file");
    if (span_equals(buffer_span(&original.path), buffer_span(&place->path)))
        return 0;
    if (clear(place, err) < 0)
        return error_result(err);
    return linkat(original.folder, original.name, place->folder, place->name, 0) < 0
               ? error_errno(err, "make the link")
               : 0;
}

static int unpack_entry(struct unpacker *unpacker, struct error *err)
{
    enum tar_type type = unpacker->reader.type;
    AUTO(place_drop) struct place place = {.folder = -1, .name = ""};
    if (type == TAR_SPECIAL)
        return skip(unpacker, "a FIFO or a device");
    if (place_find(unpacker, buffer_span(&unpacker->reader.name), &place, err) < 0)
        return error_result(err);
    if (place.depth == 0)
        return type == TAR_FOLDER ? 0 : error_set(err, EBADMSG, "an entry has no name");
    int result = type == TAR_FILE      ? unpack_file(unpacker, &place, err)
                 : type == TAR_FOLDER  ? unpack_folder(unpacker, &place, err)
                 : type == TAR_SYMLINK ? unpack_symlink(unpacker, &place, err)
                                       : unpack_hard_link(unpacker, &place, err);
    return result < 0 ? result : sync_batch_add(unpacker->batch, place.folder, err);
}

static int unpack_all(struct unpacker *unpacker, struct error *err)
{
    /* The first header comes first, so that what is no archive at all leaves nothing behind. */
    int found = tar_next(&unpacker->reader, err);
    if (found < 0)
        return found;
    unpacker->top = tree_make_folders(AT_FDCWD, span_of(unpacker->destination->folder), true,
                                      unpacker->batch, err);
    if (unpacker->top < 0)
        return error_result(err);
    for (; found > 0; found = tar_next(&unpacker->reader, err))
        if (unpack_entry(unpacker, err) < 0)
            return error_context(err, "%.200s", buffer_text(&unpacker->reader.name));
    return found < 0 ? found : sync_batch_finish(unpacker->batch, err);
}

int tar_unpack(struct tar_source source, const struct tar_destination *destination,
               struct error *err)
{
    AUTO(sync_batch_drop) struct sync_batch batch = {0};
    mode_t mask = umask(0);
    (void)umask(mask);
    bool trusted = !destination->skipped;
    struct unpacker unpacker = {.destination = destination,
                                .reader.source = source,
                                .batch = destination->durable ? &batch : NULL,
                                .trusted = trusted,
                                .allowed_modes = trusted ? 01777 : 0777 & ~mask,
                                .top = -1};
    int result = unpack_all(&unpacker, err);
    fd_drop(&unpacker.top);
    buffer_drop(&unpacker.chunk);
    tar_reader_drop(&unpacker.reader);
    return result;
}
