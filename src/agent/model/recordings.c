#include "agent/model/recordings.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/timer.h"
#include "base/work.h"
#include "engine/id.h"
#include "engine/store.h"

#define SUFFIX ".jsonl"
#define LONGEST_SWEEP_INTERVAL_S 3600

struct recordings {
    const struct store *store;
    int folder; /* its shelf */
    struct keys *keys;
    double keep_s;
    struct event *sweep;
    recording_check *is_in_use;
    void *context;
};

struct listed {
    struct id id;
    const struct key *owner;
    off_t size;
    struct timespec modified;
};

/* Empty, which no file is called, unless it is an id. */
static char *name_of(const struct key *key, struct span id)
{
    AUTO(string_drop) char *stem = key_file_name(key, id);
    return id_is_well_formed(id) ? string_format("%s" SUFFIX, stem) : span_copy(span_of(""));
}

static int failure_at(struct span id, struct error *err)
{
    if (errno == ENOENT)
        return error_set(err, ENOENT,
                         "there is no recording \"%.*s\"; GET /v1/recordings lists them",
                         SPAN_FORMAT(id));
    return error_errno(err, "the recording %.*s", SPAN_FORMAT(id));
}

static double seconds_of(struct timespec time)
{
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Those of that key, or with NULL of all. */
static struct listed *list_all(const struct recordings *recordings, const struct key *key,
                               size_t *count)
{
    struct listed *all = NULL;
    AUTO(buffer_drop) struct buffer names = {0};
    folder_list(recordings->folder, &names);
    *count = 0;
    for (struct span rest = buffer_span(&names), name; span_split(&rest, '\0', &name);) {
        struct stat status;
        if (name.size < ID_SIZE + strlen(SUFFIX) ||
            !id_is_well_formed((struct span){name.data, ID_SIZE}))
            continue;
        const struct key *owner = keys_owner_of_file(
            recordings->keys, (struct span){name.data, name.size - strlen(SUFFIX)}, ID_SIZE);
        if (!owner || (key && owner != key) ||
            fstatat(recordings->folder, name.data, &status, 0) < 0)
            continue;
        struct listed found = {.owner = owner, .size = status.st_size, .modified = status.st_mtim};
        memcpy(found.id.text, name.data, ID_SIZE);
        APPEND(all, *count) = found;
    }
    return all;
}

static void on_sweep(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct recordings *recordings = context;
    double oldest_s = (double)wall_clock_us() / 1e6 - recordings->keep_s;
    size_t count = 0;
    struct listed *all = list_all(recordings, NULL, &count);
    for (size_t i = 0; i < count; i++) {
        struct span id = span_of(all[i].id.text);
        if (seconds_of(all[i].modified) < oldest_s &&
            !recordings->is_in_use(recordings->context, all[i].owner, id))
            (void)recordings_delete(recordings, all[i].owner, id, &(struct error){0});
    }
    free(all);
    double keep_s = recordings->keep_s;
    timer_arm(recordings->sweep,
              (keep_s < LONGEST_SWEEP_INTERVAL_S ? keep_s : LONGEST_SWEEP_INTERVAL_S) * 1e3);
}

struct recordings *recordings_new(struct event_base *loop, const struct engine *engine,
                                  double keep_days, recording_check *is_in_use, void *context)
{
    const struct store *store = engine_store(engine);
    struct recordings *recordings = NEW(struct recordings);
    *recordings = (struct recordings){.store = store,
                                      .folder = store->shelves[SHELF_RECORDINGS],
                                      .keys = engine_keys(engine),
                                      .keep_s = keep_days * 86400,
                                      .sweep = evtimer_new(loop, on_sweep, recordings),
                                      .is_in_use = is_in_use,
                                      .context = context};
    if (store->use == STORE_SERVE)
        timer_arm(recordings->sweep, 0);
    return recordings;
}

void recordings_drop(struct recordings **recordings)
{
    if (*recordings)
        event_free((*recordings)->sweep);
    free(*recordings);
    *recordings = NULL;
}

int recordings_create(struct recordings *recordings, const struct key *key, const char *id,
                      struct error *err)
{
    AUTO(string_drop) char *name = name_of(key, span_of(id));
    int fd =
        openat(recordings->folder, name, O_WRONLY | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0)
        return fd;
    (void)error_errno(err, "create a recording in the data folder");
    (void)store_explain_failure(recordings->store, err);
    return error_result(err);
}

int recordings_open(const struct recordings *recordings, const struct key *key, struct span id,
                    struct error *err)
{
    AUTO(string_drop) char *name = name_of(key, id);
    int fd = openat(recordings->folder, name, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? failure_at(id, err) : fd;
}

int recordings_link(const struct recordings *recordings, const struct key *key, struct span id,
                    int folder, const char *name, struct error *err)
{
    AUTO(string_drop) char *own = name_of(key, id);
    return linkat(recordings->folder, own, folder, name, 0) < 0 ? failure_at(id, err) : 0;
}

int recordings_delete(const struct recordings *recordings, const struct key *key, struct span id,
                      struct error *err)
{
    AUTO(string_drop) char *name = name_of(key, id);
    return unlink_in_background(recordings->folder, name) < 0 ? failure_at(id, err) : 0;
}

void recordings_delete_all(const struct recordings *recordings, const struct key *key)
{
    size_t count = 0;
    struct listed *all = list_all(recordings, key, &count);
    for (size_t i = 0; i < count; i++)
        (void)recordings_delete(recordings, key, span_of(all[i].id.text), &(struct error){0});
    free(all);
}

static int newest_first(const void *left, const void *right)
{
    double difference = seconds_of(((const struct listed *)right)->modified) -
                        seconds_of(((const struct listed *)left)->modified);
    return (difference > 0) - (difference < 0);
}

void recordings_list(const struct recordings *recordings, const struct key *key, struct buffer *out)
{
    size_t count = 0;
    struct listed *all = list_all(recordings, key, &count);
    if (all)
        qsort(all, count, sizeof *all, newest_first);
    buffer_add_text(out, "{\"recordings\":[");
    for (size_t i = 0; all && i < count && i < RECORDINGS_LISTED; i++) {
        json_write_separator(out);
        buffer_printf(out, "{\"id\":\"%s\",\"bytes\":%lld", all[i].id.text, (long long)all[i].size);
        json_write_time_member(out, "modified_at", all[i].modified, 3);
        buffer_add_text(out, "}");
    }
    buffer_add_text(out, "]}");
    free(all);
}
