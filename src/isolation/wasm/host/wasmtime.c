#include "isolation/wasm/host/wasmtime.h"

#include <dlfcn.h>
#include <string.h>

int wasmtime_load(struct wasmtime *api, const char *path, struct error *err)
{
#define AS_ROW(name, ...) {#name, offsetof(struct wasmtime, name)},
    static const struct {
        const char *name;
        size_t offset;
    } functions[] = {WASMTIME_FUNCTIONS(AS_ROW)};
#undef AS_ROW
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    for (size_t i = 0; library && i < COUNT(functions); i++) {
        void *function = dlsym(library, functions[i].name);
        if (!function)
            return error_set(err, ENOEXEC, "%s lacks %s", path, functions[i].name);
        memcpy((char *)api + functions[i].offset, &function, sizeof function);
    }
    return library ? 0 : error_set(err, ENOEXEC, "load Wasmtime: %s", dlerror());
}

int wasmtime_check(const struct wasmtime *api, const struct wt_error *error,
                   const struct wt_trap *trap, struct error *err)
{
    struct wt_bytes message = {0};
    if (error)
        api->wasmtime_error_message(error, &message);
    else if (trap)
        api->wasm_trap_message(trap, &message);
    else
        return 0;
    struct span lines = span_trim((struct span){message.data, strnlen(message.data, message.size)});
    struct span cause = lines;
    for (struct span line; span_split(&lines, '\n', &line);)
        cause = span_trim(line);
    return error_set(err, EIO, "%.*s", (int)cause.size, cause.data);
}
