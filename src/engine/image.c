#include "engine/image.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"
#include "guest/image/reference.h"

#define MAX_LOGIN_FILE_SIZE MIB

struct login {
    char *scope;       /* a registry, perhaps followed by the start of a repository's name */
    char *credentials; /* base64 of "user:password"; NULL if a credential helper has them */
    char *file;
    bool allows_plain_http;
};

struct registry_logins {
    struct login *list;
    size_t count;
    struct error unreadable; /* the first file that is there but could not be used */
};

static void add_string(struct span value, struct buffer *out)
{
    if (json_type_of(value) == JSON_IS_STRING)
        (void)json_read_string(value, out);
}

/* Encoded afresh, so that nothing but base64 reaches a header. */
static char *read_credentials(struct span entry)
{
    AUTO(buffer_drop) struct buffer encoded = {0};
    AUTO(buffer_drop) struct buffer plain = {0};
    add_string(json_get(entry, "auth"), &encoded);
    if (!base64_decode(&plain, span_trim(buffer_span(&encoded))) || plain.size == 0) {
        buffer_truncate(&plain, 0);
        add_string(json_get(entry, "username"), &plain);
        buffer_add_text(&plain, ":");
        add_string(json_get(entry, "password"), &plain);
    }
    if (plain.data[plain.size - 1] == ':')
        return NULL;
    buffer_truncate(&encoded, 0);
    base64_encode(&encoded, buffer_span(&plain));
    return span_copy(buffer_span(&encoded));
}

/* Docker's keys may be URLs, whose path means nothing. Podman's may name a namespace. */
static char *read_scope(struct span key)
{
    bool is_url = span_starts_with(key, "http://") || span_starts_with(key, "https://");
    if (is_url)
        key = span_from(key, strcspn(key.data, ":") + strlen("://"));
    struct span registry = span_of("");
    (void)span_split(&key, '/', &registry);
    if (is_docker_hub(registry))
        registry = span_of(DOCKER_HUB);
    struct span path = is_url ? span_of("") : key;
    return string_format("%.*s/%.*s%s", (int)registry.size, registry.data, (int)path.size,
                         path.data, path.size > 0 && path.data[path.size - 1] != '/' ? "/" : "");
}

static void add_logins(struct registry_logins *logins, struct span object, const char *file)
{
    if (json_type_of(object) != JSON_IS_OBJECT)
        return;
    for (struct span name, entry; json_next_member(&object, &name, &entry);) {
        AUTO(buffer_drop) struct buffer key = {0};
        add_string(name, &key);
        APPEND(logins->list, logins->count) = (struct login){
            .scope = read_scope(buffer_span(&key)),
            .credentials = read_credentials(entry),
            .file = span_copy(span_of(file)),
            .allows_plain_http = span_starts_with(buffer_span(&key), "http://"),
        };
    }
}

/* False if the variable is not set. */
static bool read_login_file(struct registry_logins *logins, const char *variable, const char *rest)
{
    const char *start = getenv(variable);
    if (!start || !start[0])
        return false;
    AUTO(string_drop) char *path = string_format("%s%s", start, rest);
    AUTO(buffer_drop) struct buffer text = {0};
    struct error err = {0};
    struct span document;
    struct json_fault fault;
    if (file_read(AT_FDCWD, path, MAX_LOGIN_FILE_SIZE, &text, &err) == 0) {
        if (json_check(span_without_bom(buffer_span(&text)), &document, &fault)) {
            add_logins(logins, json_get(document, "auths"), path);
            add_logins(logins, json_get(document, "credHelpers"), path);
            return true;
        }
        (void)error_set(&err, EINVAL, "%s is not JSON", path);
    }
    if (err.code != ENOENT && !logins->unreadable.code)
        logins->unreadable = err;
    return true;
}

struct registry_logins *registry_logins_open(void)
{
    struct registry_logins *logins = NEW(struct registry_logins);
    if (!read_login_file(logins, "REGISTRY_AUTH_FILE", ""))
        (void)read_login_file(logins, "XDG_RUNTIME_DIR", "/containers/auth.json");
    if (!read_login_file(logins, "XDG_CONFIG_HOME", "/containers/auth.json"))
        (void)read_login_file(logins, "HOME", "/.config/containers/auth.json");
    if (!read_login_file(logins, "DOCKER_CONFIG", "/config.json"))
        (void)read_login_file(logins, "HOME", "/.docker/config.json");
    return logins;
}

void registry_logins_drop(struct registry_logins **logins)
{
    if (!*logins)
        return;
    for (size_t i = 0; i < (*logins)->count; i++) {
        free((*logins)->list[i].scope);
        free((*logins)->list[i].credentials);
        free((*logins)->list[i].file);
    }
    free((*logins)->list);
    free(*logins);
    *logins = NULL;
}

/* One with credentials comes first, then the narrowest, then the earliest. */
static const struct login *find_login(const struct registry_logins *logins,
                                      const struct reference *reference)
{
    AUTO(string_drop)
    char *name = string_format("%s/%s/", reference->registry, reference->repository);
    const struct login *best = NULL;
    for (size_t i = 0; i < logins->count; i++) {
        const struct login *login = &logins->list[i];
        if (strncasecmp(name, login->scope, strlen(login->scope)) != 0)
            continue;
        if (!best || (login->credentials &&
                      (!best->credentials || strlen(login->scope) > strlen(best->scope))))
            best = login;
    }
    return best;
}

/* Returns the credentials to send, if any. The advice completes "Either it does not exist, or". */
static const char *choose_login(const struct registry_logins *logins,
                                const struct reference *reference, struct buffer *advice)
{
    const struct login *login = find_login(logins, reference);
    if (!login && logins->unreadable.code) {
        buffer_printf(advice, "it needs a login, and %s", logins->unreadable.text);
    } else if (!login) {
        buffer_printf(advice,
                      "it needs a login: run `docker login %s` or `skopeo login`, and restart any "
                      "Hutch server",
                      reference->registry);
    } else if (!login->credentials) {
        buffer_printf(advice,
                      "it needs a password, and %s has none; Hutch runs no credential helpers, so "
                      "use `skopeo login %s`",
                      login->file, reference->registry);
    } else if (reference->plain_http && !reference->loopback && !login->allows_plain_http) {
        /* Otherwise whoever may name an image could have the operator's password sent in clear. */
        buffer_printf(advice,
                      "it needs the login in %s, which goes over plain HTTP only if its key is "
                      "\"http://%s\"",
                      login->file, reference->registry);
    } else {
        buffer_printf(advice, "the login in %s is wrong or may not read it", login->file);
        return login->credentials;
    }
    return NULL;
}

static void add_host(struct buffer *hosts, const char *host, unsigned port)
{
    AUTO(string_drop) char *entry = string_format("%s:%u", host, port);
    buffer_add_entry(hosts, entry);
}

int image_reference_check(const char *reference, struct buffer *hosts, struct error *err)
{
    struct reference parsed;
    if (reference_parse(span_of(reference), &parsed, err) < 0)
        return error_result(err);
    add_host(hosts, parsed.host, parsed.port ?: parsed.plain_http ? 80 : 443);
    if (parsed.loopback && parsed.port == 0 && !parsed.plain_http)
        add_host(hosts, parsed.host, 80);
    return 0;
}

void image_write_request(const struct registry_logins *logins, const struct image_order *order,
                         struct run_request *out)
{
    buffer_add_entry(&out->command, GUEST_PROGRAMS "/hutch-image");
    buffer_add_entry(&out->command, GUEST_DRAFT);

    struct buffer *json = &out->input;
    buffer_printf(json, "{\"max_bytes\":%" PRIu64 ",\"known\":[", order->max_bytes);
    struct span known = order->known_layers;
    for (struct span digest; span_split(&known, '\0', &digest);) {
        json_write_separator(json);
        json_write_string(json, digest);
    }
    buffer_add_text(json, "]");
    json_write_text_member(json, "reference", order->reference);
    json_write_text_member(json, "ca_file", GUEST_CA_BUNDLE);
    struct reference reference;
    struct error ignored;
    if (order->reference && reference_parse(span_of(order->reference), &reference, &ignored) == 0) {
        AUTO(buffer_drop) struct buffer advice = {0};
        json_write_text_member(json, "login", choose_login(logins, &reference, &advice));
        json_write_text_member(json, "login_advice", buffer_text(&advice));
    }
    buffer_add_text(json, "}");
}
