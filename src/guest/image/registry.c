#include "guest/image/registry.h"

#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "guest/image/progress.h"

#define MANIFEST_TYPES                                                                             \
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "        \
    "application/vnd.docker.distribution.manifest.list.v2+json, "                                  \
    "application/vnd.docker.distribution.manifest.v2+json"
#define MAX_TOKEN_REPLY (256 * KIB)

void registry_drop(struct registry *registry)
{
    downloader_drop(&registry->downloader);
    buffer_drop(&registry->authorization);
}

static char *make_url(const struct registry *registry, const char *path)
{
    const struct reference *reference = &registry->reference;
    bool plain = registry->downloader.allows_plain_http;
    const char *scheme = plain ? "http" : "https";
    if (reference->port == 0)
        return string_format("%s://%s/v2/%s", scheme, reference->host, path);
    return string_format("%s://%s:%u/v2/%s", scheme, reference->host, reference->port, path);
}

/* A loopback registry gets plain HTTP if it speaks no TLS, but not for a bad certificate. */
static void choose_scheme(struct registry *registry)
{
    registry->downloader.allows_plain_http = registry->reference.plain_http;
    if (registry->reference.plain_http || !registry->reference.loopback)
        return;
    AUTO(string_drop) char *url = make_url(registry, "");
    AUTO(reply_drop) struct reply reply = {0};
    struct download probe = {.url = url, .max_size = MAX_DOCUMENT_SIZE, .is_probe = true};
    struct error err;
    int result = download(&registry->downloader, &probe, &reply, &err);
    registry->downloader.allows_plain_http = result == -ENOTCONN || result == -EAGAIN;
}

/* Finds name in a challenge such as `Bearer realm="https://auth", service=registry`. */
static void read_parameter(const char *challenge, const char *name, struct buffer *out)
{
    for (const char *at = challenge + strcspn(challenge, " "); *at;) {
        at += strspn(at, " \t,");
        struct span key = {at, strcspn(at, "=,")};
        at += key.size;
        at += strspn(at, "= \t");
        bool quoted = *at == '"';
        buffer_truncate(out, 0);
        for (at += quoted; *at && *at != (quoted ? '"' : ','); at++) {
            at += quoted && at[0] == '\\' && at[1];
            buffer_add(out, at, 1);
        }
        at += *at != '\0';
        if (span_is_any_case(span_trim(key), name))
            return;
    }
    buffer_truncate(out, 0);
}

static void add_query(struct buffer *url, const char *name, struct span value)
{
    buffer_printf(url, "%c%s=", strchr(buffer_text(url), '?') ? '&' : '?', name);
    for (size_t i = 0; i < value.size; i++) {
        unsigned char byte = (unsigned char)value.data[i];
        bool plain = ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z') ||
                     (byte >= '0' && byte <= '9') || byte == '-' || byte == '.' || byte == '_';
        buffer_printf(url, plain ? "%c" : "%%%02X", byte);
    }
}

static int explain_refusal(const struct registry *registry, const struct reply *reply,
                           struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    AUTO(buffer_drop) struct buffer said = {0};
    struct span body = {0};
    struct span first;
    struct span errors = blob_read_json(reply->body, &text, &body, err) == 0
                             ? json_get(body, "errors")
                             : span_of("");
    if (json_type_of(errors) == JSON_IS_ARRAY && json_next_element(&errors, &first) &&
        json_type_of(json_get(first, "message")) == JSON_IS_STRING) {
        buffer_add_text(&said, ": ");
        (void)json_read_string(json_get(first, "message"), &said);
    }
    const struct reference *name = &registry->reference;
    if (reply->status == 401 || reply->status == 403)
        return error_set(err, EACCES,
                         "%s refused access (HTTP %ld%.100s). Either %s does not exist, or %s",
                         name->registry, reply->status, buffer_text(&said), name->repository,
                         registry->login_advice);
    if (reply->status == 404)
        return error_set(err, ENOENT,
                         "%s does not have it (HTTP 404%.100s); check the name and tag",
                         name->registry, buffer_text(&said));
    return error_set(err, EIO, "%s answered HTTP %ld%.200s", name->registry, reply->status,
                     buffer_text(&said));
}

static int accept_token(struct registry *registry, struct blob body, struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    AUTO(buffer_drop) struct buffer token = {0};
    struct span document;
    if (blob_read_json(body, &text, &document, err) < 0)
        return error_context(err, "the registry's token");
    static const char *const names[] = {"token", "access_token"};
    for (size_t i = 0; i < COUNT(names) && token.size == 0; i++)
        if (json_type_of(json_get(document, names[i])) == JSON_IS_STRING)
            (void)json_read_string(json_get(document, names[i]), &token);
    bool fits_header = token.size > 0;
    for (size_t i = 0; i < token.size; i++)
        fits_header = fits_header && token.data[i] > ' ' && token.data[i] <= '~';
    if (!fits_header)
        return error_set(err, EBADMSG, "the registry's token is missing or malformed");
    buffer_printf(&registry->authorization, "Bearer %s", token.data);
    return 0;
}

static int fetch_token(struct registry *registry, const char *challenge, struct error *err)
{
    AUTO(buffer_drop) struct buffer url = {0};
    AUTO(buffer_drop) struct buffer service = {0};
    AUTO(string_drop)
    char *scope = string_format("repository:%s:pull", registry->reference.repository);
    AUTO(string_drop)
    char *basic = registry->login ? string_format("Basic %s", registry->login) : NULL;
    read_parameter(challenge, "realm", &url);
    read_parameter(challenge, "service", &service);
    if (service.size > 0)
        add_query(&url, "service", buffer_span(&service));
    add_query(&url, "scope", span_of(scope));

    AUTO(reply_drop) struct reply reply = {0};
    struct download request = {
        .url = buffer_text(&url), .authorization = basic, .max_size = MAX_TOKEN_REPLY};
    if (download(&registry->downloader, &request, &reply, err) < 0)
        return error_context(err, "get a token");
    if (reply.status != 200)
        return explain_refusal(registry, &reply, err);
    return accept_token(registry, reply.body, err);
}

/* Returns 1 if there is something to try again with. */
static int answer_challenges(struct registry *registry, struct span challenges, struct error *err)
{
    bool takes_basic = false;
    buffer_truncate(&registry->authorization, 0);
    for (struct span challenge; span_split(&challenges, '\0', &challenge);) {
        struct span scheme = {challenge.data, strcspn(challenge.data, " ")};
        if (span_is_any_case(scheme, "Bearer"))
            return fetch_token(registry, challenge.data, err) < 0 ? error_result(err) : 1;
        takes_basic = takes_basic || span_is_any_case(scheme, "Basic");
    }
    if (!takes_basic || !registry->login)
        return 0;
    buffer_printf(&registry->authorization, "Basic %s", registry->login);
    return 1;
}

/* Any request may be challenged, since a token can expire during a pull. */
static int get(struct registry *registry, bool is_manifest, const char *name, uint64_t max_size,
               struct reply *out, struct error *err)
{
    AUTO(string_drop)
    char *path = string_format("%s/%s/%s", registry->reference.repository,
                               is_manifest ? "manifests" : "blobs", name);
    AUTO(string_drop) char *url = make_url(registry, path);
    for (bool challenged = false;; challenged = true) {
        struct download request = {
            .url = url,
            .accept = is_manifest ? MANIFEST_TYPES : NULL,
            .authorization = registry->authorization.size > 0 ? registry->authorization.data : NULL,
            .max_size = max_size,
        };
        if (download(&registry->downloader, &request, out, err) < 0)
            return error_result(err);
        if (out->status == 200)
            return 0;
        int answered = out->status == 401 && !challenged
                           ? answer_challenges(registry, buffer_span(&out->challenges), err)
                           : 0;
        if (answered <= 0)
            return answered < 0 ? answered : explain_refusal(registry, out, err);
    }
}

static int find_blob(struct source *source, const struct descriptor *descriptor, struct blob *out,
                     struct error *err)
{
    AUTO(string_drop) char *name = string_format(DIGEST_PREFIX "%s", descriptor->digest.hex);
    AUTO(reply_drop) struct reply reply = {0};
    if (get((struct registry *)source, descriptor->is_manifest, name, descriptor->size, &reply,
            err) < 0)
        return error_result(err);
    *out = reply.body;
    return 0;
}

/* The reference's digest if it has one, or else whatever the registry says that it sent. */
static int check_top_digest(const struct reference *reference, const struct reply *reply,
                            struct span document, const struct digest *found, struct error *err)
{
    struct span hex = span_of(reference->digest);
    if (hex.size == 0 && span_starts_with(buffer_span(&reply->digest), DIGEST_PREFIX))
        hex = span_from(buffer_span(&reply->digest), strlen(DIGEST_PREFIX));
    /* A schema 1 digest leaves the signatures out. Such a manifest is refused later. */
    if (!is_digest_hex(hex) || span_is(json_get(document, "schemaVersion"), "1"))
        return 0;
    struct digest expected = {0};
    memcpy(expected.hex, hex.data, hex.size);
    return digest_check(found, &expected, err);
}

int registry_open(struct registry *registry, int draft, struct image *out, struct error *err)
{
    const struct reference *reference = &registry->reference;
    bool pinned = reference->digest[0];
    AUTO(string_drop)
    char *version = string_format("%s%s", pinned ? DIGEST_PREFIX : "",
                                  pinned ? reference->digest : reference->tag);
    progress("Pulling %s/%s%c%s", reference->registry, reference->repository, pinned ? '@' : ':',
             version);
    registry->source.find = find_blob;
    if (downloader_open(&registry->downloader, draft, err) < 0)
        return error_result(err);
    choose_scheme(registry);

    AUTO(reply_drop) struct reply reply = {0};
    AUTO(buffer_drop) struct buffer text = {0};
    struct span document;
    if (get(registry, true, version, MAX_DOCUMENT_SIZE, &reply, err) < 0)
        return error_context(err, "pull %.100s%c%.80s", reference->repository, pinned ? '@' : ':',
                             version);
    if (blob_digest(reply.body, &out->digest, err) < 0 ||
        blob_read_json(reply.body, &text, &document, err) < 0 ||
        check_top_digest(reference, &reply, document, &out->digest, err) < 0)
        return error_context(err, "the manifest");
    return image_from_manifest(&registry->source, document, out, err);
}
