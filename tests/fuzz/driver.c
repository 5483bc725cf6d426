/*
 * PROGRAM TARGET [LIBFUZZER_OPTION | CORPUS | INPUT]...
 *
 * Targets unpack archives and serve requests. So they run with no network but their own loopback,
 * and can write only in the current folder.
 */
#include "base/fd.h"
#include "base/kernel.h"
#include "fuzz.h"

#include <fcntl.h>
#include <limits.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>

int LLVMFuzzerRunDriver(int *argc, char ***argv, int (*run)(const uint8_t *data, size_t size));

static const struct target *chosen;
static unsigned long accepted;
static int report = -1;

static void mount_scratch(void)
{
    PROVE(mount("scratch", SCRATCH, "tmpfs", 0, "size=1g,nr_inodes=64k") == 0);
}

int scratch_renew(void)
{
    PROVE(umount2(SCRATCH, MNT_DETACH) == 0);
    mount_scratch();
    return open(SCRATCH, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

void scratch_write(const char *name, struct span content)
{
    AUTO(string_drop) char *path = string_format(SCRATCH "/%s", name);
    AUTO(fd_drop) int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    PROVE(fd_write_all(file, content.data, content.size) == 0);
}

static void set_read_only(const char *path, bool read_only)
{
    uint64_t attributes[4] = {read_only, !read_only};
    PROVE(syscall(SYS_mount_setattr, AT_FDCWD, path, read_only ? AT_RECURSIVE : 0, attributes,
                  sizeof attributes) == 0);
}

static void confine(void)
{
    struct error err;
    uid_t user = geteuid();
    gid_t group = getegid();
    PROVE(unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET) == 0);
    PROVE(file_set(AT_FDCWD, "/proc/self/setgroups", &err, "deny") == 0);
    PROVE(file_set(AT_FDCWD, "/proc/self/uid_map", &err, "0 %u 1", user) == 0);
    PROVE(file_set(AT_FDCWD, "/proc/self/gid_map", &err, "0 %u 1", group) == 0);

    char here[PATH_MAX];
    PROVE(getcwd(here, sizeof here) && mount(here, here, NULL, MS_BIND, NULL) == 0);
    set_read_only("/", true);
    set_read_only(here, false);
    PROVE(chdir(here) == 0);
    (void)mkdir(SCRATCH, 0700);
    mount_scratch();

    AUTO(fd_drop) int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    PROVE(ioctl(control, SIOCSIFFLAGS, &loopback) == 0);

    AUTO(string_drop) char *home = string_format("%s/" SCRATCH, here);
    PROVE(clearenv() == 0 && setenv("HOME", home, 1) == 0 && setenv("PATH", "/usr/bin", 1) == 0);
}

static int run(const uint8_t *data, size_t size)
{
    accepted += chosen->run((struct span){(const char *)data, size});
    return 0;
}

static void report_accepted(void)
{
    (void)dprintf(report, "stat::accepted: %lu\n", accepted);
}

int main(int argc, char **argv)
{
    for (const struct target *const *table = target_tables; *table; table++)
        for (const struct target *target = *table; target->name; target++)
            if (argc < 2)
                (void)puts(target->name);
            else if (strcmp(target->name, argv[1]) == 0)
                chosen = target;
    if (!chosen)
        return argc < 2 ? EXIT_SUCCESS : EXIT_FAILURE;

    confine();
    (void)signal(SIGPIPE, SIG_IGN);
    /* libFuzzer may close stderr, to silence the target. */
    report = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    PROVE(atexit(report_accepted) == 0);
    argv[1] = argv[0];
    return LLVMFuzzerRunDriver(&(int){argc - 1}, &(char **){argv + 1}, run);
}
