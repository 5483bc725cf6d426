#include "isolation/wasm/host/tree.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

#define BLOCK_SIZE (4 * KIB)
/* More than a name and its node take, so that empty files cannot fill the memory. */
#define NAME_COST KIB
#define MAX_LINKS_FOLLOWED 40

static uint64_t cost_of(uint64_t size)
{
    return (size + BLOCK_SIZE - 1) / BLOCK_SIZE * BLOCK_SIZE;
}

static int take_room(struct tree *tree, uint64_t bytes)
{
    tree->was_full |= bytes > tree->room;
    if (bytes > tree->room)
        return -ENOSPC;
    tree->room -= bytes;
    return 0;
}

static void touch(struct node *node)
{
    (void)clock_gettime(CLOCK_REALTIME, &node->modified);
}

size_t tree_entry_after(const struct node *folder, const char *name)
{
    size_t low = 0;
    for (size_t high = folder->entry_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (strcmp(folder->entries[middle].name, name) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct entry *find_entry(const struct node *folder, const char *name)
{
    size_t after = tree_entry_after(folder, name);
    return after > 0 && strcmp(folder->entries[after - 1].name, name) == 0
               ? &folder->entries[after - 1]
               : NULL;
}

static void add_entry(struct node *folder, const char *name, struct node *node)
{
    size_t index = tree_entry_after(folder, name);
    size_t count = folder->entry_count++;
    folder->entries = memory_resize(folder->entries, (count + 1) * sizeof *folder->entries);
    memmove(folder->entries + index + 1, folder->entries + index,
            (count - index) * sizeof *folder->entries);
    folder->entries[index] = (struct entry){span_copy(span_of(name)), node};
    node->links++;
    if (node->kind == NODE_FOLDER)
        node->parent = folder;
}

static void free_if_unused(struct tree *tree, struct node *node)
{
    if (node->links > 0 || node->holds > 0)
        return;
    if (node->capacity > 0) {
        tree->room += cost_of(node->size);
        free(node->data);
    }
    free(node->entries);
    free(node);
}

/* Leaves the node for the caller to free. */
static void drop_entry(struct node *folder, const char *name)
{
    struct entry *entry = find_entry(folder, name);
    if (!entry)
        return;
    entry->node->links--;
    entry->node->parent = NULL;
    free(entry->name);
    folder->entry_count--;
    memmove(entry, entry + 1,
            (size_t)(folder->entries + folder->entry_count - entry) * sizeof *entry);
    touch(folder);
}

void tree_release(struct tree *tree, struct node *node)
{
    node->holds--;
    free_if_unused(tree, node);
}

struct tree tree_new(uint64_t room)
{
    struct node *root = NEW(struct node);
    *root = (struct node){.kind = NODE_FOLDER, .number = 1, .links = 1, .parent = root};
    return (struct tree){.root = root, .last_number = 1, .room = room};
}

struct node *tree_plant(struct tree *tree, struct node *folder, const char *name, struct node model)
{
    struct node *node = NEW(struct node);
    *node = model;
    node->number = ++tree->last_number;
    add_entry(folder, name, node);
    return node;
}

int tree_fill(struct tree *tree, struct node *node)
{
    int result = node->source.fill ? node->source.fill(tree, node) : 0;
    if (result == 0)
        node->source.fill = NULL;
    return result;
}

/* Looks one name up in place->node, which becomes place->folder. */
static int step(struct tree *tree, struct place *place, struct span name)
{
    struct node *folder = place->node;
    if (!folder)
        return -ENOENT;
    if (folder->kind != NODE_FOLDER)
        return -ENOTDIR;
    if (name.size > TREE_MAX_NAME)
        return -ENAMETOOLONG;
    place->folder = folder;
    place->name[0] = '\0';
    if (span_is(name, "."))
        return 0;
    if (span_is(name, "..")) {
        place->node = folder->parent;
        return place->node ? 0 : -ENOENT;
    }
    memcpy(place->name, name.data, name.size);
    place->name[name.size] = '\0';
    const struct entry *entry = find_entry(folder, place->name);
    place->node = entry ? entry->node : NULL;
    return entry ? tree_fill(tree, entry->node) : 0;
}

static int walk(struct tree *tree, struct place *place, struct span path, bool follow,
                unsigned *links_left)
{
    if (path.size == 0)
        return -ENOENT;
    if (path.data[0] == '/')
        *place = (struct place){.folder = tree->root, .node = tree->root};
    bool ends_in_slash = path.data[path.size - 1] == '/';
    for (struct span name; span_split(&path, '/', &name);) {
        int result = name.size > 0 ? step(tree, place, name) : 0;
        const struct node *link = place->node;
        if (result == 0 && link && link->kind == NODE_LINK &&
            (follow || ends_in_slash || path.size > 0)) {
            if (*links_left == 0)
                return -ELOOP;
            --*links_left;
            place->node = place->folder;
            result = walk(tree, place, (struct span){link->data, link->size}, true, links_left);
        }
        if (result < 0)
            return result;
    }
    place->wants_folder = ends_in_slash;
    return ends_in_slash && place->node && place->node->kind != NODE_FOLDER ? -ENOTDIR : 0;
}

int tree_walk(struct tree *tree, struct node *start, const char *path, bool follow,
              struct place *out)
{
    *out = (struct place){.folder = start, .node = start};
    if (strnlen(path, TREE_MAX_PATH) == TREE_MAX_PATH)
        return -ENAMETOOLONG;
    return walk(tree, out, span_of(path), follow, &(unsigned){MAX_LINKS_FOLLOWED});
}

int tree_path_of(const struct tree *tree, const struct node *folder, char *out)
{
    size_t start = TREE_MAX_PATH - 1;
    out[start] = '\0';
    for (; folder != tree->root; folder = folder->parent) {
        if (!folder->parent)
            return -ENOENT;
        const struct entry *entry = folder->parent->entries;
        while (entry->node != folder)
            entry++;
        size_t size = strlen(entry->name);
        if (size >= start)
            return -ENAMETOOLONG;
        start -= size;
        memcpy(out + start, entry->name, size);
        out[--start] = '/';
    }
    if (!out[start])
        out[--start] = '/';
    memmove(out, out + start, TREE_MAX_PATH - start);
    return 0;
}

static int claim_name(struct tree *tree, const struct place *place, enum node_kind kind)
{
    if (place->node)
        return -EEXIST;
    if (place->folder->links == 0 || (place->wants_folder && kind != NODE_FOLDER))
        return -ENOENT;
    return place->folder->writable ? take_room(tree, NAME_COST) : -EROFS;
}

int tree_create(struct tree *tree, struct place *place, enum node_kind kind)
{
    int result = claim_name(tree, place, kind);
    if (result < 0)
        return result;
    touch(place->folder);
    struct timespec now = place->folder->modified;
    place->node =
        tree_plant(tree, place->folder, place->name,
                   (struct node){.kind = kind, .writable = true, .accessed = now, .modified = now});
    return 0;
}

int tree_link(struct tree *tree, struct place *place, struct node *node)
{
    int result = node->kind == NODE_FOLDER ? -EPERM
                 : !node->writable         ? -EXDEV
                                           : claim_name(tree, place, node->kind);
    if (result < 0)
        return result;
    add_entry(place->folder, place->name, place->node = node);
    touch(place->folder);
    return 0;
}

static int check_movable(const struct place *place)
{
    if (!place->node)
        return -ENOENT;
    if (!place->name[0])
        return -EINVAL;
    return place->folder->writable ? 0 : -EROFS;
}

int tree_remove(struct tree *tree, const struct place *place)
{
    int result = check_movable(place);
    if (result < 0)
        return result;
    if (place->node->entry_count > 0)
        return -ENOTEMPTY;
    drop_entry(place->folder, place->name);
    tree->room += NAME_COST;
    free_if_unused(tree, place->node);
    return 0;
}

int tree_rename(struct tree *tree, const struct place *from, struct place *to)
{
    int result = check_movable(from);
    struct node *node = from->node;
    if (result < 0 || node == to->node)
        return result;
    if (!to->folder->writable)
        return -EROFS;
    if (to->folder->links == 0)
        return -ENOENT;
    for (const struct node *above = to->folder; above != tree->root; above = above->parent)
        if (above == node)
            return -EINVAL;
    bool is_folder = node->kind == NODE_FOLDER;
    if (is_folder != (to->node ? to->node->kind == NODE_FOLDER : is_folder || to->wants_folder))
        return is_folder || !to->node ? -ENOTDIR : -EISDIR;
    if (to->node && (result = tree_remove(tree, to)) < 0)
        return result;
    drop_entry(from->folder, from->name);
    add_entry(to->folder, to->name, to->node = node);
    touch(to->folder);
    return 0;
}

int tree_resize(struct tree *tree, struct node *file, uint64_t size)
{
    if (!file->writable)
        return -EROFS;
    uint64_t before = cost_of(file->size);
    uint64_t after = size > INT64_MAX ? UINT64_MAX : cost_of(size);
    if (after > before && take_room(tree, after - before) < 0)
        return -ENOSPC;
    tree->room += before > after ? before - after : 0;
    if (size > file->capacity || after < before) {
        file->capacity = size + size / 4 + 1;
        file->data = memory_resize(file->data, file->capacity);
    }
    if (size > file->size)
        memset(file->data + file->size, 0, size - file->size);
    file->size = size;
    touch(file);
    return 0;
}

int64_t tree_write(struct tree *tree, struct node *file, uint64_t offset, struct span bytes)
{
    if (bytes.size == 0)
        return 0;
    uint64_t most = cost_of(file->size) + tree->room / BLOCK_SIZE * BLOCK_SIZE;
    if (offset < most && bytes.size > most - offset)
        bytes.size = most - offset;
    uint64_t end = offset + bytes.size;
    int result = tree_resize(tree, file, end > file->size ? end : file->size);
    if (result < 0)
        return result;
    memcpy(file->data + offset, bytes.data, bytes.size);
    return (int64_t)bytes.size;
}
