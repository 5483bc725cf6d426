/* What cannot be found out about the host is an error, and never the laxer answer. */
#include <sys/resource.h>
#include <sys/wait.h>

#include "isolation/native/cgroup_home.c" // NOLINT(bugprone-suspicious-include)
#include "isolation/native/identity.h"
#include "unit.h"

static void put(int folder, const char *name, const char *text)
{
    assert_int_equal(file_replace(folder, name, span_of(text), 0600, &(struct error){0}), 0);
}

static void take(int folder, const char *name, const char *expected)
{
    char text[64];
    assert_string_equal(file_peek(folder, name, text, sizeof text).data, expected);
    assert_int_equal(unlinkat(folder, name, 0), 0);
}

/* An ordinary folder stands in for the cgroup. */
TEST(an_unread_list_of_controllers_does_not_drop_the_cpu_quota)
{
    char path[] = "/tmp/hutch-cgroup-XXXXXX";
    AUTO(fd_drop) int folder = open(mkdtemp(path) ?: "", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct error err;
    put(folder, "cgroup.subtree_control", "");
    assert_true(switch_controllers(folder, '+', &err) < 0);
    assert_mentions(err.text, "cgroup.controllers");
    assert_true(check_alone(folder, path, getpid(), &err) < 0);

    put(folder, "cgroup.controllers", "cpuset memory pids cpu\n");
    assert_int_equal(switch_controllers(folder, '+', &err), 0);
    take(folder, "cgroup.subtree_control", "+memory +pids +cpu");
    take(folder, "cgroup.controllers", "cpuset memory pids cpu\n");
    assert_int_equal(rmdir(path), 0);
}

TEST(root_is_not_told_to_stay_root_when_its_maps_cannot_be_read)
{
    struct rlimit usual;
    uid_t user = 0;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, usual.rlim_max}), 0);
    int result = host_ids_server(&user, &(struct error){0});
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_int_equal(result, geteuid() == 0 ? -EMFILE : 0);
    assert_int_equal(user, geteuid() == 0 ? 0 : (uid_t)-1);
}

/* An empty root stands in for a /proc that has no maps. */
TEST(root_has_a_user_to_become_on_a_kernel_without_user_namespaces)
{
    if (geteuid() != 0)
        skip();
    char path[] = "/tmp/hutch-root-XXXXXX";
    assert_non_null(mkdtemp(path));
    pid_t child = fork();
    uid_t user = 0;
    if (child == 0)
        _exit(chroot(path) < 0 || host_ids_server(&user, &(struct error){0}) < 0 || user == 0 ||
              user == (uid_t)-1);
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(rmdir(path), 0);
    assert_int_equal(status, 0);
}

RUN_TESTS(cmocka_unit_test(root_has_a_user_to_become_on_a_kernel_without_user_namespaces),
          cmocka_unit_test(an_unread_list_of_controllers_does_not_drop_the_cpu_quota),
          cmocka_unit_test(root_is_not_told_to_stay_root_when_its_maps_cannot_be_read))
