#include "api/e2b/entries.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/json.h"

void e2b_write_file_members(struct buffer *out, const struct file_entry *entry)
{
    const char *slash = strrchr(entry->path, '/');
    json_write_text_member(out, "name", slash && slash[1] ? slash + 1 : entry->path);
    json_write_text_member(out, "path", entry->path);
    json_write_pairs_member(out, "metadata", entry->attributes, E2B_ATTRIBUTE_PREFIX);
}

/* A link has the type of what it leads to, if that exists. */
static const char *type_of(const struct file_status *status)
{
    uint32_t mode = status->target_mode ?: status->mode;
    if (S_ISDIR(mode))
        return "FILE_TYPE_DIRECTORY";
    return S_ISLNK(mode) ? "FILE_TYPE_SYMLINK" : "FILE_TYPE_FILE";
}

static void write_permissions(struct buffer *out, uint32_t mode)
{
    static const char letters_by_type[] = "?pc?d?b?-?l?s???";
    char text[] = "?rwxrwxrwx";
    text[0] = letters_by_type[(mode & S_IFMT) >> 12];
    for (unsigned i = 0; i < 9; i++)
        if (!(mode & (S_IRUSR >> i)))
            text[1 + i] = '-';
    json_write_text_member(out, "permissions", text);
}

static void write_account(struct buffer *out, const char *member, const char *name, uint32_t id)
{
    if (*name)
        json_write_text_member(out, member, name);
    else
        buffer_printf(out, ",\"%s\":\"%u\"", member, id);
}

void e2b_write_entry(struct buffer *out, const struct file_entry *entry)
{
    const struct file_status *status = &entry->status;
    buffer_add_text(out, "{");
    e2b_write_file_members(out, entry);
    buffer_printf(out, ",\"type\":\"%s\",\"size\":\"%" PRIu64 "\",\"mode\":%u", type_of(status),
                  status->size, status->mode & 0777);
    write_permissions(out, status->mode);
    write_account(out, "owner", entry->owner, status->uid);
    write_account(out, "group", entry->group, status->gid);
    json_write_time_member(out, "modifiedTime",
                           (struct timespec){status->modified_s, status->modified_ns}, 9);
    if (S_ISLNK(status->mode)) {
        json_write_text_member(out, "symlinkTarget", entry->target);
        buffer_add_text(out, ",\"isSymlink\":true");
    }
    buffer_add_text(out, "}");
}
