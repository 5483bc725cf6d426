#include "api/native/sandbox_request.h"

#include <string.h>

#include "api/native/native_api.h"
#include "api/native/run_json.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"

#define LIFETIME_FIELDS "ttl_s, idle_s, on_expiry, stopped_ttl_s"
#define RUN_FIELDS "files, env, environment, isolation, network, limits"
#define BOX_FIELDS RUN_FIELDS ", " LIFETIME_FIELDS ", labels, mounts, snapshot, cwd"
#define SHORTEST_LIFE_S 0.1

static int read_seconds(struct span object, const char *name, double most, double *out,
                        struct error *err)
{
    struct span value = json_get(object, name);
    if (json_type_of(value) == JSON_IS_NULL)
        return 0;
    bool may_be_zero = strcmp(name, "ttl_s") != 0;
    if (!span_to_number(value, out) || (*out < SHORTEST_LIFE_S && !(may_be_zero && *out == 0)))
        return error_set(err, EINVAL, "%s: must be a number of seconds, %g or more%s", name,
                         SHORTEST_LIFE_S, may_be_zero ? ", or 0 for no limit" : "");
    if (*out > most)
        return error_set(err, ERANGE,
                         "%s is %.10g, above this server's %.10g; ask for less, or raise the "
                         "setting sandboxes.max_ttl_s",
                         name, *out, most);
    return 0;
}

static int read_lifetime(struct span object, const struct engine_config *config,
                         struct lifetime *lifetime, struct error *err)
{
    if (read_seconds(object, "ttl_s", config->sandboxes.max_ttl_s, &lifetime->ttl_s, err) < 0 ||
        read_seconds(object, "idle_s", config->sandboxes.max_ttl_s, &lifetime->idle_s, err) < 0 ||
        read_seconds(object, "stopped_ttl_s", config->sandboxes.max_ttl_s, &lifetime->stopped_ttl_s,
                     err) < 0)
        return error_result(err);
    struct span choice = json_get(object, "on_expiry");
    if (json_type_of(choice) == JSON_IS_NULL)
        return 0;
    for (lifetime->on_expiry = 0; lifetime->on_expiry < EXPIRY_COUNT; lifetime->on_expiry++)
        if (json_string_is(choice, expiry_names[lifetime->on_expiry]))
            return 0;
    return error_set(err, EINVAL, "on_expiry: must be delete, pause or stop");
}

static int read_labels(struct span object, struct buffer *out, struct error *err)
{
    if (json_type_of(object) != JSON_IS_OBJECT && json_type_of(object) != JSON_IS_NULL)
        return error_set(err, EINVAL, "must be an object of names and strings");
    AUTO(buffer_drop) struct buffer seen = {0};
    for (struct span rest = json_or_empty(object, JSON_IS_OBJECT), key, value;
         json_next_member(&rest, &key, &value);) {
        AUTO(string_drop) char *name = json_copy_string(key);
        AUTO(string_drop) char *text = json_copy_string(value);
        if (!name || !*name || strchr(name, '=') || !text ||
            span_has_entry(buffer_span(&seen), name))
            return error_set(err, EINVAL,
                             "%.*s must be given once, have no \"=\" in its name, and be a string",
                             SPAN_FORMAT(key));
        buffer_add_entry(&seen, name);
        buffer_printf(out, "%s=%s%c", name, text, 0);
        if (out->size > MAX_LABELS_SIZE)
            return error_set(err, EINVAL, "they exceed %zu KiB; keep larger values in a file",
                             MAX_LABELS_SIZE / KIB);
    }
    return 0;
}

static int check_grant(const struct engine_config *config, struct host_mount wanted,
                       struct error *err)
{
    struct span grants = span_of(config->sandboxes.mounts);
    struct host_mount grant;
    for (struct span text;
         span_split(&grants, ',', &text) && host_mount_read(span_trim(text), &grant);)
        if (span_equals(grant.name, wanted.name) && (grant.writable || !wanted.writable))
            return 0;
    return error_set(err, EINVAL,
                     "\"%.*s\" is not a folder that may be mounted%s; the operator can add "
                     "%.*s=/PATH%s to the setting sandboxes.mounts",
                     SPAN_FORMAT(wanted.name), wanted.writable ? " writable" : "",
                     SPAN_FORMAT(wanted.name), wanted.writable ? ":rw" : "");
}

static int read_mount(struct span value, const struct engine_config *config, struct buffer *out,
                      struct error *err)
{
    static const char *const reserved[] = {"/dev", "/proc", GUEST_PROGRAMS};
    struct span object;
    if (native_read_object(value, "name, path, writable", &object, err) < 0)
        return error_result(err);
    AUTO(string_drop) char *name = json_copy_string(json_get(object, "name"));
    AUTO(string_drop) char *path = json_copy_string(json_get(object, "path"));
    struct span writable = json_get(object, "writable");
    if (!name || (!path && json_type_of(json_get(object, "path")) != JSON_IS_NULL) ||
        (json_type_of(writable) != JSON_IS_BOOLEAN && json_type_of(writable) != JSON_IS_NULL))
        return error_set(
            err, EINVAL,
            "must be like {\"name\": \"data\", \"path\": \"/mnt/data\", \"writable\": false}");
    struct host_mount mount = {.name = span_of(name), .writable = span_is(writable, "true")};
    if (check_grant(config, mount, err) < 0)
        return error_result(err);
    path = path ?: string_format("/mnt/%s", name);
    bool usable = path[0] == '/' && path_is_plain(span_of(path + 1));
    for (size_t i = 0; i < COUNT(reserved); i++)
        usable &= !path_is_within(path, reserved[i]);
    if (!usable)
        return error_set(
            err, EINVAL,
            "path: must be absolute, without \"..\", and outside /dev, /proc and " GUEST_PROGRAMS);
    buffer_printf(out, "%s=%s:%s%c", name, path, mount.writable ? "rw" : "ro", 0);
    return 0;
}

static int read_mounts(struct span array, const struct engine_config *config, struct buffer *out,
                       struct error *err)
{
    if (json_type_of(array) != JSON_IS_ARRAY && json_type_of(array) != JSON_IS_NULL)
        return error_set(err, EINVAL, "must be an array");
    size_t count = 0;
    for (struct span rest = json_or_empty(array, JSON_IS_ARRAY), mount;
         json_next_element(&rest, &mount); count++) {
        if (count == MAX_HOST_MOUNTS)
            return error_set(err, EINVAL, "a sandbox takes at most %d", MAX_HOST_MOUNTS);
        if (read_mount(mount, config, out, err) < 0)
            return error_context(err, "item %zu", count);
    }
    return 0;
}

static int read_name(struct span object, const char *field, char **out, struct error *err)
{
    *out = json_copy_string(json_get(object, field));
    if (!*out && json_type_of(json_get(object, field)) != JSON_IS_NULL)
        return error_set(err, EINVAL, "%s: must be a string", field);
    return 0;
}

static int read_folder(struct span object, char **out, struct error *err)
{
    if (read_name(object, "cwd", out, err) < 0)
        return error_result(err);
    if (*out && (**out != '/' || ((*out)[1] && !path_is_plain(span_of(*out + 1)))))
        return error_set(err, EINVAL, "cwd: must be absolute, without \"..\" or a last slash");
    return 0;
}

int box_request_read(struct span body, const char *others, const struct engine_config *config,
                     struct box_request *out, struct span *whole, struct error *err)
{
    AUTO(string_drop) char *fields = string_format("%s%s" BOX_FIELDS, others, *others ? ", " : "");
    *out = (struct box_request){
        .run = {.limits = config->sandboxes.limits, .allowed = config->network},
        .lifetime.ttl_s = config->sandboxes.ttl_s};
    if (native_read_object(body, fields, whole, err) < 0)
        return error_result(err);
    struct span object = *whole;
    if (run_request_read_fields(object, RUN_FIELDS, &config->sandboxes.ceilings, &out->run, err) <
            0 ||
        read_lifetime(object, config, &out->lifetime, err) < 0 ||
        read_name(object, "snapshot", &out->snapshot, err) < 0 ||
        read_folder(object, &out->folder, err) < 0)
        return error_result(err);
    if (read_labels(json_get(object, "labels"), &out->labels, err) < 0)
        return error_context(err, "labels");
    return read_mounts(json_get(object, "mounts"), config, &out->mounts, err) < 0
               ? error_context(err, "mounts")
               : 0;
}

int box_request_from_json(struct span body, const struct engine_config *config,
                          struct box_request *out, struct error *err)
{
    return box_request_read(body, "", config, out, &(struct span){0}, err);
}

int lifetime_from_json(struct span body, const struct engine_config *config,
                       struct lifetime *lifetime, struct error *err)
{
    struct span object;
    return native_read_object(body, LIFETIME_FIELDS, &object, err) < 0
               ? error_result(err)
               : read_lifetime(object, config, lifetime, err);
}

int snapshot_name_from_json(struct span body, char **name, struct error *err)
{
    struct span object;
    return native_read_object(body, "name", &object, err) < 0
               ? error_result(err)
               : read_name(object, "name", name, err);
}

int network_change_from_json(struct span body, const struct engine_config *config,
                             struct run_request *out, struct error *err)
{
    struct span object;
    *out = (struct run_request){.allowed = config->network};
    if (native_read_object(body, "network", &object, err) < 0)
        return error_result(err);
    if (json_get(object, "network").size == 0)
        return error_set(err, EINVAL, "network: is missing; null gives the server's policy");
    return run_request_read_fields(object, "network", &config->sandboxes.ceilings, out, err);
}

int clock_choice_from_json(struct span body, bool *stops_clock, struct error *err)
{
    struct span object;
    if (native_read_object(body, "stop_clock", &object, err) < 0)
        return error_result(err);
    struct span choice = json_get(object, "stop_clock");
    *stops_clock = span_is(choice, "true");
    if (json_type_of(choice) != JSON_IS_BOOLEAN && json_type_of(choice) != JSON_IS_NULL)
        return error_set(err, EINVAL, "stop_clock: must be true or false");
    return 0;
}
