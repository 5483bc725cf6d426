/* An archive is a table of members, the top one first, and then their names and contents. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/memory.h"
#include "isolation/wasm/host/sources.h"

struct member {
    uint32_t is_folder;
    uint32_t name;  /* an offset in the file */
    uint32_t start; /* likewise, or the index of a folder's first member */
    uint32_t size;  /* in bytes, or in members */
};

static int fill(struct tree *tree, struct node *node);

static struct node model_of(const struct span *archive, uint64_t index)
{
    const struct member *member = (const struct member *)archive->data + index;
    return (struct node){.kind = member->is_folder ? NODE_FOLDER : NODE_FILE,
                         .source = {.fill = fill, .origin = archive, .place = index}};
}

static int fill(struct tree *tree, struct node *node)
{
    const struct span *archive = node->source.origin;
    const struct member *members = (const struct member *)archive->data;
    struct member own = members[node->source.place];
    uint64_t end = (uint64_t)own.start + own.size;
    if (end * (own.is_folder ? sizeof own : 1) > archive->size)
        return -EIO;
    if (!own.is_folder) {
        node->data = (char *)archive->data + own.start;
        node->size = own.size;
    }
    for (uint64_t i = own.start; own.is_folder && i < end; i++)
        if (members[i].name < archive->size)
            (void)tree_plant(tree, node, archive->data + members[i].name, model_of(archive, i));
    return 0;
}

int archive_plant(struct tree *tree, struct node *folder, const char *name, const char *path,
                  struct error *err)
{
    AUTO(fd_drop) int file = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (file < 0 || fstat(file, &status) < 0)
        return error_errno(err, "open %s", path);
    size_t size = (size_t)status.st_size;
    const char *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    if (bytes == MAP_FAILED || size <= sizeof(struct member) || bytes[size - 1] != '\0')
        return error_set(err, EIO, "%s is damaged", path);
    struct span *archive = NEW(struct span);
    *archive = (struct span){bytes, size};
    (void)tree_plant(tree, folder, name, model_of(archive, 0));
    return 0;
}

/* Breadth first, which keeps each folder's members together. */
static int list_members(struct tree *tree, struct entry **list, size_t *count, struct error *err)
{
    for (size_t i = 0; i < *count; i++) {
        struct node *node = (*list)[i].node;
        if (tree_fill(tree, node) < 0)
            return error_set(err, EIO, "cannot read %s", (*list)[i].name);
        for (size_t j = 0; j < node->entry_count; j++)
            APPEND(*list, *count) = node->entries[j];
    }
    return 0;
}

int archive_write(struct tree *tree, struct node *top, const char *path, struct error *err)
{
    struct entry *list = NULL;
    size_t count = 0;
    APPEND(list, count) = (struct entry){"", top};
    int result = list_members(tree, &list, &count, err);
    AUTO(buffer_drop) struct buffer out = {0};
    AUTO(buffer_drop) struct buffer names = {0};
    AUTO(buffer_drop) struct buffer contents = {0};
    size_t names_start = count * sizeof(struct member);
    size_t contents_start = names_start;
    for (size_t i = 0; i < count; i++)
        contents_start += strlen(list[i].name) + 1;
    for (size_t i = 0, next = 1; i < count; next += list[i++].node->entry_count) {
        const struct node *node = list[i].node;
        bool is_folder = node->kind == NODE_FOLDER;
        struct member member = {.is_folder = is_folder,
                                .name = (uint32_t)(names_start + names.size),
                                .start =
                                    (uint32_t)(is_folder ? next : contents_start + contents.size),
                                .size = (uint32_t)(is_folder ? node->entry_count : node->size)};
        buffer_add(&out, &member, sizeof member);
        buffer_add_entry(&names, list[i].name);
        if (node->size > 0)
            buffer_add(&contents, node->data, node->size);
    }
    free(list);
    buffer_add_span(&out, buffer_span(&names));
    buffer_add_span(&out, buffer_span(&contents));
    buffer_add_entry(&out, "");
    return result < 0 ? result : file_replace(AT_FDCWD, path, buffer_span(&out), 0644, err);
}
