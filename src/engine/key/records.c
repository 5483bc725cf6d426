/* The folder store/keys, with NAME.json for each key that was made through the API. */
#include <event2/event.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/work.h"
#include "engine/key/parts.h"

#define KEY_FORMAT 1
#define SUFFIX ".json"
#define MAX_RECORD_SIZE (64 * KIB)

struct key_write {
    STAILQ_ENTRY(key_write) entry;
    struct keys *keys;                                          /* for the loop alone */
    void (*stored)(void *context, const struct error *failure); /* likewise; may be NULL */
    void *context;

    int shelf;
    char *file;
    struct buffer record; /* empty deletes */
    struct error failure;
};

static int load(struct keys *keys, const char *file, struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    struct span name = {file, strlen(file) - strlen(SUFFIX)};
    struct span object;
    double format = 0;
    double created_us = 0;
    if (file_read(keys->shelf, file, MAX_RECORD_SIZE, &text, err) < 0)
        return error_result(err);
    if (!json_check(buffer_span(&text), &object, &(struct json_fault){0}) ||
        !span_to_number(json_get(object, "format"), &format) || format != KEY_FORMAT)
        return error_set(err, EBADMSG,
                         "it is damaged, or needs a newer Hutch; deleting it revokes the key");
    if (keys_find(keys, name))
        return error_set(err, EINVAL,
                         "the settings have a key of this name too; delete this file, or that key");
    struct key *key = NULL;
    bool is_revoked = json_type_of(json_get(object, "sha256")) == JSON_IS_NULL;
    if (keys_insert(keys, name, KEY_STORED, &key, err) < 0 ||
        (!is_revoked && key_read_hash(keys, key, object, err) < 0))
        return error_result(err);
    if (span_to_number(json_get(object, "created_us"), &created_us) && created_us > 0 &&
        created_us < 1e18)
        key->created_us = (uint64_t)created_us;
    return key_change_terms(key, object, err);
}

int keys_load(struct keys *keys, struct error *err)
{
    AUTO(buffer_drop) struct buffer listing = {0};
    folder_list(keys->shelf, &listing);
    for (struct span rest = buffer_span(&listing), file; span_split(&rest, '\0', &file);)
        if (span_ends_with_any_case(file, SUFFIX) && load(keys, file.data, err) < 0)
            return error_context(err, "store/keys/%s in the data folder", file.data);
    return 0;
}

static void perform(void *data)
{
    struct key_write *write = data;
    if (write->record.size > 0)
        (void)file_replace(write->shelf, write->file, buffer_span(&write->record), 0600,
                           &write->failure);
    else if ((unlinkat(write->shelf, write->file, 0) < 0 && errno != ENOENT) ||
             fsync(write->shelf) < 0)
        (void)error_errno(&write->failure, "delete %s", write->file);
}

static void conclude(void *data)
{
    struct key_write *write = data;
    struct keys *keys = write->keys;
    work_join(&keys->work);
    STAILQ_REMOVE_HEAD(&keys->writes, entry);
    event_active(keys->turn, 0, 0);
    if (write->failure.code)
        log_error("cannot store a key: %s", write->failure.text);
    if (write->stored)
        write->stored(write->context, write->failure.code ? &write->failure : NULL);
    buffer_drop(&write->record);
    free(write->file);
    free(write);
}

static void on_turn(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct keys *keys = context;
    struct key_write *write = STAILQ_FIRST(&keys->writes);
    if (!write || keys->work)
        return;
    keys->work = work_start(
        keys->loop, (struct work_task){.perform = perform, .done = conclude, .data = write});
    if (keys->work)
        return;
    (void)error_set(&write->failure, EAGAIN, "cannot start a thread");
    conclude(write);
}

static void write_record(struct buffer *out, const struct key *key)
{
    buffer_printf(out, "{\"format\":%d,\"created_us\":%" PRIu64, KEY_FORMAT, key->created_us);
    json_write_text_member(out, "sha256", key_is_revoked(key) ? NULL : key->hash);
    key_write_terms(out, &key->terms);
    buffer_add_text(out, "}\n");
}

struct key_write *keys_store(struct keys *keys, const struct key *key,
                             void (*stored)(void *context, const struct error *failure),
                             void *context)
{
    struct key_write *write = NEW(struct key_write);
    *write = (struct key_write){.keys = keys,
                                .stored = stored,
                                .context = context,
                                .shelf = keys->shelf,
                                .file = string_format("%s" SUFFIX, key->name)};
    if (keys_find(keys, span_of(key->name)) == key)
        write_record(&write->record, key);
    STAILQ_INSERT_TAIL(&keys->writes, write, entry);
    keys->turn = keys->turn ?: event_new(keys->loop, -1, 0, on_turn, keys);
    event_active(keys->turn, 0, 0);
    return write;
}

void key_write_drop(struct key_write **write)
{
    if (*write)
        (*write)->stored = NULL;
    *write = NULL;
}

void keys_finish_writing(struct keys *keys)
{
    for (struct key_write *next, *write = STAILQ_FIRST(&keys->writes); write; write = next) {
        next = STAILQ_NEXT(write, entry);
        if (!keys->work)
            perform(write);
        conclude(write);
    }
    if (keys->turn)
        event_free(keys->turn);
}
