#include "api/ports/admission.h"

#include "api/callers.h"
#include "api/native/native_api.h"
#include "base/memory.h"

#define OWN_FIELDS "Cache-Control: no-store\r\nConnection: close\r\n"

void port_write_refusal(struct buffer *out, struct refusal refusal)
{
    AUTO(buffer_drop) struct buffer body = {0};
    native_write_refusal(&body, refusal.code, refusal.message);
    buffer_printf(out,
                  "HTTP/1.1 %u Refused\r\n" OWN_FIELDS "%s%s"
                  "Content-Type: application/json\r\nX-Content-Type-Options: nosniff\r\n"
                  "Content-Length: %zu\r\n\r\n%s",
                  refusal.status, refusal.status == 401 ? "WWW-Authenticate: Bearer\r\n" : "",
                  refusal.status == 503 || refusal.status == 429 ? "Retry-After: 1\r\n" : "",
                  body.size, body.data);
}

static bool refuse(struct port_admission *admission, unsigned status, const char *code,
                   const char *message)
{
    port_write_refusal(&admission->reply, (struct refusal){status, code, message});
    return false;
}

/* The Location names the host, or a path that starts with two slashes would name another. */
static bool trade_link_for_cookie(const struct port_site *site, const struct http_head *head,
                                  struct port_admission *admission)
{
    struct buffer *out = &admission->reply;
    buffer_add_text(out, "HTTP/1.1 303 See Other\r\n" OWN_FIELDS "Location: //");
    buffer_add_span(out, http_head_get(head, "Host"));
    port_write_target(head, out);
    buffer_printf(out,
                  "\r\nSet-Cookie: " PORT_TOKEN_NAME "=%s; Path=/; HttpOnly; SameSite=Lax%s\r\n"
                  "Content-Length: 0\r\n\r\n",
                  admission->secrets.token, site->is_https ? "; Secure" : "");
    return false;
}

/* Without a key, the caller has yet to show one of the sandbox's own secrets. */
static bool find_port(const struct api *api, const struct key *key, const struct port_site *site,
                      const struct http_head *head, struct port_admission *admission)
{
    AUTO(buffer_drop) struct buffer id = {0};
    AUTO(buffer_drop) struct buffer message = {0};
    struct span host = http_head_get(head, "Host");
    admission->port = port_site_read_host(site, host, &id);
    if (admission->port == 0) {
        buffer_printf(&message,
                      "the Host \"%.*s\" is not PORT-ID.%.*s; use the URL from "
                      "GET /v1/sandboxes/{id}/ports/{port}, or change the setting ports.domain",
                      SPAN_FORMAT(host), SPAN_FORMAT(site->domain));
        return refuse(admission, 403, "host_not_allowed", message.data);
    }
    const struct directory *directory = engine_directory(api->engine);
    admission->listing = key ? directory_find(directory, key, buffer_span(&id))
                             : directory_find_of_any_key(directory, buffer_span(&id));
    if (!admission->listing) {
        buffer_printf(&message, "there is no sandbox \"%s\"; it may have ended", id.data);
        return refuse(admission, 404, "sandbox_not_found", message.data);
    }
    return true;
}

static bool check_origin(const struct api *api, const struct http_head *head,
                         struct port_admission *admission)
{
    struct span origin = http_head_get(head, "Origin");
    if (api_allows_origin(api, origin, http_head_get(head, "Host")))
        return true;
    AUTO(string_drop)
    char *message =
        string_format("the Origin \"%.*s\" is not allowed; add it to the setting allowed_origins",
                      SPAN_FORMAT(origin));
    return refuse(admission, 403, "origin_not_allowed", message);
}

bool port_admit(const struct api *api, const struct port_site *site, const struct http_head *head,
                struct port_admission *out)
{
    struct error err;
    *out = (struct port_admission){0};
    if (http_head_count(head, "Host") != 1 || http_head_count(head, "Authorization") > 1)
        return refuse(out, 400, "bad_request", "send one Host, and at most one Authorization");
    if (http_framing_of(head, &out->body, &err) < 0)
        return refuse(out, 400, "bad_framing", err.text);
    const struct key *key = api->config.key ? api_find_key(api, port_bearer_of(head)) : NULL;
    if (!find_port(api, key, site, head, out))
        return false;

    out->secrets =
        (struct port_secrets){api->config.key, listing_token(out->listing, out->port),
                              api->config.speaks[DIALECT_E2B] ? out->listing->token_for_all : NULL,
                              engine_keys(api->engine)};
    enum port_credential credential = port_credential_of(head, out->secrets);
    if (key && credential < CREDENTIAL_BEARER)
        credential = CREDENTIAL_BEARER;
    if (credential == CREDENTIAL_NONE && api->config.key)
        return refuse(out, 401, "unauthorized",
                      "send \"Authorization: Bearer KEY\" with the sandbox's API key, or open the "
                      "browser_url from GET /v1/sandboxes/{id}/ports/{port}");
    /* Any page can make a browser send its cookie, but must know a secret to send the others. */
    if (credential <= CREDENTIAL_COOKIE && !check_origin(api, head, out))
        return false;
    if (http_head_get(head, "Service-Worker").data)
        return refuse(out, 403, "service_worker_not_allowed",
                      "a sandbox cannot install a service worker, which could read its links");
    if (credential == CREDENTIAL_LINK && span_is(head->method, "GET") &&
        !port_head_is_websocket(head))
        return trade_link_for_cookie(site, head, out);
    return true;
}
