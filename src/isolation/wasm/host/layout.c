#include "isolation/wasm/host/layout.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "isolation/wasm/host/sources.h"

static struct node *plant(struct host *host, struct node *folder, const char *name,
                          enum node_kind kind, bool writable)
{
    return tree_plant(&host->tree, folder, name, (struct node){.kind = kind, .writable = writable});
}

void layout_find_host_packages(struct shown_folders *folders, const char *python)
{
    /* Under the prefix. Between the halves goes the real program's name, such as python3.11. */
    static const char *const places[][2] = {{"local/lib/", "/dist-packages"},
                                            {"local/lib/", "/site-packages"},
                                            {"lib/", "/site-packages"},
                                            {"lib/", "/../python3/dist-packages"}};
    AUTO(string_drop) char *real = realpath(python, NULL);
    AUTO(string_drop) char *named = span_copy(span_of(python));
    const char *prefix = dirname(dirname(named));
    for (size_t i = 0; real && i < COUNT(places); i++) {
        AUTO(string_drop)
        char *path = string_format("%s/%s%s%s", prefix, places[i][0], basename(real), places[i][1]);
        int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (folder >= 0)
            folders->opened[folders->count++] = folder;
    }
}

static void plant_packages(struct host *host, const struct shown_folders *folders)
{
    struct node *all = plant(host, host->tree.root, ".packages", NODE_FOLDER, false);
    struct node *hosts = plant(host, all, "host", NODE_FOLDER, false);
    for (size_t i = 1; i < folders->count; i++) {
        bool is_own = i == 1 && folders->has_own_packages;
        (void)host_folder_plant(&host->tree, is_own ? all : hosts,
                                is_own ? "python" : (char[]){(char)('0' + i), '\0'},
                                folders->opened[i], false);
    }
}

void layout_plant(struct host *host, const struct shown_folders *folders)
{
    struct node *root = host->tree.root;
    struct node *devices = plant(host, root, "dev", NODE_FOLDER, false);
    (void)plant(host, devices, "null", NODE_NULL, true);
    (void)plant(host, devices, "zero", NODE_ZERO, true);
    (void)plant(host, devices, "random", NODE_RANDOM, true);
    (void)plant(host, devices, "urandom", NODE_RANDOM, true);
    (void)plant(host, devices, "shm", NODE_FOLDER, true);
    (void)plant(host, root, "tmp", NODE_FOLDER, true);
    (void)host_folder_plant(&host->tree, root, &GUEST_PROGRAMS[1], folders->opened[0], false);
    plant_packages(host, folders);
    host->folder = plant(host, root, &GUEST_WORKSPACE[1], NODE_FOLDER, true);
    host->folder->holds++;
}

void layout_plant_ca_bundle(struct host *host, int file)
{
    struct stat status;
    char *bytes = fstat(file, &status) < 0
                      ? MAP_FAILED
                      : mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (bytes == MAP_FAILED)
        return;
    struct node bundle = {.kind = NODE_FILE, .data = bytes, .size = (size_t)status.st_size};
    struct node *folder = host->tree.root;
    struct span names = span_of("etc/ssl/certs");
    for (struct span name; span_split(&names, '/', &name);) {
        AUTO(string_drop) char *text = span_copy(name);
        folder = plant(host, folder, text, NODE_FOLDER, false);
    }
    (void)tree_plant(&host->tree, folder, "ca-certificates.crt", bundle);
    /* A native sandbox has this one already. */
    struct place place;
    if (tree_walk(&host->tree, folder, GUEST_CA_BUNDLE, true, &place) == 0 && !place.node)
        (void)tree_plant(&host->tree, place.folder, place.name, bundle);
}

static int make(struct host *host, const char *path, enum node_kind kind, struct node **out)
{
    struct place place;
    int result = tree_walk(&host->tree, host->folder, path, true, &place);
    result = result ?: place.node ? 0 : tree_create(&host->tree, &place, kind);
    *out = place.node;
    return result ?: place.node->kind == kind ? 0 : -EEXIST;
}

static void stamp(const struct inputs *inputs)
{
    inputs->open_file->modified = (struct timespec){inputs->stamp, (long)inputs->count - 1};
}

int layout_begin_input(struct host *host, struct inputs *inputs, struct span path)
{
    char *name = APPEND(inputs->paths, inputs->count) = span_copy(path);
    inputs->stamp = inputs->stamp ?: time(NULL) - 1;
    inputs->open_file = NULL;
    int result = 0;
    for (char *slash = name; result == 0 && (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        result = make(host, name, NODE_FOLDER, &(struct node *){0});
    }
    if (result < 0 || span_ends_with_any_case(path, "/"))
        return result;
    struct node *file = NULL;
    result = make(host, name, NODE_FILE, &file) ?: tree_resize(&host->tree, file, 0);
    if (result == 0) {
        inputs->open_file = file;
        stamp(inputs);
    }
    return result;
}

int layout_extend_input(struct host *host, struct inputs *inputs, struct span bytes)
{
    struct node *file = inputs->open_file;
    if (!file)
        return -EBADF;
    int64_t written = tree_write(&host->tree, file, file->size, bytes);
    stamp(inputs);
    host->tree.was_full |= written < (int64_t)bytes.size;
    return written < (int64_t)bytes.size ? -ENOSPC : 0;
}

struct collector {
    const struct inputs *inputs;
    struct harvest harvest;
};

static bool is_unchanged_input(const struct collector *collector, const struct node *node)
{
    const struct inputs *inputs = collector->inputs;
    size_t index = (size_t)node->modified.tv_nsec;
    return node->modified.tv_sec == inputs->stamp && index < inputs->count &&
           span_is(buffer_span(&collector->harvest.path), inputs->paths[index]);
}

static void send_file(struct harvest *harvest, const struct node *file)
{
    harvest_begin(harvest, file->size);
    if (file->size > 0)
        harvest->sink(harvest->context, FRAME_ARTIFACT_DATA, (struct span){file->data, file->size});
}

static void collect_named(struct harvest *harvest, struct tree *tree, struct node *workspace,
                          struct span paths)
{
    struct place place;
    for (struct span path; span_split(&paths, '\0', &path);) {
        buffer_truncate(&harvest->path, 0);
        buffer_add_span(&harvest->path, path);
        if (tree_walk(tree, workspace, path.data, true, &place) == 0 && place.node &&
            harvest_wants_named(harvest, place.node->kind == NODE_FILE, place.node->size))
            send_file(harvest, place.node);
    }
}

static void collect(struct collector *collector, const struct node *folder, unsigned depth)
{
    struct harvest *harvest = &collector->harvest;
    size_t path_size = harvest->path.size;
    for (size_t i = 0; i < folder->entry_count; i++) {
        const struct node *node = folder->entries[i].node;
        bool is_folder = node->kind == NODE_FOLDER;
        buffer_truncate(&harvest->path, path_size);
        buffer_add_text(&harvest->path, folder->entries[i].name);
        if (!harvest_lists(folder->entries[i].name) || !harvest_reaches(harvest, is_folder, depth))
            continue;
        if (is_folder) {
            buffer_add_text(&harvest->path, "/");
            collect(collector, node, depth + 1);
        } else if (!is_unchanged_input(collector, node) &&
                   harvest_wants(harvest, node->kind == NODE_FILE, node->size)) {
            send_file(harvest, node);
        }
    }
}

static void sink(void *context, enum frame_type type, struct span payload)
{
    struct host *host = context;
    host->emit(host, type, payload);
}

void layout_collect(struct host *host, const struct inputs *inputs,
                    const struct artifact_rules *rules)
{
    struct collector collector = {.inputs = inputs,
                                  .harvest = {.rules = rules, .sink = sink, .context = host}};
    struct place workspace;
    if (rules->max_count == 0 ||
        tree_walk(&host->tree, host->tree.root, GUEST_WORKSPACE, false, &workspace) < 0)
        return;
    if (inputs->fetched.size > 0)
        collect_named(&collector.harvest, &host->tree, workspace.node,
                      buffer_span(&inputs->fetched));
    else
        collect(&collector, workspace.node, 0);
    buffer_drop(&collector.harvest.path);
}
