/* Settings, stored records and archives. */
#include "agent/run/archive.h"
#include "base/fd.h"
#include "cli/agent/parts.h"
#include "cli/settings.h"
#include "engine/image.h"
#include "engine/installer.h"
#include "engine/record.h"
#include "fuzz.h"
#include "guest/files/tar.h"
#include "guest/files/tree.h"
#include "guest/image/reference.h"
#include "guest/service/users.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>

static bool fuzz_settings(struct span input)
{
    AUTO(setting_texts_drop) struct setting_texts texts = {0};
    struct settings settings;
    scratch_write("hutch.yaml", input);
    setting_offer(&texts, setting_find(span_of("config")), span_of(SCRATCH "/hutch.yaml"), "flag");
    if (settings_load(&texts, &settings, &(struct error){0}) < 0)
        return false;
    if (settings.environments)
        prove_json(span_of(settings.environments));
    return true;
}

/* pip.conf, .netrc and .npmrc. */
static bool fuzz_index_settings(struct span input)
{
    scratch_write("pip.conf", take_part(&input));
    scratch_write(".netrc", take_part(&input));
    scratch_write(".npmrc", input);
    PROVE(setenv("PIP_CONFIG_FILE", SCRATCH "/pip.conf", 1) == 0);
    AUTO(installer_drop) struct installer *installer = installer_open();
    AUTO(run_request_drop) struct run_request configuration = {0};
    installer_write_configuration(installer, "/settings", &configuration);
    for (enum language language = 0; language <= LANGUAGE_JAVASCRIPT; language++) {
        AUTO(run_request_drop) struct run_request request = {0};
        AUTO(policy_drop) struct network_policy policy = {0};
        installer_write_request(installer, language, &(struct package_change){0}, &request);
        prove_json(buffer_span(&request.arguments));
        (void)installer_trust_hosts(&policy, installer_hosts(installer, language),
                                    &(struct error){0});
    }
    return installer_hosts(installer, LANGUAGE_PYTHON).size > 0;
}

/* A reference, and Docker's config.json. */
static bool fuzz_image_reference(struct span input)
{
    AUTO(string_drop) char *text = span_copy(take_part(&input));
    struct reference reference;
    if (reference_parse(span_of(text), &reference, &(struct error){0}) < 0)
        return false;
    /* These go into a URL as they are. */
    PROVE(!strpbrk(reference.host, "/@?#% ") && !strpbrk(reference.tag, "/?#% "));
    PROVE(!strpbrk(reference.repository, "?#% ") && !strstr(reference.repository, ".."));

    scratch_write("auth.json", input);
    PROVE(setenv("REGISTRY_AUTH_FILE", SCRATCH "/auth.json", 1) == 0);
    AUTO(registry_logins_drop) struct registry_logins *logins = registry_logins_open();
    AUTO(run_request_drop) struct run_request request = {0};
    image_write_request(logins, &(struct image_order){.reference = text}, &request);
    prove_json(buffer_span(&request.input));
    return true;
}

static bool fuzz_batch_tasks(struct span input)
{
    AUTO(task_list_drop) struct task_list tasks = {0};
    scratch_write("tasks.jsonl", input);
    if (task_list_read(SCRATCH "/tasks.jsonl", 1, &tasks, &(struct error){0}) < 0)
        return false;
    for (size_t i = 0; i < tasks.count; i++)
        prove_json(buffer_span(&tasks.items[i].fields));
    return true;
}

static bool fuzz_environment_record(struct span input)
{
    AUTO(record_drop) struct record record = {0};
    AUTO(record_drop) struct record reread = {0};
    AUTO(buffer_drop) struct buffer text = {0};
    AUTO(buffer_drop) struct buffer again = {0};
    struct error err;
    if (record_read(input, &record, &err) < 0)
        return false;
    record_write(&text, &record);
    PROVE(record_read(buffer_span(&text), &reread, &err) == 0);
    record_write(&again, &reread);
    prove_same(&text, &again);
    return true;
}

static bool fuzz_agent_record(struct span input)
{
    AUTO(buffer_drop) struct buffer record = {0};
    (void)mkdir(SCRATCH "/run", 0700);
    scratch_write("run/" RECORD_PART, input);
    AUTO(fd_drop) int shelf = open(SCRATCH, O_RDONLY | O_CLOEXEC);
    if (archive_read_record(shelf, "run", &record, &(struct error){0}) < 0)
        return false;
    prove_json(buffer_span(&record));
    return true;
}

/* A user's name, and an image's /etc/passwd and /etc/group. */
static bool fuzz_accounts(struct span input)
{
    AUTO(string_drop) char *name = span_copy(take_part(&input));
    scratch_write("passwd", take_part(&input));
    scratch_write("group", input);
    static bool is_covered;
    is_covered = is_covered || (mount(SCRATCH "/passwd", "/etc/passwd", NULL, MS_BIND, NULL) == 0 &&
                                mount(SCRATCH "/group", "/etc/group", NULL, MS_BIND, NULL) == 0);
    PROVE(is_covered);
    AUTO(accounts_drop) struct accounts accounts = {0};
    struct user user;
    if (user_find(name, &user, &(struct error){0}) < 0)
        return false;
    PROVE(user.uid != (uid_t)-1 && user.gid != (gid_t)-1);
    return accounts_user_name(&accounts, user.uid).size > 0 &&
           accounts_group_name(&accounts, user.gid).size > 0;
}

struct feed {
    struct span rest;
    struct cutter cutter;
};

static ssize_t feed_tar(void *context, void *bytes, size_t size, UNUSED struct error *err)
{
    struct feed *feed = context;
    struct span offered = {feed->rest.data, size < feed->rest.size ? size : feed->rest.size};
    struct span piece;
    (void)cutter_next(&feed->cutter, &offered, &piece);
    memcpy(bytes, piece.data, piece.size);
    feed->rest = span_from(feed->rest, piece.size);
    return (ssize_t)piece.size;
}

static bool list_tar(struct span stream, struct cutter cutter, struct buffer *found)
{
    struct feed feed = {stream, cutter};
    AUTO(tar_reader_drop) struct tar_reader reader = {.source = {feed_tar, &feed}};
    struct error err;
    ssize_t result = 0;
    while (result == 0 && (result = tar_next(&reader, &err)) > 0) {
        buffer_printf(found, "%c %s %s %o\n", reader.type, buffer_text(&reader.name),
                      buffer_text(&reader.target), reader.mode);
        while ((result = tar_read(&reader, buffer_reserve(found, KIB), KIB, &err)) > 0)
            buffer_commit(found, (size_t)result);
    }
    return result == 0;
}

static int prove_contained(void *top, const struct tree_entry *entry, UNUSED struct error *err)
{
    AUTO(string_drop) char *real = realpath(entry->path, NULL);
    PROVE(!real || path_is_within(real, top));
    PROVE(!(entry->status.st_mode & (S_ISUID | S_ISGID)));
    return 0;
}

static void ignore_skipped(UNUSED void *context, UNUSED const char *name, UNUSED const char *why)
{
}

/* As `hutch sandbox cp` unpacks a guest's archive: nothing lands outside, or leads there. */
static bool fuzz_tar(struct span input)
{
    AUTO(buffer_drop) struct buffer archive = {0};
    buffer_add_span(&archive, input);
    mend_tar_checksums(&archive);
    (void)prove_cuts_harmless(buffer_span(&archive), list_tar);

    AUTO(fd_drop) UNUSED int scratch = scratch_renew();
    AUTO(string_drop) char *top = string_format("%s/top", getenv("HOME"));
    struct feed feed = {.rest = buffer_span(&archive)};
    struct tar_destination destination = {.folder = top, .skipped = ignore_skipped};
    struct error err;
    bool accepted = tar_unpack((struct tar_source){feed_tar, &feed}, &destination, &err) == 0;
    struct tree_visitor visitor = {.before = prove_contained, .context = top, .depth = 64};
    (void)tree_walk(SCRATCH, &visitor, &err);
    return accepted;
}

const struct target file_targets[] = {
    {"settings", fuzz_settings},
    {"index_settings", fuzz_index_settings},
    {"image_reference", fuzz_image_reference},
    {"batch_tasks", fuzz_batch_tasks},
    {"environment_record", fuzz_environment_record},
    {"agent_record", fuzz_agent_record},
    {"accounts", fuzz_accounts},
    {"tar", fuzz_tar},
    {0},
};
