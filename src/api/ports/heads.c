#include "api/ports/heads.h"

#include "api/api.h"

/* These describe one connection, so the proxy writes its own. */
static const char hop_fields[] =
    "Connection,Keep-Alive,Proxy-Connection,Proxy-Authorization,Proxy-Authenticate,TE,Trailer,"
    "Transfer-Encoding,Content-Length,Upgrade,Expect";
/* These would reach beyond the guest's own origin. */
static const char withheld_fields[] = "Set-Cookie2,Clear-Site-Data,Alt-Svc";

static struct span name_of(struct span pair)
{
    struct span name = {0};
    (void)span_split(&pair, '=', &name);
    return span_trim(name);
}

static bool is_token_pair(struct span pair)
{
    return span_is(name_of(pair), PORT_TOKEN_NAME);
}

static bool list_has_token(struct span list, char separator, const char *token)
{
    for (struct span name, pair; span_split(&list, separator, &pair);)
        if (is_token_pair(pair) && span_split(&pair, '=', &name) &&
            api_secret_matches(span_trim(pair), token))
            return true;
    return false;
}

static struct span bearer_of(struct span value)
{
    struct span scheme;
    return span_split(&value, ' ', &scheme) && span_is_any_case(scheme, "Bearer")
               ? span_trim(value)
               : (struct span){0};
}

struct span port_bearer_of(const struct http_head *request)
{
    return bearer_of(http_head_get(request, "Authorization"));
}

enum port_credential port_credential_of(const struct http_head *request,
                                        struct port_secrets secrets)
{
    struct span path;
    struct span query = request->target;
    if (span_split(&query, '?', &path) && list_has_token(query, '&', secrets.token))
        return CREDENTIAL_LINK;
    struct span bearer = port_bearer_of(request);
    if (api_secret_matches(bearer, secrets.key) || api_secret_matches(bearer, secrets.token) ||
        api_secret_matches(http_head_get(request, PORT_TRAFFIC_HEADER), secrets.token_for_all))
        return CREDENTIAL_BEARER;
    for (size_t i = 0; i < request->field_count; i++)
        if (span_is_any_case(request->fields[i].name, "Cookie") &&
            list_has_token(request->fields[i].value, ';', secrets.token))
            return CREDENTIAL_COOKIE;
    return CREDENTIAL_NONE;
}

bool port_head_is_websocket(const struct http_head *head)
{
    return (head->status == 101 || span_is(head->method, "GET")) && !head->is_1_0 &&
           http_head_lists(head, "Connection", span_of("upgrade")) &&
           span_is_any_case(http_head_get(head, "Upgrade"), "websocket");
}

/* Writes the pairs that are not the token, after the prefix. False if there are none. */
static bool write_other_pairs(struct span list, char separator, const char *prefix,
                              struct buffer *out)
{
    bool any = false;
    for (struct span pair; span_split(&list, separator, &pair);) {
        if (is_token_pair(pair))
            continue;
        buffer_add_text(out, any ? (char[]){separator, '\0'} : prefix);
        buffer_add_span(out, any ? pair : span_trim(pair));
        any = true;
    }
    return any;
}

void port_write_target(const struct http_head *request, struct buffer *out)
{
    struct span path;
    struct span query = request->target;
    if (span_split(&query, '?', &path) && span_contains(query, PORT_TOKEN_NAME)) {
        buffer_add_span(out, path);
        (void)write_other_pairs(query, '&', "?", out);
    } else {
        buffer_add_span(out, request->target);
    }
}

static bool is_for_one_hop(const struct http_head *head, struct span name)
{
    return span_list_has(span_of(hop_fields), ',', name) ||
           (http_head_lists(head, "Connection", name) && !span_is_any_case(name, "Host"));
}

/* The key is never searched for: how long that took would tell a token's holder about it. */
static bool reveals(struct span value, struct port_secrets secrets)
{
    struct span bare = bearer_of(value).data ? bearer_of(value) : value;
    return api_secret_matches(value, secrets.key) || api_secret_matches(bare, secrets.key) ||
           (secrets.other_keys && keys_find_by_secret(secrets.other_keys, bare)) ||
           api_secret_matches(value, secrets.token_for_all) ||
           (secrets.token && span_contains(value, secrets.token));
}

static void write_field(struct http_field field, struct buffer *out)
{
    buffer_add_span(out, field.name);
    buffer_add_text(out, ": ");
    buffer_add_span(out, field.value);
    buffer_add_text(out, "\r\n");
}

static void write_ending(const struct http_head *head, const struct http_framing *body,
                         struct buffer *out)
{
    http_framing_write_header(body, out);
    buffer_add_text(out, port_head_is_websocket(head)
                             ? "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
                             : "Connection: close\r\n\r\n");
}

void port_write_request(const struct http_head *request, const struct http_framing *body,
                        struct port_secrets secrets, struct buffer *out)
{
    buffer_add_span(out, request->method);
    buffer_add_text(out, " ");
    port_write_target(request, out);
    buffer_add_text(out, request->is_1_0 ? " HTTP/1.0\r\n" : " HTTP/1.1\r\n");
    for (size_t i = 0; i < request->field_count; i++) {
        struct http_field field = request->fields[i];
        if (is_for_one_hop(request, field.name))
            continue;
        if (span_is_any_case(field.name, "Cookie")) {
            if (write_other_pairs(field.value, ';', "Cookie: ", out))
                buffer_add_text(out, "\r\n");
        } else if (!reveals(field.value, secrets)) {
            write_field(field, out);
        }
    }
    write_ending(request, body, out);
}

/* Without a Domain, a cookie goes back only to the host that set it. */
static void write_host_only_cookie(struct span value, struct buffer *out)
{
    struct span pair;
    if (!span_split(&value, ';', &pair) || span_contains(pair, PORT_TOKEN_NAME))
        return;
    buffer_add_text(out, "Set-Cookie: ");
    buffer_add_span(out, pair);
    for (struct span attribute; span_split(&value, ';', &attribute);) {
        if (span_is_any_case(name_of(attribute), "Domain"))
            continue;
        buffer_add_text(out, ";");
        buffer_add_span(out, attribute);
    }
    buffer_add_text(out, "\r\n");
}

void port_write_response(const struct http_head *response, const struct http_framing *body,
                         struct buffer *out)
{
    buffer_printf(out, "HTTP/1.1 %u ", response->status);
    buffer_add_span(out, response->reason);
    buffer_add_text(out, "\r\n");
    for (size_t i = 0; i < response->field_count; i++) {
        struct http_field field = response->fields[i];
        if (is_for_one_hop(response, field.name) ||
            span_list_has(span_of(withheld_fields), ',', field.name))
            continue;
        if (span_is_any_case(field.name, "Set-Cookie"))
            write_host_only_cookie(field.value, out);
        else
            write_field(field, out);
    }
    write_ending(response, body, out);
}
