#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/memory.h"
#include "cli/diagnosis.h"
#include "unit.h"

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int type,
                        UNUSED struct FTW *walk)
{
    return remove(path);
}

/* On a made-up host that has just this one file. */
static void assert_fix(const char *file, const char *content, const char *for_namespaces,
                       const char *for_cgroups)
{
    char root[] = "/tmp/hutch-host-XXXXXX";
    assert_non_null(mkdtemp(root));
    AUTO(string_drop) char *path = string_format("%s%s", root, file);
    assert_int_equal(file_make_parents(AT_FDCWD, path, 0700, &(struct error){0}), 0);
    AUTO(fd_drop) int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    assert_int_equal(fd_write_all(fd, content, strlen(content)), 0);

    AUTO(buffer_drop) struct buffer namespaces = {0};
    AUTO(buffer_drop) struct buffer cgroups = {0};
    diagnose_namespaces(root, "Operation not permitted", &namespaces);
    diagnose_cgroups(root, &cgroups);
    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    assert_mentions(buffer_text(&namespaces), for_namespaces);
    assert_mentions(buffer_text(&cgroups), for_cgroups);
}

TEST(each_kind_of_host_gets_its_own_fix)
{
    assert_fix("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n", "apparmor_parser",
               "cgroup v1");
    assert_fix("/proc/sys/kernel/unprivileged_userns_clone", "0\n", "unprivileged_userns_clone=1",
               "cgroup v1");
    assert_fix("/proc/sys/user/max_user_namespaces", "0\n", "sysctl user.max_user_namespaces",
               "cgroup v1");
    assert_fix("/.dockerenv", "", "systempaths=unconfined", "container");
    assert_fix("/sys/fs/cgroup/cgroup.controllers", "cpu memory pids\n", "chroot", "Delegate=yes");
}

TEST(the_subordinate_uids_that_are_advised_belong_to_nobody_else)
{
    char root[] = "/tmp/hutch-host-XXXXXX";
    assert_non_null(mkdtemp(root));
    AUTO(string_drop) char *etc = string_format("%s/etc/", root);
    struct error err;
    assert_int_equal(file_make_parents(AT_FDCWD, etc, 0700, &err), 0);
    AUTO(fd_drop) int folder = open(etc, O_RDONLY | O_CLOEXEC);
    assert_int_equal(
        file_replace(folder, "subuid", span_of("a:300000:65536\r\nb:100000:9\n#\n"), 0600, &err),
        0);

    AUTO(buffer_drop) struct buffer fix = {0};
    diagnose_uids(root, 1000, "ann", &fix);
    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    assert_mentions(buffer_text(&fix), "apt-get install uidmap");
    assert_mentions(buffer_text(&fix),
                    "--add-subuids 365536-431071 --add-subgids 365536-431071 ann");
}

RUN_TESTS(cmocka_unit_test(each_kind_of_host_gets_its_own_fix),
          cmocka_unit_test(the_subordinate_uids_that_are_advised_belong_to_nobody_else))
