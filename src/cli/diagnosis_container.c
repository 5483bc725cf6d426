#include "cli/diagnosis_container.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/kernel.h"
#include "base/memory.h"

#define SECCOMP_OPTION "  --security-opt seccomp=deploy/container/seccomp.json\n"
#define PROC_OPTION "  --security-opt systempaths=unconfined\n"
#define APPARMOR_OPTION "  --security-opt apparmor=unconfined\n"

/* Those that runtimes' default profiles keep for containers with capabilities. */
static const struct {
    long number;
    const char *name;
} set_up_calls[] = {
    {.number = SYS_unshare, .name = "unshare"},
    {.number = SYS_mount, .name = "mount"},
    {.number = SYS_mount_setattr, .name = "mount_setattr"},
    {.number = SYS_move_mount, .name = "move_mount"},
    {.number = SYS_open_tree, .name = "open_tree"},
    {.number = SYS_pivot_root, .name = "pivot_root"},
    {.number = SYS_setdomainname, .name = "setdomainname"},
    {.number = SYS_sethostname, .name = "sethostname"},
    {.number = SYS_setns, .name = "setns"},
    {.number = SYS_umount2, .name = "umount2"},
};

static const struct {
    int number;
    const char *name;
} root_capabilities[] = {
    {.number = CAP_CHOWN, .name = "CHOWN"},
    {.number = CAP_DAC_OVERRIDE, .name = "DAC_OVERRIDE"},
    {.number = CAP_FOWNER, .name = "FOWNER"},
    {.number = CAP_KILL, .name = "KILL"},
    {.number = CAP_SETGID, .name = "SETGID"},
    {.number = CAP_SETUID, .name = "SETUID"},
    {.number = CAP_SYS_ADMIN, .name = "SYS_ADMIN"},
};

bool host_has(const char *root, const char *file)
{
    AUTO(string_drop) char *path = string_format("%s%s", root, file);
    return access(path, F_OK) == 0;
}

bool in_container(const char *root)
{
    return host_has(root, "/.dockerenv") || host_has(root, "/run/.containerenv") ||
           host_has(root, "/run/secrets/kubernetes.io") || (!*root && getenv("container"));
}

/* What follows the first `mark` in the file; NULL if there is none. */
static char *read_after(const char *root, const char *file, const char *mark)
{
    AUTO(string_drop) char *path = string_format("%s%s", root, file);
    AUTO(buffer_drop) struct buffer text = {0};
    (void)file_read(AT_FDCWD, path, 16 * MIB, &text, &(struct error){0});
    const char *found = strstr(buffer_text(&text), mark);
    return found ? string_copy(found + strlen(mark)) : NULL;
}

static bool mentions(const char *root, const char *file, const char *mark)
{
    AUTO(string_drop) char *rest = read_after(root, file, mark);
    return rest;
}

/* Each call is given arguments that the kernel would reject, with another errno than a filter's. */
static int count_admitted_calls(void)
{
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWUTS) < 0)
        return 0;
    int count = 0;
    while (count < (int)COUNT(set_up_calls) &&
           (syscall(set_up_calls[count].number, -1L, -1L, -1L, -1L, -1L) == 0 ||
            (errno != EPERM && errno != ENOSYS)))
        count++;
    return count;
}

static const char *refused_call(void)
{
    int status = 0;
    pid_t child = fork();
    if (child == 0)
        _exit(count_admitted_calls());
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0 || !WIFEXITED(status))
        return NULL;
    size_t admitted = (size_t)WEXITSTATUS(status);
    return admitted < COUNT(set_up_calls) ? set_up_calls[admitted].name : NULL;
}

bool diagnose_container_capabilities(const char *root, struct buffer *fix)
{
    AUTO(string_drop) char *field = read_after(root, "/proc/self/status", "\nCapEff:");
    if (!field || !in_container(root) || !mentions(root, "/proc/self/status", "\nUid:\t0\t"))
        return false;
    AUTO(buffer_drop) struct buffer missing = {0};
    unsigned long long held = strtoull(field, NULL, 16);
    for (size_t i = 0; i < COUNT(root_capabilities); i++)
        if (!(held >> root_capabilities[i].number & 1))
            buffer_printf(&missing, " %s", root_capabilities[i].name);
    if (missing.size > 0)
        buffer_printf(fix,
                      "As root, Hutch needs capabilities that it lacks:%s.\n"
                      "Any other user needs none, so add:\n  --user 9385:9385\n",
                      missing.data);
    return missing.size > 0;
}

static void name_security_modules(const char *root, struct buffer *fix)
{
    static const char label[] = "/proc/self/attr/current";
    if (mentions(root, "/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1")) {
        if (!mentions(root, label, "hutch"))
            buffer_add_text(fix, "The host's AppArmor restricts user namespaces. Load Hutch's "
                                 "profile there, and add:\n  --security-opt apparmor=hutch\n");
    } else if (mentions(root, label, "(enforce)")) {
        buffer_add_text(fix, "The container's AppArmor profile may forbid mounts. Add:\n");
        buffer_add_text(fix, APPARMOR_OPTION);
    }
    if (mentions(root, label, ":container_t:"))
        buffer_add_text(fix,
                        "SELinux may forbid the mounts. Add:\n  --security-opt label=disable\n");
}

bool diagnose_container_calls(const char *root, struct buffer *fix)
{
    bool is_filtered = in_container(root) && mentions(root, "/proc/self/status", "\nSeccomp:\t2");
    const char *call = is_filtered ? refused_call() : NULL;
    if (call)
        buffer_printf(fix, "The container is refused the system call %s. Use Hutch's profile:\n%s",
                      call, SECCOMP_OPTION);
    return call;
}

void diagnose_container(const char *root, struct buffer *fix)
{
    size_t size_before = fix->size;
    (void)diagnose_container_calls(root, fix);
    if (mentions(root, "/proc/self/mountinfo", " /proc/"))
        buffer_add_text(fix, "Parts of the container's /proc are covered, so Linux will mount no "
                             "other. Add:\n" PROC_OPTION);
    name_security_modules(root, fix);
    (void)diagnose_container_capabilities(root, fix);
    if (fix->size == size_before)
        buffer_add_text(
            fix,
            "A container needs these, as docs/containers.md explains:\n" SECCOMP_OPTION PROC_OPTION
                APPARMOR_OPTION);
}
