#include "isolation/wasm/host/machine.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "base/memory.h"
#include "isolation/wasm/briefing.h"
#include "isolation/wasm/host/abi.h"

/* The stack comes first, so that overflowing it wraps round and traps. */
#define STACK_LOW (4 * KIB)
#define STACK_HIGH MACHINE_SCRATCH
#define HEAP_BASE (8 * MIB)
#define FIRST_HEAP_END (HEAP_BASE + WASM_PAGE)
#define MOST_PAGES 65535
/* Functions whose address another library takes get a slot from here on. */
#define FIRST_SHARED_SLOT 5376
#define TABLE_SIZE 6144
#define MAX_ARGUMENTS 8

/* Each has the room, up to the next, that the dylink.0 section of its pinned build asks for. */
static const struct {
    const char *name;
    uint32_t memory_base;
    uint32_t table_base;
} libraries[LIBRARY_COUNT] = {
    [LIBRARY_C] = {.name = "libc", .memory_base = MACHINE_SCRATCH + WASM_PAGE, .table_base = 1},
    [LIBRARY_SIGNAL] = {.name = "libsignal",
                        .memory_base = MACHINE_SCRATCH + 5 * WASM_PAGE,
                        .table_base = 128},
    [LIBRARY_PYTHON] = {.name = "libpython",
                        .memory_base = MACHINE_SCRATCH + 6 * WASM_PAGE,
                        .table_base = 256},
};

/* The addresses that a static linker would have defined. */
static const struct {
    const char *name;
    uint32_t address;
} landmarks[] = {{"__heap_base", HEAP_BASE},
                 {"__heap_end", FIRST_HEAP_END},
                 {"__stack_low", STACK_LOW},
                 {"__stack_high", STACK_HIGH}};

static int start_engine(struct machine *machine, struct error *err)
{
    const struct wasmtime *api = &machine->api;
    if (wasmtime_load(&machine->api, "./" WASM_LIBRARY, err) < 0)
        return error_result(err);
    struct wt_config *config = api->wasm_config_new();
    api->wasmtime_config_max_wasm_stack_set(config, MACHINE_STACK_SIZE);
    api->wasmtime_config_async_stack_size_set(config, MACHINE_STACK_SIZE);
    api->wasmtime_config_memory_may_move_set(config, false);
    /* Only debuggers read it, and registering it would slow every start. */
    api->wasmtime_config_native_unwind_info_set(config, false);
    machine->engine = api->wasm_engine_new_with_config(config);
    return 0;
}

int machine_compile(struct error *err)
{
    struct machine machine = {0};
    const struct wasmtime *api = &machine.api;
    if (start_engine(&machine, err) < 0)
        return error_result(err);
    for (enum library library = 0; library < LIBRARY_COUNT; library++) {
        AUTO(string_drop) char *source = string_format("%s.wasm", libraries[library].name);
        AUTO(string_drop) char *target = string_format("%s.cwasm", libraries[library].name);
        AUTO(buffer_drop) struct buffer code = {0};
        struct wt_module *module = NULL;
        struct wt_bytes compiled = {0};
        if (file_read(AT_FDCWD, source, 64 * MIB, &code, err) < 0 ||
            wasmtime_check(api,
                           api->wasmtime_module_new(machine.engine, code.data, code.size, &module)
                               ?: api->wasmtime_module_serialize(module, &compiled),
                           NULL, err) < 0 ||
            file_replace(AT_FDCWD, target, (struct span){compiled.data, compiled.size}, 0644, err) <
                0)
            return error_context(err, "compile %s", source);
    }
    return 0;
}

int machine_load(struct machine *machine, struct error *err)
{
    const struct wasmtime *api = &machine->api;
    if (start_engine(machine, err) < 0)
        return error_result(err);
    for (enum library library = 0; library < LIBRARY_COUNT; library++) {
        AUTO(string_drop) char *path = string_format("%s.cwasm", libraries[library].name);
        if (wasmtime_check(api,
                           api->wasmtime_module_deserialize_file(machine->engine, path,
                                                                 &machine->modules[library]),
                           NULL, err) < 0)
            return error_context(err, "load %s.cwasm", libraries[library].name);
    }
    return 0;
}

static _Noreturn void crash(struct machine *machine, const char *why)
{
    machine->crash(machine->host, why);
    abort();
}

struct span machine_memory(struct machine *machine)
{
    machine->known_size =
        machine->api.wasmtime_memory_data_size(machine->context, &machine->memory);
    return (struct span){machine->base, machine->known_size};
}

bool machine_is_full(struct machine *machine)
{
    return machine_memory(machine).size + MIB > machine->most_size;
}

char *machine_bytes(struct machine *machine, uint32_t address, size_t size)
{
    if (size > UINT32_MAX ||
        (address + size > machine->known_size && address + size > machine_memory(machine).size))
        crash(machine, "a pointer leads outside the interpreter's memory");
    return machine->base + address;
}

const char *machine_text(struct machine *machine, uint32_t address)
{
    const char *text = machine_bytes(machine, address, 1);
    return machine_bytes(machine, address,
                         strnlen(text, machine_memory(machine).size - address) + 1);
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
    uint32_t word = 0;
    machine_read(machine, address, &word, sizeof word);
    return word;
}

void machine_set_word(struct machine *machine, uint32_t address, uint32_t value)
{
    machine_write(machine, address, &value, sizeof value);
}

/* Searches the libraries before `end`, and returns which one has it, or `end`. */
static enum library find_export(struct machine *machine, struct span name, enum library end,
                                struct wt_extern *out)
{
    enum library library = 0;
    while (library < end && !machine->api.wasmtime_instance_export_get(machine->context,
                                                                       &machine->instances[library],
                                                                       name.data, name.size, out))
        library++;
    return library;
}

static void call(struct machine *machine, const struct wt_handle *function, union wt_slot *slots,
                 size_t count)
{
    struct wt_trap *trap = NULL;
    struct error err;
    struct wt_error *error =
        machine->api.wasmtime_func_call_unchecked(machine->context, function, slots, count, &trap);
    if (wasmtime_check(&machine->api, error, trap, &err) < 0)
        crash(machine, err.text);
}

uint32_t machine_call(struct machine *machine, const char *name, const uint32_t *arguments,
                      size_t count)
{
    union wt_slot slots[MAX_ARGUMENTS] = {0};
    struct wt_extern function;
    if (find_export(machine, span_of(name), LIBRARY_COUNT, &function) == LIBRARY_COUNT)
        crash(machine, string_format("the interpreter lacks %s", name));
    for (size_t i = 0; i < count; i++)
        slots[i].address = arguments[i];
    call(machine, &function.handle, slots, COUNT(slots));
    return slots[0].address;
}

uint32_t machine_give(struct machine *machine, struct span bytes)
{
    uint32_t address = MACHINE_CALL(machine, "calloc", (uint32_t)bytes.size + 1, 1);
    if (address == 0)
        crash(machine, "the interpreter is out of memory");
    machine_write(machine, address, bytes.data, bytes.size);
    return address;
}

/* An import that the host serves. Without a call, it is passed on to an export of that name. */
struct binding {
    struct machine *machine;
    const struct host_call *call;
    struct span name;
    bool found;
    struct wt_extern export;
};

static struct wt_trap *on_import(void *context, UNUSED void *caller, union wt_slot *slots,
                                 size_t count)
{
    struct binding *binding = context;
    struct machine *machine = binding->machine;
    if (!binding->call) {
        if (!binding->found &&
            find_export(machine, binding->name, LIBRARY_COUNT, &binding->export) == LIBRARY_COUNT)
            crash(machine, string_format("wasm has no %.*s", SPAN_FORMAT(binding->name)));
        binding->found = true;
        call(machine, &binding->export.handle, slots, count);
        return NULL;
    }
    union wt_slot arguments[MAX_ARGUMENTS] = {0};
    memcpy(arguments, slots, (count < MAX_ARGUMENTS ? count : MAX_ARGUMENTS) * sizeof *slots);
    int64_t result = binding->call->run(machine->host, arguments);
    if (result < 0) {
        machine_set_word(machine, machine->errno_address, abi_errno((int)-result));
        result = binding->call->fails_with_null ? 0 : -1;
    }
    if (count > 0)
        slots[0].wide = result;
    return NULL;
}

static const struct host_call *find_call(const struct machine *machine, struct span module,
                                         struct span name)
{
    AUTO(buffer_drop) struct buffer wanted = {0};
    struct span interface = {0};
    if (span_starts_with(module, "wasi:") && span_split(&module, '@', &interface))
        buffer_printf(&wanted, "%.*s#", SPAN_FORMAT(span_from(interface, strlen("wasi:"))));
    buffer_add_span(&wanted, name);
    for (const struct host_call *const *table = machine->calls; *table; table++)
        for (const struct host_call *row = *table; row->name; row++)
            if (row->name[0] == wanted.data[0] && strcmp(row->name, wanted.data) == 0)
                return row;
    return NULL;
}

struct import {
    struct span module;
    struct span name;
    const struct wt_type *function_type; /* NULL for anything else */
    struct wt_extern value;
};

struct link {
    struct machine *machine;
    struct wt_type *constant;
    struct wt_type *variable;
    struct wt_handle table;
    struct wt_handle stack_pointer;
    struct import *imports[LIBRARY_COUNT];
    size_t counts[LIBRARY_COUNT];
    uint32_t next_slot;
    struct wt_error *error; /* the first */
};

static void note(struct link *link, struct wt_error *error)
{
    link->error = link->error ?: error;
}

static struct wt_extern new_global(struct link *link, const struct wt_type *type, uint32_t value)
{
    struct wt_extern global = {.kind = WT_GLOBAL};
    note(link, link->machine->api.wasmtime_global_new(
                   link->machine->context, type,
                   &(struct wt_value){.kind = WT_VALUE_I32, .i32 = value}, &global.handle));
    return global;
}

static struct wt_extern bind_function(struct link *link, enum library library,
                                      const struct import *import)
{
    struct machine *machine = link->machine;
    bool is_wasi = !span_is(import->module, "env");
    const struct host_call *host_call = is_wasi || library == LIBRARY_PYTHON
                                            ? find_call(machine, import->module, import->name)
                                            : NULL;
    struct wt_extern function = {.kind = WT_FUNCTION};
    if (!host_call && !is_wasi && find_export(machine, import->name, library, &function) < library)
        return function;
    struct binding *binding = NEW(struct binding);
    *binding = (struct binding){.machine = machine, .call = host_call, .name = import->name};
    machine->api.wasmtime_func_new_unchecked(machine->context, import->function_type, on_import,
                                             binding, free, &function.handle);
    return function;
}

static struct wt_extern bind_import(struct link *link, enum library library,
                                    const struct import *import)
{
    if (import->function_type)
        return bind_function(link, library, import);
    if (span_starts_with(import->module, "GOT."))
        return new_global(link, link->variable, 0);
    if (span_is(import->name, "memory"))
        return (struct wt_extern){WT_MEMORY, link->machine->memory};
    if (span_is(import->name, "__indirect_function_table"))
        return (struct wt_extern){WT_TABLE, link->table};
    if (span_is(import->name, "__stack_pointer"))
        return (struct wt_extern){WT_GLOBAL, link->stack_pointer};
    return new_global(link, link->constant,
                      span_is(import->name, "__table_base") ? libraries[library].table_base
                                                            : libraries[library].memory_base);
}

static struct span span_of_bytes(const struct wt_bytes *bytes)
{
    return (struct span){bytes->data, bytes->size};
}

static int instantiate(struct link *link, enum library library, struct error *err)
{
    struct machine *machine = link->machine;
    const struct wasmtime *api = &machine->api;
    /* Never freed, since bindings borrow the names. */
    struct wt_imports listed;
    api->wasmtime_module_imports(machine->modules[library], &listed);
    struct wt_extern *values = memory_zeroed(listed.count * sizeof *values);
    link->imports[library] = memory_zeroed(listed.count * sizeof(struct import));
    link->counts[library] = listed.count;
    for (size_t i = 0; i < listed.count; i++) {
        struct import *import = &link->imports[library][i];
        import->module = span_of_bytes(api->wasm_importtype_module(listed.items[i]));
        import->name = span_of_bytes(api->wasm_importtype_name(listed.items[i]));
        import->function_type =
            api->wasm_externtype_as_functype_const(api->wasm_importtype_type(listed.items[i]));
        import->value = values[i] = bind_import(link, library, import);
    }
    struct wt_trap *trap = NULL;
    if (!link->error)
        link->error =
            api->wasmtime_instance_new(machine->context, machine->modules[library], values,
                                       listed.count, &machine->instances[library], &trap);
    free(values);
    return wasmtime_check(api, link->error, trap, err);
}

/* Zero if nothing defines it, as for a weak symbol. */
static uint32_t address_of_data(struct machine *machine, struct span name)
{
    for (size_t i = 0; i < COUNT(landmarks); i++)
        if (span_is(name, landmarks[i].name))
            return landmarks[i].address;
    struct wt_extern global;
    struct wt_value offset;
    enum library library = find_export(machine, name, LIBRARY_COUNT, &global);
    if (library == LIBRARY_COUNT || global.kind != WT_GLOBAL)
        return 0;
    machine->api.wasmtime_global_get(machine->context, &global.handle, &offset);
    return libraries[library].memory_base + offset.i32;
}

/* The address of a host call leads to the host too: SQLite keeps its system calls in a table. */
static uint32_t address_of_function(struct link *link, enum library library, struct span name)
{
    struct machine *machine = link->machine;
    const struct import *import = link->imports[library];
    const struct import *end = import + link->counts[library];
    while (import < end && !(import->function_type && span_equals(import->name, name)))
        import++;
    struct wt_extern function = import < end ? import->value : (struct wt_extern){0};
    if (import == end && find_export(machine, name, LIBRARY_COUNT, &function) == LIBRARY_COUNT)
        return 0;
    note(link, machine->api.wasmtime_table_set(
                   machine->context, &link->table, link->next_slot,
                   &(struct wt_value){.kind = WT_VALUE_FUNCTION, .function = function.handle}));
    return link->next_slot++;
}

/* Each function has one address, whichever library asks. */
static uint32_t earlier_address(struct link *link, enum library end, struct span name)
{
    struct wt_value value = {0};
    for (enum library library = 0; library < end; library++)
        for (size_t i = 0; i < link->counts[library]; i++) {
            const struct import *import = &link->imports[library][i];
            if (span_equals(import->name, name) && span_is(import->module, "GOT.func"))
                link->machine->api.wasmtime_global_get(link->machine->context,
                                                       &import->value.handle, &value);
        }
    return value.i32;
}

static void fill_offset_table(struct link *link, enum library library)
{
    struct machine *machine = link->machine;
    for (size_t i = 0; i < link->counts[library]; i++) {
        const struct import *import = &link->imports[library][i];
        struct wt_value value = {.kind = WT_VALUE_I32};
        if (span_is(import->module, "GOT.mem"))
            value.i32 = address_of_data(machine, import->name);
        else if (span_is(import->module, "GOT.func"))
            value.i32 = earlier_address(link, library, import->name)
                            ?: address_of_function(link, library, import->name);
        else
            continue;
        note(link,
             machine->api.wasmtime_global_set(machine->context, &import->value.handle, &value));
    }
}

/* The same modules always get the same addresses, which is what lets a snapshot be memory alone. */
static int link_libraries(struct machine *machine, size_t size, size_t room, struct error *err)
{
    const struct wasmtime *api = &machine->api;
    if (machine->store)
        api->wasmtime_store_delete(machine->store);
    machine->store = api->wasmtime_store_new(machine->engine, NULL, NULL);
    machine->context = api->wasmtime_store_context(machine->store);
    struct link link = {
        .machine = machine,
        .constant = api->wasm_globaltype_new(api->wasm_valtype_new(WT_TYPE_I32), false),
        .variable = api->wasm_globaltype_new(api->wasm_valtype_new(WT_TYPE_I32), true),
        .next_slot = FIRST_SHARED_SLOT};
    size_t most = (size + room) / WASM_PAGE;
    struct wt_type *memory = api->wasm_memorytype_new(&(struct wt_limits){
        (uint32_t)(size / WASM_PAGE), most < MOST_PAGES ? (uint32_t)most : MOST_PAGES});
    struct wt_type *table = api->wasm_tabletype_new(api->wasm_valtype_new(WT_TYPE_FUNCTION),
                                                    &(struct wt_limits){TABLE_SIZE, TABLE_SIZE});
    note(&link, api->wasmtime_memory_new(machine->context, memory, &machine->memory));
    note(&link,
         api->wasmtime_table_new(machine->context, table,
                                 &(struct wt_value){.kind = WT_VALUE_FUNCTION}, &link.table));
    link.stack_pointer = new_global(&link, link.variable, STACK_HIGH).handle;

    int result = 0;
    for (enum library library = 0; result == 0 && library < LIBRARY_COUNT; library++)
        result = instantiate(&link, library, err);
    for (enum library library = 0; result == 0 && library < LIBRARY_COUNT; library++)
        fill_offset_table(&link, library);
    for (enum library library = 0; library < LIBRARY_COUNT; library++)
        free(link.imports[library]);
    if (result < 0 || wasmtime_check(api, link.error, NULL, err) < 0)
        return error_context(err, "link the interpreter");
    machine->base = api->wasmtime_memory_data(machine->context, &machine->memory);
    machine->known_size = size;
    machine->most_size = size + room;
    machine->errno_address = address_of_data(machine, span_of("errno"));
    return 0;
}

int machine_boot(struct machine *machine, size_t room, struct error *err)
{
    static const char *const steps[] = {"__wasm_apply_data_relocs", "_initialize"};
    if (link_libraries(machine, FIRST_HEAP_END, room, err) < 0)
        return error_result(err);
    for (size_t step = 0; step < COUNT(steps); step++)
        for (enum library library = 0; library < LIBRARY_COUNT; library++) {
            struct wt_extern function;
            if (machine->api.wasmtime_instance_export_get(machine->context,
                                                          &machine->instances[library], steps[step],
                                                          strlen(steps[step]), &function))
                call(machine, &function.handle, &(union wt_slot){0}, 1);
        }
    return 0;
}

int machine_restore(struct machine *machine, int file, size_t size, size_t room, struct error *err)
{
    if (link_libraries(machine, size, room, err) < 0)
        return error_result(err);
    /* No frame is live between calls, so the stack stays as it is: untouched. */
    if (mmap(machine->base + STACK_HIGH, size - STACK_HIGH, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_FIXED, file, STACK_HIGH) == MAP_FAILED)
        return error_errno(err, "map the snapshot");
    return 0;
}
