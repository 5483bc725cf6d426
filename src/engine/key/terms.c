/* A key's terms as JSON: in requests, in replies, in its record and in the settings. */
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "engine/key/parts.h"
#include "engine/record.h"

#define MAX_QUOTA 1e9
#define MAX_KEY_MOUNTS 64

const char *const right_names[RIGHT_COUNT] = {"admin", "use_model", "use_installer"};
static const char *const source_names[KEY_SOURCE_COUNT] = {"built_in", "settings", "api"};

/* Every scalar of the settings' file has become a string. */
static struct span scalar_of(const struct key *key, struct span value)
{
    return key->source == KEY_DECLARED && json_type_of(value) == JSON_IS_STRING
               ? (struct span){value.data + 1, value.size - 2}
               : value;
}

static int read_rights(const struct key *key, struct span object, bool *rights, struct error *err)
{
    for (enum right right = 0; right < RIGHT_COUNT; right++) {
        struct span value = json_get(object, right_names[right]);
        if (json_type_of(value) == JSON_IS_NULL)
            continue;
        rights[right] = span_is_any_case(scalar_of(key, value), "true");
        if (!rights[right] && !span_is_any_case(scalar_of(key, value), "false"))
            return error_set(err, EINVAL, "%s: must be true or false", right_names[right]);
    }
    return 0;
}

static int read_mounts(struct span array, struct buffer *out, struct error *err)
{
    bool valid = json_type_of(array) == JSON_IS_ARRAY && json_read_entries(array, out);
    size_t count = 0;
    for (struct span rest = buffer_span(out), name; valid && span_split(&rest, '\0', &name);)
        valid = environment_name_is_valid(name) && ++count <= MAX_KEY_MOUNTS;
    return valid ? 0
                 : error_set(err, EINVAL,
                             "mounts: must be a list of up to %d names from the setting "
                             "sandboxes.mounts",
                             MAX_KEY_MOUNTS);
}

static int refuse_quota_name(struct span name, struct error *err)
{
    AUTO(buffer_drop) struct buffer names = {0};
    for (enum tally tally = 0; tally < QUOTA_COUNT; tally++)
        buffer_printf(&names, "%s%s", tally > 0 ? ", " : "", quota_names[tally]);
    return error_set(err, EINVAL, "quotas: %.*s is not a quota; use %s", SPAN_FORMAT(name),
                     names.data);
}

static int read_quotas(const struct key *key, struct span object, unsigned *quotas,
                       struct error *err)
{
    if (json_type_of(object) != JSON_IS_OBJECT && json_type_of(object) != JSON_IS_NULL)
        return error_set(err, EINVAL, "quotas: must be an object of names and numbers");
    for (struct span rest = json_or_empty(object, JSON_IS_OBJECT), name, value;
         json_next_member(&rest, &name, &value);) {
        enum tally tally = 0;
        while (tally < QUOTA_COUNT && !json_string_is(name, quota_names[tally]))
            tally++;
        if (tally == QUOTA_COUNT)
            return refuse_quota_name(name, err);
        double number = NO_QUOTA;
        if (json_type_of(value) != JSON_IS_NULL &&
            !span_to_whole(scalar_of(key, value), 0, MAX_QUOTA, &number))
            return error_set(err, EINVAL,
                             "quotas: %s: must be a whole number from 0 to %.0f, or null for none",
                             quota_names[tally], MAX_QUOTA);
        quotas[tally] = (unsigned)number;
    }
    return 0;
}

int key_change_terms(struct key *key, struct span object, struct error *err)
{
    struct key_terms terms = key->terms;
    struct span listed = json_get(object, "mounts");
    bool has_mounts = json_type_of(listed) != JSON_IS_NULL;
    AUTO(buffer_drop) struct buffer mounts = {0};
    if (read_rights(key, object, terms.rights, err) < 0 ||
        read_quotas(key, json_get(object, "quotas"), terms.quotas, err) < 0 ||
        (has_mounts && read_mounts(listed, &mounts, err) < 0))
        return error_result(err);
    if (has_mounts) {
        buffer_drop(&terms.mounts);
        terms.mounts = buffer_take(&mounts);
    }
    key->terms = terms;
    return 0;
}

int key_read_hash(const struct keys *keys, struct key *key, struct span object, struct error *err)
{
    AUTO(string_drop) char *hash = json_copy_string(json_get(object, "sha256"));
    if (!hash || !is_hex(span_of(hash), KEY_HASH_DIGITS))
        return error_set(err, EINVAL,
                         "sha256: must be the secret's hash, in %d small hex digits; `hutch key "
                         "generate` makes both",
                         KEY_HASH_DIGITS);
    const struct key *other = NULL;
    for (size_t i = 0; (other = keys_at(keys, i)); i++)
        if (strcmp(other->hash, hash) == 0)
            return error_set(err, EINVAL, "sha256: the key %s has this too; give each its own",
                             other->name);
    memcpy(key->hash, hash, KEY_HASH_DIGITS);
    return 0;
}

static int declare(struct keys *keys, struct span name, struct span object, struct error *err)
{
    static const char fields[] = "sha256, " KEY_TERMS_FIELDS;
    for (struct span rest = json_or_empty(object, JSON_IS_OBJECT), field, value;
         json_next_member(&rest, &field, &value);) {
        AUTO(string_drop) char *text = json_copy_string(field);
        if (!span_list_has(span_of(fields), ',', span_of(text)) || !strstr(fields, text))
            return error_set(err, EINVAL, "%.*s is not a field here; use %s", SPAN_FORMAT(field),
                             fields);
    }
    struct key *key = NULL;
    return keys_insert(keys, name, KEY_DECLARED, &key, err) < 0 ||
                   key_read_hash(keys, key, object, err) < 0
               ? error_result(err)
               : key_change_terms(key, object, err);
}

int keys_declare(struct keys *keys, struct span section, struct error *err)
{
    for (struct span rest = json_or_empty(section, JSON_IS_OBJECT), name, object;
         json_next_member(&rest, &name, &object);) {
        AUTO(string_drop) char *text = json_copy_string(name);
        if (declare(keys, span_of(text), object, err) < 0) {
            err->code = EINVAL;
            return error_context(err, "keys: %.*s", SPAN_FORMAT(name));
        }
    }
    return 0;
}

void key_write_terms(struct buffer *out, const struct key_terms *terms)
{
    for (enum right right = 0; right < RIGHT_COUNT; right++) {
        json_write_key(out, right_names[right]);
        buffer_add_text(out, terms->rights[right] ? "true" : "false");
    }
    json_write_entries_member(out, "mounts", buffer_span(&terms->mounts));
    buffer_add_text(out, ",\"quotas\":{");
    for (enum tally tally = 0; tally < QUOTA_COUNT; tally++) {
        if (terms->quotas[tally] == NO_QUOTA)
            continue;
        json_write_key(out, quota_names[tally]);
        buffer_printf(out, "%u", terms->quotas[tally]);
    }
    buffer_add_text(out, "}");
}

void key_describe(struct buffer *out, struct key *key)
{
    key_drain_requests(key, clock_ms());
    buffer_add_text(out, "{");
    json_write_text_member(out, "name", key->name);
    json_write_text_member(out, "state", key_is_revoked(key) ? "revoked" : "active");
    json_write_text_member(out, "source", source_names[key->source]);
    if (key->created_us)
        json_write_time_member(out, "created_at", timespec_of_us(key->created_us), 3);
    else
        json_write_text_member(out, "created_at", NULL);
    key_write_terms(out, &key->terms);
    buffer_add_text(out, ",\"usage\":{");
    for (enum tally tally = 0; tally < QUOTA_COUNT; tally++) {
        json_write_key(out, quota_names[tally]);
        buffer_printf(out, "%" PRIu64, key->used[tally]);
    }
    buffer_add_text(out, "}");
}
