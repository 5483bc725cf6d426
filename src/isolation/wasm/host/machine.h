/*
 * The interpreter as a WebAssembly machine. CPython and its C library come as shared libraries, and
 * this is their dynamic linker: it gives them one memory and one table, and binds each import to
 * another's export or to a host call. CPython's own imports are offered to the host first, so its
 * files and sockets are host calls, and the C library is left with little that needs WASI.
 */
#pragma once

#include "isolation/wasm/host/wasmtime.h"

#define WASM_PAGE (64 * KIB)
/* What a host call returns a pointer to. It is valid until the next such call. */
#define MACHINE_SCRATCH (4 * MIB)
#define MACHINE_SCRATCH_SIZE (4 * KIB)
/*
 * How much of the host's stack the machine's frames may take. CPython watches only the stack in its
 * own memory, and must find that full first, or a RecursionError becomes a crash.
 */
#define MACHINE_STACK_SIZE (128 * MIB)

enum library { LIBRARY_C, LIBRARY_SIGNAL, LIBRARY_PYTHON, LIBRARY_COUNT };

struct host;

/* A negative result is an errno of Linux's, which the guest gets in its own way. */
struct host_call {
    const char *name; /* NULL ends a table. For WASI, "interface#function", without the version */
    int64_t (*run)(struct host *host, const union wt_slot *arguments);
    bool fails_with_null; /* rather than with -1 */
};

struct machine {
    struct wasmtime api;
    struct wt_engine *engine;
    struct wt_module *modules[LIBRARY_COUNT];
    struct host *host;
    const struct host_call *const *calls; /* tables, up to a NULL */
    /* For a trap or a wild pointer. It does not return. */
    void (*crash)(struct host *host, const char *why);

    struct wt_store *store;
    struct wt_context *context;
    struct wt_handle instances[LIBRARY_COUNT];
    struct wt_handle memory;
    char *base;
    size_t known_size; /* the memory is at least so large */
    size_t most_size;
    uint32_t errno_address;
};

/* Compiles each NAME.wasm of the current folder to NAME.cwasm. */
int machine_compile(struct error *err);
/* Loads Wasmtime and that code. Nothing later opens a file or maps anything executable. */
int machine_load(struct machine *machine, struct error *err);

/* These two start afresh, with memory that may grow by `room`. This one runs the constructors. */
int machine_boot(struct machine *machine, size_t room, struct error *err);
/* This takes, copy-on-write, what machine_memory held between two calls. */
int machine_restore(struct machine *machine, int file, size_t size, size_t room, struct error *err);
struct span machine_memory(struct machine *machine);
/* Whether the memory has all but reached its limit. */
bool machine_is_full(struct machine *machine);

/* Calls an export whose parameters, and any result, are 32 bits wide. */
uint32_t machine_call(struct machine *machine, const char *name, const uint32_t *arguments,
                      size_t count);
#define MACHINE_CALL(machine, name, ...)                                                           \
    machine_call(machine, name, (uint32_t[]){__VA_ARGS__}, COUNT(((uint32_t[]){__VA_ARGS__})))
/* Copies bytes, and a NUL, into memory from the guest's malloc. */
uint32_t machine_give(struct machine *machine, struct span bytes);

/* The guest's memory. What is not wholly inside it crashes the guest. */
char *machine_bytes(struct machine *machine, uint32_t address, size_t size);
const char *machine_text(struct machine *machine, uint32_t address);
void machine_read(struct machine *machine, uint32_t address, void *out, size_t size);
void machine_write(struct machine *machine, uint32_t address, const void *bytes, size_t size);
uint32_t machine_word(struct machine *machine, uint32_t address);
void machine_set_word(struct machine *machine, uint32_t address, uint32_t value);
