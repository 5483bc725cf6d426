#include "cli/diagnosis.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"

static bool reads(const char *root, const char *file, const char *value)
{
    char text[32];
    AUTO(string_drop) char *path = string_format("%s%s", root, file);
    return span_is(span_trim(file_peek(AT_FDCWD, path, text, sizeof text)), value);
}

static bool exists(const char *root, const char *file)
{
    AUTO(string_drop) char *path = string_format("%s%s", root, file);
    return access(path, F_OK) == 0;
}

static bool in_container(const char *root)
{
    return exists(root, "/.dockerenv") || exists(root, "/run/.containerenv") ||
           exists(root, "/run/secrets/kubernetes.io");
}

void diagnose_namespaces(const char *root, const char *failure, struct buffer *fix)
{
    AUTO(string_drop) char *program = realpath("/proc/self/exe", NULL);
    if (reads(root, "/proc/sys/user/max_user_namespaces", "0"))
        buffer_add_text(
            fix,
            "User namespaces are switched off. Run:\n  sudo sysctl user.max_user_namespaces=16384");
    else if (reads(root, "/proc/sys/kernel/unprivileged_userns_clone", "0"))
        buffer_add_text(fix, "Only root may create user namespaces. Run:\n  sudo sysctl "
                             "kernel.unprivileged_userns_clone=1");
    else if (in_container(root))
        buffer_add_text(
            fix,
            "This is a container, which by default forbids namespaces and hides parts of /proc. "
            "With Docker, add:\n"
            "  --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt "
            "systempaths=unconfined\n"
            "With Podman, add:\n  --security-opt seccomp=unconfined --security-opt unmask=ALL");
    else if (reads(root, "/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1"))
        buffer_printf(
            fix,
            "AppArmor restricts user namespaces, as on Ubuntu 24.04. Allow them for Hutch alone:\n"
            "  echo 'abi <abi/4.0>, profile hutch \"%s\" flags=(unconfined) { userns, }' | sudo "
            "tee /etc/apparmor.d/hutch\n"
            "  sudo apparmor_parser --replace /etc/apparmor.d/hutch",
            program ?: "/path/to/hutch");
    else if (span_contains(span_of(failure), "not implemented"))
        buffer_add_text(fix, "A system call is missing. Hutch needs Linux 5.15 or newer.");
    else
        buffer_add_text(fix, "Hutch must be able to create user namespaces and mount a fresh /proc "
                             "in them. Start it outside any\n"
                             "chroot or seccomp filter, and in a systemd unit leave out "
                             "RestrictNamespaces, ProtectKernelTunables and ProtectProc.");
}

void diagnose_cgroups(const char *root, struct buffer *fix)
{
    if (in_container(root))
        buffer_add_text(fix, "Give the container a writable cgroup of its own, with Hutch as its "
                             "only process, and a memory limit.");
    else if (!exists(root, "/sys/fs/cgroup/cgroup.controllers"))
        buffer_add_text(fix, "This host has cgroup v1, which is not delegated to users. Start "
                             "Hutch as root (its server and guests\n"
                             "give root up), or boot with systemd.unified_cgroup_hierarchy=1.");
    else
        buffer_printf(fix,
                      "Give Hutch a delegated cgroup of its own:\n  systemd-run %s--scope -p "
                      "Delegate=yes hutch serve\n"
                      "In a unit file, set Delegate=yes.",
                      geteuid() == 0 ? "" : "--user ");
}
