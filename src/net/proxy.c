#include "net/proxy.h"

#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/percent.h"

#define USUAL_PORT 80

static int read_login(struct span text, struct proxy *proxy, struct error *err)
{
    AUTO(buffer_drop) struct buffer plain = {0};
    AUTO(buffer_drop) struct buffer encoded = {0};
    (void)percent_decode(&plain, text);
    buffer_add_text(&plain, span_contains(text, ":") ? "" : ":");
    base64_encode(&encoded, buffer_span(&plain));
    if (encoded.size >= sizeof proxy->login)
        return error_set(err, EINVAL, "the proxy's user name and password exceed %zu bytes",
                         (sizeof proxy->login - 1) / 4 * 3);
    memcpy(proxy->login, buffer_text(&encoded), encoded.size + 1);
    return 0;
}

int proxy_parse(struct span url, struct proxy *out, struct error *err)
{
    *out = (struct proxy){0};
    if (span_is_any_case(url, "off"))
        return 0;
    if (url.size >= 7 && span_is_any_case((struct span){url.data, 7}, "http://"))
        url = span_from(url, 7);
    else if (span_contains(url, "://"))
        return error_set(err, EINVAL, "only an http:// proxy can be used, not https:// or SOCKS");
    const char *at = url.size > 0 ? memrchr(url.data, '@', url.size) : NULL;
    struct proxy proxy = {0};
    if (at) {
        struct span login = {url.data, (size_t)(at - url.data)};
        if (read_login(login, &proxy, err) < 0)
            return error_result(err);
        url = span_from(url, login.size + 1);
    }
    url.size -= span_ends_with_any_case(url, "/");
    struct span host;
    struct span port;
    if (!host_port_split(url, &host, &port) || !destination_parse(host, USUAL_PORT, &proxy.at) ||
        (port.size > 0 && !port_parse(port, &proxy.at.port)))
        return error_set(err, EINVAL, "must be off or http://[USER:PASSWORD@]HOST[:PORT]");
    *out = proxy;
    return 0;
}

static bool is_exempted_by(struct span entry, const struct destination *to)
{
    struct span host;
    struct span port_text;
    uint16_t port = to->port;
    if (!host_port_split(entry, &host, &port_text) ||
        (port_text.size > 0 && !port_parse(port_text, &port)) || port != to->port)
        return false;
    if (span_is(host, "*"))
        return true;
    struct ip_range range;
    if (!to->name.text[0])
        return ip_range_parse(host, &range) && ip_range_has(range, to->address);
    struct host_name name;
    host = span_from(host, span_starts_with(host, "*.") ? 2 : span_starts_with(host, "."));
    return host_name_parse(host, &name) &&
           (strcmp(to->name.text, name.text) == 0 || host_name_is_under(to->name.text, name.text));
}

bool proxy_serves(const struct proxy *proxy, const char *no_proxy, const struct destination *to)
{
    if (proxy->at.port == 0 && !proxy->fault)
        return false;
    for (struct span list = span_of(no_proxy), words; span_split(&list, ',', &words);)
        for (struct span entry; span_split(&words, ' ', &entry);)
            if (is_exempted_by(entry, to))
                return false;
    return true;
}

void proxy_write_request(struct buffer *out, const struct proxy *proxy,
                         const struct destination *to)
{
    buffer_add_text(out, "CONNECT ");
    destination_write(out, to);
    buffer_add_text(out, " HTTP/1.1\r\nHost: ");
    destination_write(out, to);
    if (proxy->login[0])
        buffer_printf(out, "\r\nProxy-Authorization: Basic %s", proxy->login);
    buffer_add_text(out, "\r\n\r\n");
}

/* As far as it goes, the text must fit the pattern, in which # is a digit and _ ends a word. */
static bool begins_like(struct span text, const char *pattern)
{
    for (size_t i = 0; i < text.size && pattern[i]; i++) {
        char byte = text.data[i];
        bool fits = pattern[i] == '#'   ? byte >= '0' && byte <= '9'
                    : pattern[i] == '_' ? byte == ' ' || byte == '\r' || byte == '\n'
                                        : byte == pattern[i];
        if (!fits)
            return false;
    }
    return true;
}

int proxy_parse_reply(struct span received, size_t *head_size)
{
    static const size_t status_at = sizeof "HTTP/1.1";
    if (!begins_like(received, "HTTP/1.# ###_"))
        return -1;
    for (size_t i = status_at + 3; i < received.size && i < PROXY_MAX_REPLY; i++) {
        const char *at = received.data + i;
        if (at[0] == '\n' && (at[-1] == '\n' || (at[-1] == '\r' && at[-2] == '\n'))) {
            *head_size = i + 1;
            return (int)strtol(received.data + status_at, NULL, 10) ?: -1;
        }
    }
    return received.size < PROXY_MAX_REPLY ? 0 : -1;
}
