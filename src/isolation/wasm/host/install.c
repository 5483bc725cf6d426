/* The steps of `hutch setup wasm` that need the interpreter. No guest's code is involved. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "isolation/wasm/briefing.h"
#include "isolation/wasm/host/layout.h"
#include "isolation/wasm/host/python.h"
#include "isolation/wasm/host/roles.h"
#include "isolation/wasm/host/sources.h"

static const char compile_library[] =
    "import compileall, os, py_compile\n"
    "mode = py_compile.PycInvalidationMode.UNCHECKED_HASH\n"
    "assert compileall.compile_dir(os.path.dirname(os.__file__), quiet=1, force=True,\n"
    "                              invalidation_mode=mode)\n";

static void print(UNUSED struct host *host, UNUSED enum frame_type type, struct span bytes)
{
    (void)fd_write_all(STDERR_FILENO, bytes.data, bytes.size);
}

static void give_up(UNUSED struct host *host, int code)
{
    _exit(code ?: 1);
}

static int load(struct host *host, const char *programs, struct error *err)
{
    *host = (struct host){.line = -1, .emit = print, .exit = give_up};
    struct sandbox_shape roomy = {.memory_mb = 1024, .disk_mb = 1024, .open_files = 256};
    if (python_load(host, roomy, err) < 0)
        return error_result(err);
    int opened = open(programs, O_PATH | O_CLOEXEC);
    if (opened < 0)
        return error_errno(err, "open %s", programs);
    layout_plant(host, &(struct shown_folders){.opened = {opened}, .count = 1});
    return 0;
}

int install_library(const char *programs, struct error *err)
{
    static struct host host;
    if (load(&host, programs, err) < 0)
        return error_result(err);
    int opened = open("usr", O_PATH | O_CLOEXEC);
    if (opened < 0)
        return error_errno(err, "open usr");
    struct node *usr = host_folder_plant(&host.tree, host.tree.root, "usr", opened, true);
    if (python_boot(&host, USUAL_VARIABLES, err) < 0)
        return error_result(err);
    if (!python_execute(&host, compile_library))
        return error_set(err, EIO, "the standard library did not compile");
    return archive_write(&host.tree, usr, WASM_ARCHIVE, err);
}

int install_snapshot(const char *programs, struct error *err)
{
    static struct host host;
    if (load(&host, programs, err) < 0 ||
        archive_plant(&host.tree, host.tree.root, "usr", WASM_ARCHIVE, err) < 0)
        return error_result(err);
    AUTO(string_drop) char *name = python_snapshot_name(&host);
    printf("%s\n", name);
    if (access(name, R_OK) == 0)
        return 0;
    if (python_boot(&host, USUAL_VARIABLES, err) < 0)
        return error_result(err);
    python_prepare(&host, true);
    return python_save(&host, name, err);
}
