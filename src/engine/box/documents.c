/* Sandboxes and snapshots as JSON: for the ledger, and for the API. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "engine/box/parts.h"

static const char *const token_names[BOX_TOKEN_COUNT] = {"work_token", "ports_token"};

static void write_number(struct buffer *out, const char *name, double value)
{
    json_write_key(out, name);
    buffer_printf(out, "%.16g", value);
}

static void write_foundation(struct buffer *out, const struct foundation *foundation)
{
    AUTO(buffer_drop) struct buffer layers = {0};
    for (size_t i = 0; i < foundation->layer_count; i++)
        buffer_add_entry(&layers, disk_id(foundation->layers[i]));
    json_write_entries_member(out, "layers", buffer_span(&layers));
    json_write_key(out, "environment");
    json_write_compact(out, span_of(foundation->pinned));
}

static void write_lifetime(struct buffer *out, struct lifetime lifetime)
{
    write_number(out, "ttl_s", lifetime.ttl_s);
    if (lifetime.idle_s > 0)
        write_number(out, "idle_s", lifetime.idle_s);
    else
        json_write_text_member(out, "idle_s", NULL);
    json_write_text_member(out, "on_expiry", expiry_names[lifetime.on_expiry]);
    if (lifetime.stopped_ttl_s > 0)
        write_number(out, "stopped_ttl_s", lifetime.stopped_ttl_s);
}

void box_write_record(struct buffer *out, const struct box_terms *terms)
{
    AUTO(buffer_drop) struct buffer network = {0};
    if (terms->narrowed)
        policy_write(&network, terms->narrowed);
    buffer_add_text(out, "{");
    json_write_text_member(out, "id", terms->id.text);
    json_write_text_member(out, "owner", terms->owner->name);
    json_write_text_member(out, "state", box_state_names[terms->wanted]);
    write_number(out, "created_us", (double)terms->created_us);
    write_number(out, "expires_us", (double)terms->expires_us);
    write_number(out, "stopped_us", (double)terms->stopped_us);
    write_lifetime(out, terms->lifetime);
    json_write_text_member(out, "interruption", terms->interruption);
    write_number(out, "interrupted_us", (double)terms->interrupted_us);
    json_write_text_member(out, "disk", disk_id(terms->disk));
    write_number(out, "disk_bytes", (double)terms->disk_bytes);
    json_write_text_member(out, "isolation", isolation_name(terms->isolation));
    json_write_text_member(out, "snapshot", terms->snapshot);
    limits_write_member(out, "limits", &terms->limits);
    json_write_text_member(out, "network", network.data);
    json_write_text_member(out, "cwd", terms->folder);
    for (enum box_token kind = 0; kind < BOX_TOKEN_COUNT; kind++)
        json_write_text_member(out, token_names[kind], terms->tokens[kind]);
    json_write_entries_member(out, "env", buffer_span(&terms->variables));
    json_write_entries_member(out, "labels", buffer_span(&terms->labels));
    json_write_entries_member(out, "mounts", buffer_span(&terms->mounts));
    write_foundation(out, &terms->foundation);
    buffer_add_text(out, "}");
}

void snapshot_write_record(struct buffer *out, const struct snapshot *snapshot)
{
    buffer_add_text(out, "{");
    json_write_text_member(out, "id", snapshot->id.text);
    json_write_text_member(out, "name", snapshot->name);
    json_write_text_member(out, "sandbox", snapshot->sandbox);
    json_write_text_member(out, "owner", snapshot->owner->name);
    write_number(out, "created_us", (double)snapshot->created_us);
    write_foundation(out, &snapshot->foundation);
    buffer_add_text(out, "}");
}

static double read_number(struct span object, const char *name, double otherwise)
{
    double value = 0;
    return span_to_number(json_get(object, name), &value) && value >= 0 && value < 1e18 ? value
                                                                                        : otherwise;
}

static unsigned read_choice(struct span value, const char *const *names, unsigned count)
{
    unsigned index = 0;
    while (index < count && !json_string_is(value, names[index]))
        index++;
    return index;
}

/* What both kinds of record have. Yields the object. */
static int read_common(const struct boxes *boxes, struct span text, struct span *object,
                       struct id *id, struct key **owner, struct foundation *foundation,
                       struct error *err)
{
    *owner = keys_default(boxes->keys);
    if (!json_check(text, object, &(struct json_fault){0}))
        return error_set(err, EBADMSG, "it is not JSON");
    struct key *named = keys_owner_of(boxes->keys, *object);
    if (!named)
        return error_set(err, EBADMSG, "its owner is malformed");
    *owner = named;
    AUTO(string_drop) char *id_text = json_copy_string(json_get(*object, "id"));
    AUTO(buffer_drop) struct buffer layers = {0};
    AUTO(record_drop) struct record environment = {0};
    if (span_of(id_text).size != ID_SIZE ||
        !json_read_entries(json_get(*object, "layers"), &layers))
        return error_set(err, EBADMSG, "its id or its layers are malformed");
    if (record_read(json_get(*object, "environment"), &environment, err) < 0)
        return error_context(err, "its environment");
    memcpy(id->text, id_text, ID_SIZE);
    foundation->environment = span_copy(span_of(environment.name));
    foundation->pinned = span_copy(json_get(*object, "environment"));
    struct span rest = buffer_span(&layers);
    for (struct span layer; span_split(&rest, '\0', &layer);) {
        if (!is_hex(layer, FOLDER_ID_SIZE))
            return error_set(err, EBADMSG, "its layers are malformed");
        foundation_add_layer(boxes, foundation, layer.data);
    }
    return 0;
}

int box_read_record(const struct boxes *boxes, struct span text, struct box_terms *out,
                    struct error *err)
{
    struct span object;
    *out = (struct box_terms){.isolation = ISOLATION_NATIVE};
    if (read_common(boxes, text, &object, &out->id, &out->owner, &out->foundation, err) < 0)
        return error_result(err);
    out->wanted = read_choice(json_get(object, "state"), box_state_names, BOX_STOPPED);
    out->created_us = (uint64_t)read_number(object, "created_us", 0);
    out->expires_us = (uint64_t)read_number(object, "expires_us", 0);
    out->lifetime =
        (struct lifetime){read_number(object, "ttl_s", 0), read_number(object, "idle_s", 0),
                          read_choice(json_get(object, "on_expiry"), expiry_names, EXPIRY_STOP),
                          read_number(object, "stopped_ttl_s", 0)};
    out->stopped_us = (uint64_t)read_number(object, "stopped_us", (double)wall_clock_us());
    out->interruption = json_copy_string(json_get(object, "interruption"));
    out->interrupted_us = (uint64_t)read_number(object, "interrupted_us", 0);
    out->disk_bytes = (uint64_t)read_number(object, "disk_bytes", 0);
    out->snapshot = json_copy_string(json_get(object, "snapshot"));
    out->folder = json_copy_string(json_get(object, "cwd"));
    for (enum box_token kind = 0; kind < BOX_TOKEN_COUNT; kind++) {
        AUTO(string_drop) char *token = json_copy_string(json_get(object, token_names[kind]));
        if (token && is_hex(span_of(token), BOX_TOKEN_SIZE))
            memcpy(out->tokens[kind], token, BOX_TOKEN_SIZE);
    }
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        out->limits.value[limit] = read_number(json_get(object, "limits"), limit_rules[limit].name,
                                               limit_rules[limit].usual);
    AUTO(string_drop) char *network = json_copy_string(json_get(object, "network"));
    AUTO(string_drop) char *disk = json_copy_string(json_get(object, "disk"));
    AUTO(string_drop) char *isolation = json_copy_string(json_get(object, "isolation"));
    if (isolation && isolation_find(span_of(isolation), &out->isolation, err) < 0)
        return error_context(err, "its isolation");
    if (network &&
        policy_add_list(out->narrowed = NEW(struct network_policy), span_of(network), err) < 0)
        return error_context(err, "its network");
    if (!is_hex(span_of(disk), FOLDER_ID_SIZE) ||
        !json_read_entries(json_get(object, "env"), &out->variables) ||
        !json_read_entries(json_get(object, "labels"), &out->labels) ||
        !json_read_entries(json_get(object, "mounts"), &out->mounts))
        return error_set(err, EBADMSG, "its disk or its lists are malformed");
    out->disk = disk_hold(boxes->disks, disk);
    return 0;
}

int snapshot_read_record(const struct boxes *boxes, struct span text, struct snapshot *out,
                         struct error *err)
{
    struct span object;
    if (read_common(boxes, text, &object, &out->id, &out->owner, &out->foundation, err) < 0)
        return error_result(err);
    out->name = json_copy_string(json_get(object, "name"));
    out->sandbox = json_copy_string(json_get(object, "sandbox"));
    out->created_us = (uint64_t)read_number(object, "created_us", 0);
    return 0;
}

void box_terms_drop_network(struct box_terms *terms)
{
    if (terms->narrowed)
        policy_drop(terms->narrowed);
    free(terms->narrowed);
    terms->narrowed = NULL;
}

void box_terms_drop(struct box_terms *terms)
{
    string_drop(&terms->interruption);
    string_drop(&terms->snapshot);
    foundation_drop(&terms->foundation);
    disk_release(&terms->disk);
    string_drop(&terms->folder);
    box_terms_drop_network(terms);
    buffer_drop(&terms->variables);
    buffer_drop(&terms->labels);
    buffer_drop(&terms->mounts);
}

/* RFC 3339, or null for zero. */
static void write_time(struct buffer *out, const char *name, uint64_t us)
{
    if (us)
        json_write_time_member(out, name, timespec_of_us(us), 3);
    else
        json_write_text_member(out, name, NULL);
}

static void describe_labels_and_mounts(struct buffer *out, const struct box_terms *terms)
{
    json_write_pairs_member(out, "labels", buffer_span(&terms->labels), "");
    buffer_add_text(out, ",\"mounts\":[");
    struct span mounts = buffer_span(&terms->mounts);
    struct host_mount mount;
    for (struct span text; span_split(&mounts, '\0', &text) && host_mount_read(text, &mount);) {
        json_write_separator(out);
        buffer_add_text(out, "{\"name\":");
        json_write_string(out, mount.name);
        json_write_key(out, "path");
        json_write_string(out, mount.path);
        buffer_printf(out, ",\"writable\":%s}", mount.writable ? "true" : "false");
    }
    buffer_add_text(out, "]");
}

static void describe_usage(struct buffer *out, const struct box *box)
{
    const struct isolation_traits *traits = &box->boxes->environments->terms.traits;
    buffer_add_text(out, ",\"usage\":{");
    write_number(out, "cpu_ms", (double)box->usage.cpu_us / 1e3);
    buffer_printf(out, ",\"cpu_percent\":%.1f", box->cpu_percent);
    write_number(out, "memory_kb", (double)box->usage.memory_kb);
    write_number(out, "peak_memory_kb", (double)box->usage.peak_memory_kb);
    buffer_printf(out, ",\"disk_kb\":%llu", (unsigned long long)(box->terms.disk_bytes / KIB));
    json_write_text_member(out, "enforcement", traits->enforcement);
    json_write_text_member(out, "disk_enforcement",
                           traits->has_disk_quotas ? "project quota" : "soft");
    buffer_add_text(out, "}");
}

void box_describe(struct buffer *out, const struct box *box)
{
    const struct box_terms *terms = &box->terms;
    buffer_add_text(out, "{");
    json_write_text_member(out, "id", terms->id.text);
    json_write_text_member(out, "state", box_state_names[box_state_of(box)]);
    json_write_text_member(out, "environment", terms->foundation.environment);
    json_write_text_member(out, "isolation", isolation_name(terms->isolation));
    json_write_text_member(out, "snapshot", terms->snapshot);
    write_time(out, "created_at", terms->created_us);
    write_time(out, "expires_at", terms->expires_us);
    write_lifetime(out, terms->lifetime);
    describe_labels_and_mounts(out, terms);
    limits_write_member(out, "limits", &terms->limits);
    json_write_key(out, "network");
    policy_write_json(out, terms->narrowed ?: box->granted ?: box->boxes->queue->config->network);
    describe_usage(out, box);
    buffer_add_text(out, terms->interruption ? ",\"interruption\":{" : ",\"interruption\":null");
    if (terms->interruption) {
        json_write_text_member(out, "reason", terms->interruption);
        write_time(out, "at", terms->interrupted_us);
        buffer_add_text(out, "}");
    }
    buffer_add_text(out, "}");
}

void snapshot_describe(struct buffer *out, const struct snapshot *snapshot)
{
    buffer_add_text(out, "{");
    json_write_text_member(out, "id", snapshot->id.text);
    json_write_text_member(out, "name", snapshot->name);
    json_write_text_member(out, "sandbox", snapshot->sandbox);
    json_write_text_member(out, "environment", snapshot->foundation.environment);
    write_time(out, "created_at", snapshot->created_us);
    buffer_add_text(out, "}");
}
