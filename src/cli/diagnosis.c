#include "cli/diagnosis.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "cli/diagnosis_container.h"

static bool reads(const char *root, const char *file, const char *value)
{
    char text[32];
    AUTO(string_drop) char *path = string_format("%s%s", root, file);
    return span_is(span_trim(file_peek(AT_FDCWD, path, text, sizeof text)), value);
}

/* An installation has a profile made for it. A build's must not take that one's name or file. */
static void advise_apparmor(struct buffer *fix)
{
    AUTO(string_drop) char *program = realpath("/proc/self/exe", NULL);
    int folder_size = program ? (int)(strrchr(program, '/') - program) : 0;
    AUTO(string_drop)
    char *beside = string_format("%.*s/../lib/hutch/apparmor-profile", folder_size, program ?: "");
    AUTO(string_drop) char *profile = realpath(beside, NULL);
    buffer_add_text(fix, "AppArmor restricts user namespaces, as on Ubuntu 24.04. Allow them for "
                         "Hutch, as its .deb does:\n");
    if (profile)
        buffer_printf(fix,
                      "  sudo cp %s /etc/apparmor.d/hutch &&\n"
                      "    sudo apparmor_parser --replace /etc/apparmor.d/hutch",
                      profile);
    else
        buffer_printf(fix,
                      "  echo 'abi <abi/4.0>, profile hutch-build \"%s\" flags=(unconfined) { "
                      "userns, }' |\n    sudo tee /etc/apparmor.d/hutch-build &&\n"
                      "    sudo apparmor_parser --replace /etc/apparmor.d/hutch-build",
                      program ?: "/path/to/hutch");
}

void diagnose_namespaces(const char *root, const char *failure, struct buffer *fix)
{
    if (reads(root, "/proc/sys/user/max_user_namespaces", "0"))
        buffer_add_text(
            fix,
            "User namespaces are switched off. Run:\n  sudo sysctl user.max_user_namespaces=16384");
    else if (reads(root, "/proc/sys/kernel/unprivileged_userns_clone", "0"))
        buffer_add_text(fix, "Only root may create user namespaces. Run:\n  sudo sysctl "
                             "kernel.unprivileged_userns_clone=1");
    else if (in_container(root))
        diagnose_container(root, fix);
    else if (reads(root, "/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1"))
        advise_apparmor(fix);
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
        buffer_add_text(fix, "The container needs a cgroup that Hutch may write, with Hutch as its "
                             "only process.\nSee \"Hard limits\" in docs/containers.md. In a "
                             "running container, only the server's own log can tell.");
    else if (!host_has(root, "/sys/fs/cgroup/cgroup.controllers"))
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

void diagnose_overlay(const char *root, const char *failure, struct buffer *fix)
{
    buffer_add_text(
        fix, "Images, installs and long-lived sandboxes need overlayfs in a user namespace. ");
    if (span_contains(span_of(failure), "No such device"))
        buffer_add_text(fix, "Load it:\n  sudo modprobe overlay\n"
                             "  echo overlay | sudo tee /etc/modules-load.d/overlay.conf");
    else if (in_container(root))
        diagnose_container(root, fix);
    else
        buffer_add_text(
            fix,
            "Use Linux 5.15 or newer,\nand let Hutch mount it in any SELinux or AppArmor policy.");
}

/* The end of the highest range in a file like /etc/subuid, or `least` if that is higher. */
static unsigned long end_of_ranges(const char *root, const char *file, unsigned long least)
{
    AUTO(string_drop) char *path = string_format("%s%s", root, file);
    AUTO(buffer_drop) struct buffer text = {0};
    (void)file_read(AT_FDCWD, path, 16 * MIB, &text, &(struct error){0});
    struct span lines = buffer_span(&text);
    for (struct span line, name, first; span_split(&lines, '\n', &line);) {
        if (!span_split(&line, ':', &name) || !span_split(&line, ':', &first) || line.size == 0)
            continue;
        unsigned long end = strtoul(first.data, NULL, 10) + strtoul(line.data, NULL, 10);
        least = end > least ? end : least;
    }
    return least;
}

void diagnose_uids(const char *root, uid_t uid, const char *user, struct buffer *fix)
{
    if (uid == 0) {
        buffer_add_text(fix,
                        "This user namespace has too few uids to spare. Start Hutch outside it, or "
                        "in a container that\nshares the host's, as with Docker's --userns=host.");
        return;
    }
    if (in_container(root) && prctl(PR_CAPBSET_READ, CAP_SETUID, 0, 0, 0) == 0) {
        buffer_add_text(
            fix,
            "A container with no capabilities has no more uids to give; see docs/containers.md.");
        return;
    }
    if (!user) {
        buffer_printf(fix,
                      "Subordinate uids need an account, and uid %u has none. Run:\n"
                      "  sudo useradd --uid %u hutch\n",
                      uid, uid);
    }
    if (!host_has(root, "/usr/bin/newuidmap") || !host_has(root, "/usr/bin/newgidmap"))
        buffer_add_text(fix,
                        "Install newuidmap and newgidmap (on Fedora they are in shadow-utils):\n"
                        "  sudo apt-get install uidmap\n");
    unsigned long first =
        end_of_ranges(root, "/etc/subgid", end_of_ranges(root, "/etc/subuid", 100000));
    buffer_printf(fix,
                  "Unless /etc/subuid and /etc/subgid each grant the account 65536 ids, run:\n"
                  "  sudo usermod --add-subuids %lu-%lu --add-subgids %lu-%lu %s\n"
                  "In a systemd unit, leave out NoNewPrivileges.",
                  first, first + 65535, first, first + 65535, user ?: "hutch");
}

void diagnose_data_folder(const char *path, struct buffer *fix)
{
    static const struct {
        unsigned long magic;
        const char *name;
    } unfit[] = {{OVERLAYFS_SUPER_MAGIC, "overlayfs"},
                 {NFS_SUPER_MAGIC, "NFS"},
                 {V9FS_MAGIC, "9p"},
                 {RAMFS_MAGIC, "ramfs"},
                 {TMPFS_MAGIC, "tmpfs"}};
    if (diagnose_container_capabilities("", fix))
        buffer_add_text(fix, "Failing that: ");
    struct statfs disk = {0};
    (void)statfs(path, &disk);
    for (size_t i = 0; i < COUNT(unfit); i++)
        if ((unsigned long)disk.f_type == unfit[i].magic)
            buffer_printf(fix, "It is on %s. ", unfit[i].name);
    buffer_add_text(
        fix, "Name a folder on a local ext4, XFS or Btrfs disk that has room, with --data-dir.");
    if (disk.f_type == OVERLAYFS_SUPER_MAGIC)
        buffer_add_text(fix, "\nIn a container, that takes a volume. With Docker, add:\n"
                             "  -v hutch:/var/lib/hutch -e HUTCH_DATA_DIR=/var/lib/hutch");
}
