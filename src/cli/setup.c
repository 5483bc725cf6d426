/* `hutch setup`: runs an isolation's installer, which is a script, and then tries the result. */
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/command.h"
#include "cli/doctor/doctor.h"

/* The data folder is private even if this is what makes it, but guests must read what is set up. */
static int claim_folder(const char *path, struct error *err)
{
    if (file_make_parents(AT_FDCWD, path, 0700, err) < 0)
        return error_result(err);
    (void)umask(022);
    (void)mkdir(path, 0755);
    AUTO(fd_drop) int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || flock(folder, LOCK_EX) < 0)
        return error_errno(err, "open %s", path);
    return fd_take(&folder);
}

/* The script is given its folder, and is quick when that is up to date. */
static int install(const struct engine_config *config, const char *name, struct error *err)
{
    if (!config->setup_dir)
        return error_set(err, ENOENT, "there is no home folder; name a folder with --setup-dir");
    AUTO(string_drop) char *path = string_format("%s/%s", config->setup_dir, name);
    AUTO(fd_drop) int lock = claim_folder(path, err);
    if (lock < 0)
        return lock;
    AUTO(string_drop) char *folder = realpath(path, NULL);
    AUTO(string_drop) char *script = string_format("%s/setup-%s.sh", config->programs, name);
    pid_t child = 0;
    int status = 0;
    errno =
        posix_spawnp(&child, "bash", NULL, NULL, (char *[]){"bash", script, folder, NULL}, environ);
    if (errno != 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return error_errno(err, "run bash");
    return status == 0 ? 0 : error_set(err, EIO, "its installer failed, as it says above");
}

static int set_up(const struct invocation *invocation)
{
    enum isolation_kind kind = ISOLATION_USUAL;
    struct error err;
    if (isolation_find(span_of(invocation->operand), &kind, &err) < 0) {
        log_error("%s", err.text);
        return EXIT_USAGE;
    }
    if (kind != ISOLATION_NATIVE &&
        install(&invocation->settings.engine, isolation_name(kind), &err) < 0) {
        log_error("cannot set up %s: %s", isolation_name(kind), err.text);
        return EXIT_FAILURE;
    }
    return invocation_option(invocation, "no-trial")
               ? EXIT_SUCCESS
               : examine_isolation(&invocation->settings, kind);
}

static const struct option options[] = {
    {.name = "no-trial", .help = "only install it, as when building a machine's image"},
    {0},
};

const struct command setup_commands[] = {
    {
        .name = "setup",
        .operand = "gvisor|wasm",
        .summary = "Install what an isolation needs, and try it",
        .examples = "  hutch setup gvisor\n  hutch setup wasm --setup-dir /opt/hutch\n"
                    "\nA server that is running offers it after its next start.\n",
        .options = options,
        .run = set_up,
    },
    {0}};
