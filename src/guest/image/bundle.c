#include "guest/image/bundle.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "guest/image/decompress.h"
#include "guest/image/progress.h"
#include "guest/image/tar.h"

/* Enough for FOLDER/blobs/sha256/DIGEST. */
#define MAX_MEMBER_DEPTH 4
#define MAX_MEMBER_PATH 512
#define MAX_MEMBER_LINKS 8

struct member {
    char *path;
    char *target; /* of a link, from the archive's top */
    bool is_plain_file;
    struct blob content;
};

void bundle_drop(struct bundle *bundle)
{
    for (size_t i = 0; i < bundle->member_count; i++) {
        free(bundle->members[i].path);
        free(bundle->members[i].target);
    }
    free(bundle->members);
    buffer_drop(&bundle->top);
    fd_drop(&bundle->whole.fd);
}

/* Members are wanted in another order than they come in, so the tar must be seekable. */
static int decompress_whole(struct bundle *bundle, int draft, struct budget *budget,
                            struct error *err)
{
    progress("Decompressing the archive");
    AUTO(decompressor_drop) struct decompressor *decompressor = decompressor_open(bundle->whole);
    AUTO(fd_drop) int plain = scratch_open(draft, err);
    if (plain < 0)
        return error_result(err);
    struct span next;
    do {
        if (decompressor_next(decompressor, &next, err) < 0 ||
            budget_spend_tar(budget, next.size, err) < 0)
            return error_result(err);
        if (fd_write_all(plain, next.data, next.size) < 0)
            return error_errno(err, "write a temporary file");
    } while (next.size > 0);
    fd_drop(&bundle->whole.fd);
    bundle->whole = (struct blob){.fd = fd_take(&plain), .size = budget->tar_bytes};
    return 0;
}

/* NULL unless the entry is a link that stays in the archive. */
static char *find_target(struct archive_entry *entry, struct span path)
{
    AUTO(buffer_drop) struct buffer target = {0};
    struct error ignored;
    const char *symbolic = archive_entry_symlink(entry);
    const char *text = symbolic ?: archive_entry_hardlink(entry);
    if (symbolic && symbolic[0] != '/')
        buffer_add_span(&target, path_folder(path));
    if (!text || path_append(&target, span_of(text), &ignored) < 0 || target.size > MAX_MEMBER_PATH)
        return NULL;
    return span_copy(buffer_span(&target));
}

static void add_member(struct bundle *bundle, struct archive *tar, struct archive_entry *entry,
                       struct span path)
{
    struct span rest = path;
    struct span first;
    if (!span_split(&rest, '/', &first) || path_depth(path) > MAX_MEMBER_DEPTH ||
        path.size > MAX_MEMBER_PATH)
        return;
    if (bundle->member_count == 0 && (rest.size > 0 || archive_entry_filetype(entry) == AE_IFDIR))
        buffer_add_span(&bundle->top, first);
    else if (!span_equals(first, buffer_span(&bundle->top)))
        buffer_truncate(&bundle->top, 0);
    APPEND(bundle->members, bundle->member_count) = (struct member){
        .path = span_copy(path),
        .target = find_target(entry, path),
        .is_plain_file =
            archive_entry_filetype(entry) == AE_IFREG && archive_entry_sparse_count(entry) == 0,
        .content = {bundle->whole.fd, (uint64_t)archive_filter_bytes(tar, 0),
                    (uint64_t)archive_entry_size(entry)},
    };
}

static int list_members(struct bundle *bundle, struct budget *budget, struct error *err)
{
    AUTO(tar_drop) struct archive *tar = tar_new();
    if (lseek(bundle->whole.fd, 0, SEEK_SET) < 0)
        return error_errno(err, "seek");
    if (archive_read_open_fd(tar, bundle->whole.fd, 16 * KIB) != ARCHIVE_OK)
        return tar_damaged(tar, err);
    struct archive_entry *entry;
    for (int status; (status = tar_next(tar, &entry, err)) != 0;) {
        AUTO(buffer_drop) struct buffer path = {0};
        if (status < 0 || budget_spend_entry(budget, err) < 0)
            return error_result(err);
        if (path_append(&path, span_of(archive_entry_pathname(entry)), err) < 0)
            return error_context(err, "%.120s", archive_entry_pathname(entry));
        add_member(bundle, tar, entry, buffer_span(&path));
    }
    if (bundle->member_count == 0 && budget->entries <= 1)
        return error_set(err, EBADMSG, "it is empty");
    /* Only the end marker tells a whole tar from one that was cut between two entries. */
    if (archive_filter_bytes(tar, 0) <= archive_read_header_position(tar))
        return error_set(err, EBADMSG, "it is truncated: the tar has no end marker");
    return 0;
}

/* The last of a name counts, as when a tar is unpacked. */
static const struct member *member_at(const struct bundle *bundle, const char *path)
{
    for (size_t i = bundle->member_count; i-- > 0;)
        if (strcmp(bundle->members[i].path, path) == 0)
            return &bundle->members[i];
    return NULL;
}

static const struct member *find_member(const struct bundle *bundle, const char *name)
{
    AUTO(buffer_drop) struct buffer path = {0};
    struct error ignored;
    buffer_add_span(&path, buffer_span(&bundle->top));
    if (path_append(&path, span_of(name), &ignored) < 0)
        return NULL;
    return member_at(bundle, buffer_text(&path));
}

static int find_content(const struct bundle *bundle, const char *name, struct blob *out,
                        struct error *err)
{
    const struct member *member = find_member(bundle, name);
    for (int links = 0; member && member->target && links < MAX_MEMBER_LINKS; links++)
        member = member_at(bundle, member->target);
    if (!member)
        return error_set(err, ENOENT, "the archive lacks %s", name);
    if (member->target || !member->is_plain_file)
        return error_set(err, EINVAL, "%s is not a plain file of the archive", name);
    *out = member->content;
    return 0;
}

static int find_blob(struct source *source, const struct descriptor *descriptor, struct blob *out,
                     struct error *err)
{
    const struct bundle *bundle = (struct bundle *)source;
    if (bundle->is_root) {
        *out = bundle->whole;
        return 0;
    }
    AUTO(string_drop) char *usual = string_format("blobs/sha256/%s", descriptor->digest.hex);
    return find_content(bundle, descriptor->path[0] ? descriptor->path : usual, out, err);
}

/* A root file system may well have a manifest.json of its own. */
static bool has_system_folders(const struct bundle *bundle)
{
    for (size_t i = 0; i < bundle->member_count; i++) {
        const char *path = bundle->members[i].path;
        if (span_list_has(span_of("bin etc lib usr"), ' ', (struct span){path, strcspn(path, "/")}))
            return true;
    }
    return false;
}

static int describe_root(struct bundle *bundle, struct image *out, struct error *err)
{
    progress("Reading a root file system");
    bundle->is_root = true;
    if (blob_digest(bundle->whole, &out->digest, err) < 0)
        return error_result(err);
    out->layers[out->layer_count++] =
        (struct layer){.stored.size = bundle->whole.size, .digest = out->digest};
    return 0;
}

static int describe(struct bundle *bundle, struct image *out, struct error *err)
{
    /* Newer Docker saves both, and its index may list platforms that it left out. */
    bool is_saved = find_member(bundle, "manifest.json") ||
                    (find_member(bundle, "repositories") && !find_member(bundle, "index.json"));
    bool is_layout = find_member(bundle, "oci-layout") || find_member(bundle, "index.json");
    if (!(is_saved || is_layout) || has_system_folders(bundle))
        return describe_root(bundle, out, err);

    progress("Reading %s", is_saved ? "a `docker save` archive" : "an OCI layout");
    const char *name = is_saved ? "manifest.json" : "index.json";
    AUTO(buffer_drop) struct buffer text = {0};
    struct blob blob = {0};
    struct span document;
    if (find_content(bundle, name, &blob, err) < 0)
        return error_result(err);
    if (blob_read_json(blob, &text, &document, err) < 0)
        return error_context(err, "%s", name);
    return is_saved ? image_from_docker_save(&bundle->source, document, out, err)
                    : image_from_layout(&bundle->source, document, out, err);
}

int bundle_open(struct bundle *bundle, int draft, uint64_t max_bytes, struct image *out,
                struct error *err)
{
    struct budget budget = {.max_bytes = max_bytes};
    struct stat status;
    bundle->source.find = find_blob;
    bundle->whole.fd = openat(draft, IMAGE_ARCHIVE, O_RDONLY | O_CLOEXEC);
    if (bundle->whole.fd < 0 || fstat(bundle->whole.fd, &status) < 0 ||
        unlinkat(draft, IMAGE_ARCHIVE, 0) < 0)
        return error_errno(err, "open the archive");
    bundle->whole.size = (uint64_t)status.st_size;
    if ((blob_is_compressed(bundle->whole) && decompress_whole(bundle, draft, &budget, err) < 0) ||
        list_members(bundle, &budget, err) < 0)
        return error_context(err, "the archive");
    return describe(bundle, out, err);
}
