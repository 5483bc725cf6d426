/*
 * Makes a long-lived sandbox and fills its disk. That happens in a data folder of the doctor's own,
 * on the real one's file system, since a server may be using the real one.
 */
#include <event2/event.h>
#include <ftw.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/json.h"
#include "base/memory.h"
#include "cli/diagnosis.h"
#include "cli/doctor/doctor.h"
#include "engine/box.h"
#include "engine/command.h"

#define SUBJECT "data folder"
#define TRIAL_DISK_MB 2
#define TRIAL_TIMEOUT_S 30

/* Replacing a folder of a lower layer is what takes extended attributes. Two of these
   may each have an interpreter mounted beneath them. */
#define USE_SCRIPT                                                                                 \
    "for d in /tmp /root /workspace; do [ \"$(ls -A $d)\" ] || break; done; "                      \
    "rmdir $d && mkdir $d && echo a >$d/a && mv $d/a /etc/a"
/* No one file passes the limit. The wait gives a limit that is polled its time. */
#define FILL_SCRIPT "for i in 1 2 3 4; do printf %1000000s >$i || exit; done; sleep 20"

struct disk_trial {
    struct local_engine local;
    struct buffer id;
    struct buffer output;
    bool finished;
    struct error failure;
};

static int await(struct disk_trial *trial)
{
    while (!trial->finished)
        (void)event_base_loop(trial->local.loop, EVLOOP_ONCE);
    trial->finished = false;
    return -trial->failure.code;
}

static void on_created(void *context, const struct error *failure, struct span json)
{
    struct disk_trial *trial = context;
    trial->finished = true;
    if (failure)
        trial->failure = *failure;
    else
        (void)json_read_string(json_get(json, "id"), &trial->id);
}

static int create_sandbox(struct disk_trial *trial, const struct engine_config *config)
{
    AUTO(box_request_drop)
    struct box_request request = {.run.limits = config->sandboxes.limits,
                                  .lifetime.ttl_s = 10 * TRIAL_TIMEOUT_S};
    request.run.limits.value[LIMIT_DISK_MB] = TRIAL_DISK_MB;
    if (local_open(&trial->local, config, &trial->failure) < 0 ||
        !box_create(engine_boxes(trial->local.engine), engine_default_key(trial->local.engine),
                    &request, (struct box_task_events){.done = on_created, .context = trial},
                    &trial->failure))
        return error_result(&trial->failure);
    trial->failure.code = 0;
    return await(trial);
}

static void on_output(void *context, UNUSED enum stream stream, struct span bytes)
{
    struct disk_trial *trial = context;
    buffer_add_span(&trial->output, bytes);
}

static void on_ended(void *context, const struct command_result *result)
{
    struct disk_trial *trial = context;
    trial->finished = true;
    trial->failure = result->failure;
    if (result->failure.code == 0 && result->status != RUN_OK)
        (void)error_set(&trial->failure, EIO, "%s: %.*s", run_status_name(result->status),
                        SPAN_FORMAT(span_trim(buffer_span(&trial->output))));
}

static int run_script(struct disk_trial *trial, const char *script)
{
    AUTO(buffer_drop) struct buffer words = {0};
    AUTO(attachment_drop) struct attachment *attachment = NULL;
    buffer_printf(&words, "bash%c-c%c%s%c", 0, 0, script, 0);
    struct command_request request = {.process.arguments = buffer_span(&words),
                                      .timeout_s = TRIAL_TIMEOUT_S,
                                      .output_limit = KIB};
    struct command_events events = {.output = on_output, .ended = on_ended, .context = trial};
    struct box *box = NULL;
    AUTO(box_leave) struct box_visit visit = {0};
    struct error *err = &trial->failure;
    if (boxes_find(engine_boxes(trial->local.engine), engine_default_key(trial->local.engine),
                   buffer_span(&trial->id), &box, err) < 0 ||
        box_enter(box, &visit, err) < 0 ||
        command_start(box_commands(box), &request, events, &attachment, err) < 0)
        return error_result(err);
    return await(trial);
}

static void check_limit(struct doctor *doctor, struct disk_trial *trial)
{
    bool is_hard = engine_status_of(trial->local.engine).traits->has_disk_quotas;
    bool stopped = run_script(trial, FILL_SCRIPT) < 0;
    struct span why = span_of(stopped ? trial->failure.text : "a sandbox wrote past its limit");
    bool held = is_hard
                    ? span_contains(why, strerror(EDQUOT)) || span_contains(why, strerror(ENOSPC))
                    : span_contains(why, "passed limits.disk_mb");
    if (!held)
        report(doctor, FAILS, "sandbox disks", why.data, DO_NOT_USE);
    else if (is_hard)
        report(doctor, WORKS, "sandbox disks",
               "the limit is hard: a project quota refuses the write", NULL);
    else
        report(doctor, WEAKER, "sandbox disks",
               "the limit is polled: a sandbox is stopped soon after it passes it",
               "For a hard limit, start Hutch as root with --data-dir on XFS or ext4 mounted with "
               "-o prjquota.\nExt4 first needs, while it is unmounted:\n"
               "  sudo tune2fs -O quota,project DEVICE");
}

/* The data folder, or if there is none yet, the nearest folder above it. */
static char *nearest_folder(const char *data_dir)
{
    char *path = string_format("%s%s", data_dir[0] == '/' ? "/" : "./", data_dir);
    while (access(path, F_OK) < 0 && errno == ENOENT && strchr(path + 1, '/'))
        *strrchr(path, '/') = '\0';
    return path;
}

static int remove_tree(const char *folder);

static int remove_entry(const char *path, const struct stat *status, int kind,
                        UNUSED struct FTW *place)
{
    /* Overlayfs gives its working folder no permissions. */
    if (kind == FTW_DNR && (status->st_mode & S_IRWXU) == 0 && chmod(path, S_IRWXU) == 0)
        return remove_tree(path);
    return remove(path);
}

static int remove_tree(const char *folder)
{
    return nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void try_disks(struct doctor *doctor, const struct engine_config *config, const char *shown)
{
    struct disk_trial trial = {0};
    if (create_sandbox(&trial, config) < 0 || run_script(&trial, USE_SCRIPT) < 0) {
        AUTO(buffer_drop) struct buffer fix = {0};
        diagnose_data_folder(config->data_dir, &fix);
        report(doctor, FAILS, SUBJECT, trial.failure.text, fix.data);
    } else {
        AUTO(string_drop) char *finding = string_format("%s can hold sandboxes' disks", shown);
        report(doctor, WORKS, SUBJECT, finding, NULL);
        check_limit(doctor, &trial);
    }
    local_drop(&trial.local);
    buffer_drop(&trial.id);
    buffer_drop(&trial.output);
}

static void try_in_own_folder(struct doctor *doctor, const struct engine_config *config)
{
    AUTO(string_drop) char *parent = nearest_folder(config->data_dir);
    AUTO(string_drop) char *folder = string_format("%s/.hutch-doctor-XXXXXX", parent);
    if (!mkdtemp(folder)) {
        AUTO(string_drop)
        char *why = string_format("%s cannot be written: %s", config->data_dir, strerror(errno));
        report(doctor, FAILS, SUBJECT, why, "Name a folder of your own with --data-dir.");
        return;
    }
    struct engine_config own = *config;
    own.data_dir = folder;
    own.store_use = STORE_SERVE;
    own.sandboxes.mounts = NULL;
    own.sandboxes.max_count = 1;
    own.sandboxes.quiet = true;
    try_disks(doctor, &own, config->data_dir);
    /* Only the scripts above wrote here, and their sandbox is gone. */
    if (remove_tree(folder) != 0) {
        AUTO(string_drop) char *fix = string_format("Delete %s.", folder);
        report(doctor, WEAKER, "tidying", "the trial's folder could not be deleted", fix);
    }
}

void check_disks(struct doctor *doctor, const struct engine_config *config)
{
    if (!config->data_dir) {
        report(doctor, FAILS, SUBJECT, "there is no home folder", "Name one with --data-dir.");
        return;
    }
    /* An interruption waits until the folder has been deleted. Each step has a deadline. */
    sigset_t stops;
    sigset_t before;
    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGHUP);
    (void)sigprocmask(SIG_BLOCK, &stops, &before);
    try_in_own_folder(doctor, config);
    (void)sigprocmask(SIG_SETMASK, &before, NULL);
}
