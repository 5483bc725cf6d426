/* The wasm host's files: a guest's calls about paths and descriptors, and the library's archive. */
#include "fuzz.h"
#include "isolation/wasm/host/abi.h"
#include "isolation/wasm/host/host.h"
#include "isolation/wasm/host/sockets.h"
#include "isolation/wasm/host/sources.h"
#include "isolation/wasm/host/tls.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define ROOM (64 * KIB)
#define OPEN_FILES 16
#define MAX_ARGUMENTS 5

/* The guest's memory, with its pointers wrapped around where the real one would end the guest. */
static char memory[ROOM + MACHINE_SCRATCH_SIZE + 1];

char *machine_bytes(UNUSED struct machine *machine, uint32_t address, size_t size)
{
    PROVE(size <= MACHINE_SCRATCH_SIZE);
    return memory + address % ROOM;
}

const char *machine_text(struct machine *machine, uint32_t address)
{
    return machine_bytes(machine, address, 0);
}

void machine_read(struct machine *machine, uint32_t address, void *out, size_t size)
{
    memcpy(out, machine_bytes(machine, address, size), size);
}

void machine_write(struct machine *machine, uint32_t address, const void *bytes, size_t size)
{
    memcpy(machine_bytes(machine, address, size), bytes, size);
}

uint32_t machine_word(struct machine *machine, uint32_t address)
{
    uint32_t word;
    machine_read(machine, address, &word, sizeof word);
    return word;
}

/* No descriptor is ever a socket or TLS. */
struct tls *tls_new(void)
{
    return NULL;
}

void tls_free(UNUSED struct tls *tls)
{
    abort();
}

const struct buffer *tls_obey(UNUSED struct tls *tls, UNUSED struct span order)
{
    abort();
}

void socket_free(UNUSED struct host *host, UNUSED struct socket *socket)
{
    abort();
}

int64_t socket_receive(UNUSED struct description *from, UNUSED char *out, UNUSED size_t size,
                       UNUSED int32_t flags)
{
    abort();
}

int64_t socket_send(UNUSED struct description *to, UNUSED struct span bytes, UNUSED int32_t flags)
{
    abort();
}

static void emit(UNUSED struct host *host, enum frame_type type, UNUSED struct span bytes)
{
    PROVE(type == FRAME_STDOUT || type == FRAME_STDERR || type == FRAME_RESULT ||
          type == FRAME_ERROR);
}

static const struct host_call *find_call(struct span name)
{
    const struct host_call *tables[] = {path_calls, descriptor_calls};
    for (size_t i = 0; i < COUNT(tables); i++)
        for (const struct host_call *call = tables[i]; call->name; call++)
            if (span_is(name, call->name))
                return call;
    return NULL;
}

/* A line is a call and its arguments. One that is no number is put in memory, and pointed to. */
static bool make_call(struct host *host, struct span line)
{
    struct span word = {0};
    const struct host_call *call = span_split(&line, ' ', &word) ? find_call(word) : NULL;
    if (!call)
        return false;
    union wt_slot arguments[MAX_ARGUMENTS] = {0};
    for (size_t i = 0; i < MAX_ARGUMENTS && span_split(&line, ' ', &word); i++) {
        char *text = memory + (i + 1) * 8 * KIB;
        char *end;
        (void)snprintf(text, 8 * KIB, "%.*s", (int)word.size, word.data);
        arguments[i].wide = strtoll(text, &end, 0);
        if (*end)
            arguments[i].wide = text - memory;
    }
    if (strstr(call->name, "read") || strstr(call->name, "write"))
        arguments[2].address %= MACHINE_SCRATCH_SIZE;
    return call->run(host, arguments) >= 0;
}

static void empty_folder(struct tree *tree, struct node *folder)
{
    while (folder->entry_count > 0) {
        struct place place = {.folder = folder, .node = folder->entries[0].node};
        (void)snprintf(place.name, sizeof place.name, "%s", folder->entries[0].name);
        empty_folder(tree, place.node);
        PROVE(tree_remove(tree, &place) == 0);
    }
}

/* Once all is closed and deleted, the guest has exactly the room that it began with. */
static bool fuzz_wasm_files(struct span input)
{
    struct host host = {.tree = tree_new(ROOM), .emit = emit};
    struct node *root = host.folder = host.tree.root;
    root->writable = true;
    root->holds++;
    descriptors_open_standard(&host, OPEN_FILES);
    memset(memory, 0, sizeof memory);
    bool accepted = true;
    for (struct span line; span_split(&input, '\n', &line);)
        accepted &= make_call(&host, line);

    for (uint32_t fd = 0; fd < host.descriptor_count; fd++)
        (void)descriptor_close(&host, (int32_t)fd);
    tree_release(&host.tree, host.folder);
    empty_folder(&host.tree, root);
    PROVE(host.tree.room == ROOM);
    free(root->entries);
    free(root);
    free(host.descriptors);
    buffer_drop(&host.from_channel);
    return accepted;
}

/* A damaged archive may hold itself, so the walk is bounded. */
static void visit(struct tree *tree, struct node *node, unsigned *left)
{
    if (*left > 0 && tree_fill(tree, node) == 0) {
        --*left;
        (void)span_hash((struct span){node->data, node->size});
    }
    for (size_t i = 0; i < node->entry_count; i++) {
        visit(tree, node->entries[i].node, left);
        free(node->entries[i].name);
    }
    free(node->entries);
    free(node);
}

static bool fuzz_wasm_archive(struct span input)
{
    struct tree tree = tree_new(0);
    scratch_write("archive", input);
    bool accepted =
        archive_plant(&tree, tree.root, "lib", SCRATCH "/archive", &(struct error){0}) == 0;
    /* hutch-wasm keeps it until it exits. */
    struct span *mapped = accepted ? (void *)tree.root->entries[0].node->source.origin : NULL;
    visit(&tree, tree.root, &(unsigned){64});
    if (mapped)
        (void)munmap((void *)mapped->data, mapped->size);
    free(mapped);
    return accepted;
}

static const struct target wasm_targets[] = {
    {"wasm_files", fuzz_wasm_files}, {"wasm_archive", fuzz_wasm_archive}, {0}};
const struct target *const target_tables[] = {wasm_targets, NULL};
