#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "isolation/native/lockdown.h"
#include "isolation/wasm/host/sources.h"

/* A source's origin is a path that passes no link, and its place the descriptor it starts from. */
static int fill(struct tree *tree, struct node *node);

static int open_source(struct source source, struct stat *status)
{
    AUTO(fd_drop) int file = openat((int)source.place, source.origin, WASM_OPEN_FLAGS);
    /* The C library's fstat is a call that also takes paths, which the filter refuses. */
    return file < 0 || syscall(SYS_fstat, file, status) < 0 ? -errno : fd_take(&file);
}

static void add_entry(struct tree *tree, struct node *folder, const struct dirent64 *entry)
{
    if (span_is(span_of(entry->d_name), ".") || span_is(span_of(entry->d_name), ".."))
        return;
    AUTO(string_drop)
    char *path = string_format("%s/%s", (const char *)folder->source.origin, entry->d_name);
    struct source source = {.fill = fill, .origin = path, .place = folder->source.place};
    struct stat status = {.st_mode = DTTOIF(entry->d_type)};
    AUTO(fd_drop) int file = entry->d_type == DT_UNKNOWN ? open_source(source, &status) : -1;
    bool is_folder = S_ISDIR(status.st_mode);
    if (!is_folder && !S_ISREG(status.st_mode))
        return;
    path = NULL;
    (void)tree_plant(tree, folder, entry->d_name,
                     (struct node){.kind = is_folder ? NODE_FOLDER : NODE_FILE,
                                   .writable = is_folder && folder->writable,
                                   .source = source});
}

static int fill(struct tree *tree, struct node *node)
{
    struct stat status = {0};
    AUTO(fd_drop) int file = open_source(node->source, &status);
    if (file < 0)
        return file;
    if (node->kind == NODE_FILE) {
        size_t size = (size_t)status.st_size;
        void *bytes = size > 0 ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0) : NULL;
        if (bytes == MAP_FAILED)
            return -errno;
        node->data = bytes;
        node->size = size;
        return 0;
    }
    _Alignas(struct dirent64) char listing[16 * KIB];
    for (long got; (got = syscall(SYS_getdents64, file, listing, sizeof listing)) > 0;)
        for (long at = 0; at < got; at += ((struct dirent64 *)(listing + at))->d_reclen)
            add_entry(tree, node, (struct dirent64 *)(listing + at));
    return 0;
}

struct node *host_folder_plant(struct tree *tree, struct node *folder, const char *name, int opened,
                               bool writable)
{
    return tree_plant(
        tree, folder, name,
        (struct node){.kind = NODE_FOLDER,
                      .writable = writable,
                      .source = {.fill = fill, .origin = ".", .place = (uint64_t)opened}});
}
