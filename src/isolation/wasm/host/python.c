#include "isolation/wasm/host/python.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"

/* A snapshot is the machine's memory. Its first word, which nothing uses, is host->runtime. */

static const char runtime_files[] =
    "hutch_channel.py hutch_ending.py hutch_imports.py "
    "hutch_program.py hutch_rehearsal.py hutch_result.py "
    "hutch_wasm.py hutch_wasm_lacks.py hutch_wasm_ssl.py hutch_wasm_x509.py";

static void crash(struct host *host, const char *why)
{
    AUTO(string_drop) char *line = string_format("the interpreter crashed: %s\n", why);
    host->emit(host, FRAME_STDERR, span_of(line));
    host->exit(host, 128 + SIGSEGV);
}

int python_load(struct host *host, struct sandbox_shape shape, struct error *err)
{
    static const struct host_call *const calls[] = {
        descriptor_calls, path_calls, socket_calls, name_calls, waiting_calls, system_calls, NULL};
    host->machine = (struct machine){.host = host, .calls = calls, .crash = crash};
    host->room = shape.memory_mb * MIB;
    host->tree = tree_new(shape.disk_mb * MIB);
    host->folder = host->tree.root;
    host->folder->holds++;
    descriptors_open_standard(host, shape.open_files);
    return machine_load(&host->machine, err);
}

static uint32_t give(struct host *host, const char *text)
{
    return machine_give(&host->machine, span_of(text));
}

int python_boot(struct host *host, struct span variables, struct error *err)
{
    struct machine *machine = &host->machine;
    if (machine_boot(machine, host->room, err) < 0)
        return error_result(err);
    for (struct span variable; span_split(&variables, '\0', &variable);)
        (void)MACHINE_CALL(machine, "putenv", machine_give(machine, variable));
    (void)MACHINE_CALL(machine, "putenv", give(host, "PYTHONHOME=/usr"));
    (void)MACHINE_CALL(machine, "Py_InitializeEx", 1);
    return 0;
}

bool python_execute(struct host *host, const char *code)
{
    return MACHINE_CALL(&host->machine, "PyRun_SimpleStringFlags", give(host, code), 0) == 0;
}

void python_prepare(struct host *host, bool for_snapshot)
{
    struct machine *machine = &host->machine;
    if (python_execute(host, "__import__('sys').path.insert(0, '" GUEST_PROGRAMS "')"))
        host->runtime = MACHINE_CALL(machine, "PyImport_ImportModule", give(host, "hutch_wasm"));
    if (!host->runtime)
        (void)MACHINE_CALL(machine, "PyErr_PrintEx", 0);
    if (!host->runtime ||
        python_call(host, "prepare",
                    span_of(for_snapshot ? "from a snapshot" : "started afresh for each run")) < 0)
        host->exit(host, 1);
}

int32_t python_call(struct host *host, const char *name, struct span argument)
{
    struct machine *machine = &host->machine;
    uint32_t function =
        MACHINE_CALL(machine, "PyObject_GetAttrString", host->runtime, give(host, name));
    uint32_t bytes = MACHINE_CALL(machine, "PyBytes_FromStringAndSize",
                                  machine_give(machine, argument), (uint32_t)argument.size);
    uint32_t result =
        function && bytes ? MACHINE_CALL(machine, "PyObject_CallOneArg", function, bytes) : 0;
    if (result)
        return (int32_t)MACHINE_CALL(machine, "PyLong_AsLong", result);
    (void)MACHINE_CALL(machine, "PyErr_PrintEx", 0);
    return -1;
}

char *python_snapshot_name(struct host *host)
{
    uint64_t hash = 0;
    struct span names = span_of(runtime_files);
    for (struct span name; span_split(&names, ' ', &name);) {
        AUTO(string_drop) char *path = string_format(GUEST_PROGRAMS "/%.*s", SPAN_FORMAT(name));
        struct place place;
        if (tree_walk(&host->tree, host->tree.root, path, true, &place) == 0 && place.node)
            hash = hash * 31 + span_hash((struct span){place.node->data, place.node->size});
    }
    return string_format("%016" PRIx64 ".snapshot", hash);
}

int python_save(struct host *host, const char *path, struct error *err)
{
    machine_set_word(&host->machine, 0, host->runtime);
    return file_replace(AT_FDCWD, path, machine_memory(&host->machine), 0644, err);
}

int python_restore(struct host *host, const char *path, struct error *err)
{
    AUTO(fd_drop) int file = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (file < 0 || fstat(file, &status) < 0)
        return error_errno(err, "open %s", path);
    size_t size = (size_t)status.st_size;
    if (size <= MACHINE_SCRATCH || size % WASM_PAGE != 0 ||
        read(file, &host->runtime, sizeof host->runtime) != sizeof host->runtime)
        return error_set(err, EIO, "%s is damaged; delete it, and run `hutch setup wasm`", path);
    return machine_restore(&host->machine, file, size, host->room, err);
}
