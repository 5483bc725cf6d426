/*
 * The part of Wasmtime's C API that Hutch uses. The library is loaded when a sandbox starts and its
 * headers are not needed to build, so the layouts here are those of the release that is pinned.
 */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/span.h"

struct wt_config;
struct wt_context;
struct wt_engine;
struct wt_error;
struct wt_import;
struct wt_module;
struct wt_store;
struct wt_trap;
struct wt_type;
struct wt_value_type;

/* A function, global, table, memory or instance. Each needs this much room at most. */
struct wt_handle {
    uint64_t opaque[3];
};

enum { WT_TYPE_I32 = 0, WT_TYPE_FUNCTION = 129 };
enum { WT_VALUE_I32 = 0, WT_VALUE_FUNCTION = 5 };
enum { WT_FUNCTION, WT_GLOBAL, WT_TABLE, WT_MEMORY };

struct wt_extern {
    uint8_t kind;
    struct wt_handle handle;
};

struct wt_value {
    uint8_t kind;
    union {
        struct wt_handle function;
        uint32_t i32;
    };
};

/* An argument or a result. Only the function's type says which member holds it. */
union wt_slot {
    int32_t number;
    uint32_t address; /* or a size */
    int64_t wide;
    uint8_t room[16];
};

struct wt_bytes {
    size_t size;
    char *data;
};

struct wt_imports {
    size_t count;
    struct wt_import **items;
};

struct wt_limits {
    uint32_t least;
    uint32_t most;
};

/* The slots hold the arguments, and take the results. */
typedef struct wt_trap *wt_callback(void *context, void *caller, union wt_slot *slots,
                                    size_t count);

#define WASMTIME_FUNCTIONS(X)                                                                      \
    X(wasm_config_new, struct wt_config *, void)                                                   \
    X(wasmtime_config_max_wasm_stack_set, void, struct wt_config *, size_t)                        \
    X(wasmtime_config_async_stack_size_set, void, struct wt_config *, size_t)                      \
    X(wasmtime_config_native_unwind_info_set, void, struct wt_config *, bool)                      \
    X(wasmtime_config_memory_may_move_set, void, struct wt_config *, bool)                         \
    X(wasm_engine_new_with_config, struct wt_engine *, struct wt_config *)                         \
    X(wasmtime_module_new, struct wt_error *, struct wt_engine *, const char *, size_t,            \
      struct wt_module **)                                                                         \
    X(wasmtime_module_serialize, struct wt_error *, struct wt_module *, struct wt_bytes *)         \
    X(wasmtime_module_deserialize_file, struct wt_error *, struct wt_engine *, const char *,       \
      struct wt_module **)                                                                         \
    X(wasmtime_module_imports, void, const struct wt_module *, struct wt_imports *)                \
    X(wasm_importtype_module, const struct wt_bytes *, const struct wt_import *)                   \
    X(wasm_importtype_name, const struct wt_bytes *, const struct wt_import *)                     \
    X(wasm_importtype_type, const struct wt_type *, const struct wt_import *)                      \
    X(wasm_externtype_as_functype_const, const struct wt_type *, const struct wt_type *)           \
    X(wasm_valtype_new, struct wt_value_type *, uint8_t)                                           \
    X(wasm_globaltype_new, struct wt_type *, struct wt_value_type *, uint8_t)                      \
    X(wasm_tabletype_new, struct wt_type *, struct wt_value_type *, const struct wt_limits *)      \
    X(wasm_memorytype_new, struct wt_type *, const struct wt_limits *)                             \
    X(wasmtime_store_new, struct wt_store *, struct wt_engine *, void *, void (*)(void *))         \
    X(wasmtime_store_context, struct wt_context *, struct wt_store *)                              \
    X(wasmtime_store_delete, void, struct wt_store *)                                              \
    X(wasmtime_memory_new, struct wt_error *, struct wt_context *, const struct wt_type *,         \
      struct wt_handle *)                                                                          \
    X(wasmtime_memory_data, char *, struct wt_context *, const struct wt_handle *)                 \
    X(wasmtime_memory_data_size, size_t, struct wt_context *, const struct wt_handle *)            \
    X(wasmtime_table_new, struct wt_error *, struct wt_context *, const struct wt_type *,          \
      const struct wt_value *, struct wt_handle *)                                                 \
    X(wasmtime_table_set, struct wt_error *, struct wt_context *, const struct wt_handle *,        \
      uint64_t, const struct wt_value *)                                                           \
    X(wasmtime_global_new, struct wt_error *, struct wt_context *, const struct wt_type *,         \
      const struct wt_value *, struct wt_handle *)                                                 \
    X(wasmtime_global_get, void, struct wt_context *, const struct wt_handle *, struct wt_value *) \
    X(wasmtime_global_set, struct wt_error *, struct wt_context *, const struct wt_handle *,       \
      const struct wt_value *)                                                                     \
    X(wasmtime_func_new_unchecked, void, struct wt_context *, const struct wt_type *,              \
      wt_callback *, void *, void (*)(void *), struct wt_handle *)                                 \
    X(wasmtime_func_call_unchecked, struct wt_error *, struct wt_context *,                        \
      const struct wt_handle *, union wt_slot *, size_t, struct wt_trap **)                        \
    X(wasmtime_instance_new, struct wt_error *, struct wt_context *, const struct wt_module *,     \
      const struct wt_extern *, size_t, struct wt_handle *, struct wt_trap **)                     \
    X(wasmtime_instance_export_get, bool, struct wt_context *, const struct wt_handle *,           \
      const char *, size_t, struct wt_extern *)                                                    \
    X(wasmtime_error_message, void, const struct wt_error *, struct wt_bytes *)                    \
    X(wasm_trap_message, void, const struct wt_trap *, struct wt_bytes *)

struct wasmtime {
#define AS_MEMBER(name, result, ...) result (*name)(__VA_ARGS__);
    WASMTIME_FUNCTIONS(AS_MEMBER)
#undef AS_MEMBER
};

int wasmtime_load(struct wasmtime *api, const char *path, struct error *err);
/* Fails, in the last line of Wasmtime's own words, unless both are NULL. */
int wasmtime_check(const struct wasmtime *api, const struct wt_error *error,
                   const struct wt_trap *trap, struct error *err);
