#include "guest/service/users.h"

#include <fcntl.h>
#include <grp.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "guest/service_protocol.h"

#define MAX_TABLE_SIZE (4 * MIB)

enum { FIELD_NAME, FIELD_ID = 2, FIELD_GID, FIELD_MEMBERS = 3, FIELD_HOME = 5 };

static void read_table(const char *path, struct buffer *out)
{
    AUTO(fd_drop) int file = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct stat status;
    struct error ignored;
    if (file >= 0 && fstat(file, &status) == 0 && S_ISREG(status.st_mode))
        (void)fd_read_all(file, MAX_TABLE_SIZE, out, &ignored);
}

static void load(struct accounts *accounts)
{
    if (accounts->loaded)
        return;
    accounts->loaded = true;
    read_table("/etc/passwd", &accounts->users);
    read_table("/etc/group", &accounts->groups);
}

static struct span field_of(struct span line, int index)
{
    struct span field = {"", 0};
    for (int i = 0; i <= index; i++)
        if (!span_split(&line, ':', &field))
            return span_of("");
    return span_trim(field);
}

static bool read_id(struct span text, unsigned *id)
{
    uint64_t value = 0;
    for (size_t i = 0; i < text.size && i < 10; i++) {
        if (text.data[i] < '0' || text.data[i] > '9')
            return false;
        value = value * 10 + (uint64_t)(text.data[i] - '0');
    }
    *id = (unsigned)value;
    return text.size > 0 && text.size <= 10 && value < UINT32_MAX;
}

/* Empty if no line has that value there. */
static struct span line_with(const struct buffer *table, int index, struct span value)
{
    struct span rest = span_without_bom(buffer_span(table));
    for (struct span line; span_split(&rest, '\n', &line);)
        if (span_equals(field_of(line, index), value))
            return line;
    return span_of("");
}

static struct span name_of(const struct buffer *table, unsigned id)
{
    char number[16];
    (void)snprintf(number, sizeof number, "%u", id);
    return field_of(line_with(table, FIELD_ID, span_of(number)), FIELD_NAME);
}

struct span accounts_user_name(struct accounts *accounts, uid_t uid)
{
    load(accounts);
    return name_of(&accounts->users, uid);
}

struct span accounts_group_name(struct accounts *accounts, gid_t gid)
{
    load(accounts);
    return name_of(&accounts->groups, gid);
}

void accounts_drop(struct accounts *accounts)
{
    buffer_drop(&accounts->users);
    buffer_drop(&accounts->groups);
}

static void find_groups(const struct accounts *accounts, struct user *user)
{
    user->groups[user->group_count++] = user->gid;
    struct span rest = buffer_span(&accounts->groups);
    for (struct span line; user->group_count < USER_MAX_GROUPS && span_split(&rest, '\n', &line);) {
        struct span members = field_of(line, FIELD_MEMBERS);
        bool listed = false;
        for (struct span member; span_split(&members, ',', &member);)
            listed |= span_is(member, user->name);
        if (listed && read_id(field_of(line, FIELD_ID), &user->groups[user->group_count]))
            user->group_count++;
    }
}

int user_find(const char *name, struct user *out, struct error *err)
{
    *out = (struct user){0};
    if (!*name)
        return 0;
    AUTO(accounts_drop) struct accounts accounts = {0};
    load(&accounts);
    bool numeric = read_id(span_of(name), &out->uid);
    struct span line = line_with(&accounts.users, numeric ? FIELD_ID : FIELD_NAME, span_of(name));
    bool listed = read_id(field_of(line, FIELD_GID), &out->gid) &&
                  read_id(field_of(line, FIELD_ID), &out->uid);
    if (!listed && !numeric)
        return error_set(err, EINVAL,
                         SERVICE_NO_SUCH_USER " \"%.64s\"; name one from its /etc/passwd, or "
                                              "give a number",
                         name);
    if (!listed)
        out->gid = out->uid;
    struct span found = listed ? field_of(line, FIELD_NAME) : span_of(name);
    struct span home = listed ? field_of(line, FIELD_HOME) : span_of("/");
    (void)snprintf(out->name, sizeof out->name, "%.*s", (int)found.size, found.data);
    (void)snprintf(out->home, sizeof out->home, "%.*s", (int)home.size, home.data);
    find_groups(&accounts, out);
    out->is_other = out->uid != geteuid();
    return 0;
}

static int refuse_user(const struct user *user, struct error *err)
{
    return error_set(err, EINVAL,
                     "the user \"%s\" cannot be used: the sandbox has no ids for it. Leave the "
                     "user out, or give the server a range in /etc/subuid and /etc/subgid",
                     user->name);
}

int user_become(const struct user *user, struct error *err)
{
    if (user->is_other && (setgroups(user->group_count, user->groups) < 0 ||
                           setgid(user->gid) < 0 || setuid(user->uid) < 0))
        return refuse_user(user, err);
    return 0;
}

/* gVisor lacks the ids that are for files alone, so there the effective ones serve. */
static bool use_ids_for_files(uid_t uid, gid_t gid)
{
    if (setfsgid(gid) == -1)
        return seteuid(getuid()) == 0 && setegid(gid) == 0 && seteuid(uid) == 0;
    (void)setfsuid(uid);
    /* Neither call reports failure, but each returns the id that it found. */
    return (gid_t)setfsgid(gid) == gid && (uid_t)setfsuid(uid) == uid;
}

int user_act_as(const struct user *user, struct error *err)
{
    if (!user->is_other)
        return 0;
    if (setgroups(user->group_count, user->groups) == 0 && use_ids_for_files(user->uid, user->gid))
        return 0;
    user_stop_acting(user);
    return refuse_user(user, err);
}

void user_stop_acting(const struct user *user)
{
    if (!user->is_other)
        return;
    (void)use_ids_for_files(getuid(), getgid());
    (void)setgroups(0, NULL);
}
