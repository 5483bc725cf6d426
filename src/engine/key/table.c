/* The keys that there are, their secrets and their rights. */
#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/random.h"
#include "engine/key/parts.h"
#include "engine/record.h"

/* E2B's clients refuse any other shape. */
#define SECRET_PREFIX "e2b_"
#define SECRET_DIGITS 40

void secret_generate(struct buffer *out)
{
    buffer_add_text(out, SECRET_PREFIX);
    random_add_hex(out, SECRET_DIGITS);
}

/* A secret has 160 random bits, so neither a salt nor a slow hash would add anything. */
void secret_hash(struct span secret, char hash[KEY_HASH_DIGITS + 1])
{
    static const char digits[] = "0123456789abcdef";
    unsigned char digest[SHA256_DIGEST_LENGTH];
    if (!SHA256((const unsigned char *)secret.data, secret.size, digest))
        abort();
    for (size_t i = 0; i < sizeof digest; i++) {
        hash[2 * i] = digits[digest[i] >> 4];
        hash[2 * i + 1] = digits[digest[i] & 0xF];
    }
    hash[KEY_HASH_DIGITS] = '\0';
}

struct key *keys_at(const struct keys *keys, size_t index)
{
    return index < keys->present.count ? keys->present.slots[index].key : NULL;
}

struct key *keys_default(const struct keys *keys)
{
    return keys->present.slots[0].key;
}

struct key *keys_find(const struct keys *keys, struct span name)
{
    struct key *key = NULL;
    for (size_t i = 0; (key = keys_at(keys, i)) && !span_is(name, key->name); i++) {
    }
    return key;
}

/* The time that this takes tells only of hashes, which lead to no secret. */
struct key *keys_find_by_secret(const struct keys *keys, struct span secret)
{
    if (secret.size == 0 || keys->present.count == 1)
        return NULL;
    char hash[KEY_HASH_DIGITS + 1];
    secret_hash(secret, hash);
    struct key *key = NULL;
    for (size_t i = 0; (key = keys_at(keys, i)) && strcmp(hash, key->hash) != 0; i++) {
    }
    return key;
}

struct key *keys_with_most(const struct keys *keys, enum tally tally)
{
    struct key *most = keys_default(keys);
    const struct key_list *lists[] = {&keys->present, &keys->removed};
    for (size_t list = 0; list < COUNT(lists); list++)
        for (size_t i = 0; i < lists[list]->count; i++)
            if (lists[list]->slots[i].key->used[tally] > most->used[tally])
                most = lists[list]->slots[i].key;
    return most;
}

int keys_insert(struct keys *keys, struct span name, enum key_source source, struct key **out,
                struct error *err)
{
    if (!environment_name_is_valid(name))
        return error_set(err, EINVAL,
                         "name: use up to 63 small letters, digits, \".\", \"_\" and \"-\", "
                         "starting with a letter or digit");
    const struct key *other = keys_find(keys, name);
    if (other)
        return error_set(err, EEXIST, "there is a key %s already; %s", other->name,
                         key_is_revoked(other) ? "it is revoked, so rotate it or delete it"
                                               : "choose another name");
    struct key *key = *out = NEW(struct key);
    *key = (struct key){.name = span_copy(name), .source = source};
    for (enum tally tally = 0; tally < QUOTA_COUNT; tally++)
        key->terms.quotas[tally] = NO_QUOTA;
    APPEND(keys->present.slots, keys->present.count) = (struct key_slot){key};
    return 0;
}

struct key *keys_owner_named(struct keys *keys, struct span name)
{
    struct key *key = name.size > 0 ? keys_find(keys, name) : keys_default(keys);
    if (!key)
        (void)keys_insert(keys, name, KEY_STORED, &key, &(struct error){0});
    return key;
}

struct key *keys_owner_of(struct keys *keys, struct span record)
{
    struct span owner = json_get(record, "owner");
    AUTO(string_drop) char *name = json_copy_string(owner);
    return name || owner.size == 0 ? keys_owner_named(keys, span_of(name)) : NULL;
}

char *key_file_name(const struct key *key, struct span id)
{
    return key_is_default(key) ? span_copy(id)
                               : string_format("%.*s.%s", SPAN_FORMAT(id), key->name);
}

struct key *keys_owner_of_file(struct keys *keys, struct span name, size_t id_size)
{
    if (name.size > id_size + 1 && name.data[id_size] == '.')
        return keys_owner_named(keys, span_from(name, id_size + 1));
    return name.size == id_size ? keys_default(keys) : NULL;
}

static void free_key(struct key *key)
{
    buffer_drop(&key->terms.mounts);
    free(key->activity);
    free(key->name);
    free(key);
}

int keys_add(struct keys *keys, struct span name, struct span object, struct key **out,
             struct error *err)
{
    struct key *key = NULL;
    if (keys->present.count >= MAX_KEYS)
        return error_set(err, EINVAL, "there are %d keys already; delete some", MAX_KEYS);
    if (keys_insert(keys, name, KEY_STORED, &key, err) < 0)
        return error_result(err);
    if (key_change_terms(key, object, err) < 0) {
        keys->present.count--;
        free_key(key);
        return error_result(err);
    }
    key->created_us = wall_clock_us();
    *out = key;
    return 0;
}

int key_check_changeable(const struct key *key, struct error *err)
{
    if (key->source == KEY_STORED)
        return 0;
    return error_set(err, EROFS, "the key %s %s, and restart the server", key->name,
                     key->source == KEY_DECLARED
                         ? "is declared in the settings' file; change it there"
                         : "is built in; for another secret, change HUTCH_API_KEY or delete the "
                           "file api-key");
}

void key_issue_secret(struct key *key, struct buffer *secret)
{
    secret_generate(secret);
    secret_hash(buffer_span(secret), key->hash);
}

void key_revoke(struct key *key)
{
    key->hash[0] = '\0';
}

void keys_remove(struct keys *keys, struct key *key)
{
    struct key_list *present = &keys->present;
    size_t kept = 0;
    for (size_t i = 0; i < present->count; i++)
        if (present->slots[i].key != key)
            present->slots[kept++] = present->slots[i];
    if (kept < present->count)
        APPEND(keys->removed.slots, keys->removed.count) = (struct key_slot){key};
    present->count = kept;
}

bool key_is_default(const struct key *key)
{
    return key->source == KEY_BUILT_IN;
}

bool key_is_revoked(const struct key *key)
{
    return !key_is_default(key) && !key->hash[0];
}

bool key_may(const struct key *key, enum right right)
{
    return key->terms.rights[RIGHT_ADMIN] || key->terms.rights[right];
}

int key_check_right(const struct key *key, enum right right, const char *deed, struct error *err)
{
    static const char *const fixes[RIGHT_COUNT] = {
        [RIGHT_ADMIN] = "use an admin key",
        [RIGHT_MODEL] = "give a model's url of your own, or ask an admin for use_model",
        [RIGHT_INSTALLER] = "ask an admin for use_installer"};
    return key_may(key, right) ? 0
                               : error_set(err, KEY_FORBIDS, "the key %s may not %s; %s", key->name,
                                           deed, fixes[right]);
}

int key_check_mount(const struct key *key, struct span name, struct error *err)
{
    AUTO(string_drop) char *text = span_copy(name);
    if (key_may(key, RIGHT_ADMIN) || span_has_entry(buffer_span(&key->terms.mounts), text))
        return 0;
    return error_set(err, KEY_FORBIDS,
                     "the key %s may not mount %.*s; an admin can add that to the key's mounts",
                     key->name, SPAN_FORMAT(name));
}

int keys_open(struct event_base *loop, int shelf, struct span declared, struct keys **out,
              struct error *err)
{
    AUTO(keys_drop) struct keys *keys = NEW(struct keys);
    *keys = (struct keys){.loop = loop, .shelf = shelf};
    STAILQ_INIT(&keys->writes);
    struct key *own = NULL;
    if (keys_insert(keys, span_of(DEFAULT_KEY), KEY_BUILT_IN, &own, err) < 0 || !own)
        return error_result(err);
    own->terms.rights[RIGHT_ADMIN] = true;
    if (keys_declare(keys, declared, err) < 0 || (shelf >= 0 && keys_load(keys, err) < 0))
        return error_result(err);
    *out = keys;
    keys = NULL;
    return 0;
}

static void key_list_drop(struct key_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free_key(list->slots[i].key);
    free(list->slots);
}

void keys_drop(struct keys **keys)
{
    if (!*keys)
        return;
    keys_finish_writing(*keys);
    key_list_drop(&(*keys)->present);
    key_list_drop(&(*keys)->removed);
    free(*keys);
    *keys = NULL;
}
