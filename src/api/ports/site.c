#include "api/ports/site.h"

#include <ctype.h>

#define MAX_LABEL 63
/* What a DNS name has left after its first label. */
#define MAX_DOMAIN (253 - MAX_LABEL - 1)

uint16_t port_number_of(struct span text)
{
    unsigned number = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (!isdigit((unsigned char)text.data[i]))
            return 0;
        number = number * 10 + (unsigned)(text.data[i] - '0');
        if (number == 0 || number > UINT16_MAX)
            return 0;
    }
    return (uint16_t)number;
}

static bool is_label(struct span text)
{
    for (size_t i = 0; i < text.size; i++)
        if (!isalnum((unsigned char)text.data[i]) && text.data[i] != '-')
            return false;
    return text.size > 0 && text.size <= MAX_LABEL;
}

/* A last label that starts with a digit would make it an address, which has no subdomains. */
static bool is_domain(struct span text)
{
    if (text.size == 0 || text.size > MAX_DOMAIN || span_ends_with_any_case(text, "."))
        return false;
    struct span label = text;
    while (span_split(&text, '.', &label))
        if (!is_label(label))
            return false;
    return isalpha((unsigned char)label.data[0]);
}

static bool split_port(struct span text, struct span *name, uint16_t *port)
{
    struct span rest = text;
    if (!span_split(&rest, ':', name))
        return false;
    *port = port_number_of(rest);
    return *port != 0 || name->size == text.size;
}

int port_site_parse(const char *setting, uint16_t listening_port, struct port_site *out,
                    struct error *err)
{
    struct span text = span_of(setting);
    struct port_site site = {
        .domain = text, .port = listening_port, .is_https = span_starts_with(text, "https://")};
    bool is_valid = true;
    if (site.is_https || span_starts_with(text, "http://")) {
        text.size -= span_ends_with_any_case(text, "/");
        is_valid = split_port(span_from(text, site.is_https ? 8 : 7), &site.domain, &site.port);
    }
    if (!is_valid || !is_domain(site.domain))
        return error_set(err, EINVAL,
                         "ports.domain cannot be \"%.*s\"; give a name such as sandboxes.example, "
                         "or a URL such as https://sandboxes.example if a proxy stands in front",
                         SPAN_FORMAT(span_of(setting)));
    if (site.port == (site.is_https ? 443 : 80))
        site.port = 0;
    *out = site;
    return 0;
}

void port_site_write_domain(const struct port_site *site, struct buffer *out)
{
    buffer_add_span(out, site->domain);
    if (site->port)
        buffer_printf(out, ":%u", site->port);
}

void port_site_write_url(const struct port_site *site, const char *id, uint16_t port,
                         struct buffer *out)
{
    buffer_printf(out, "%s://%u-%s.", site->is_https ? "https" : "http", port, id);
    port_site_write_domain(site, out);
}

uint16_t port_site_read_host(const struct port_site *site, struct span host, struct buffer *id)
{
    struct span name;
    struct span label;
    struct span number;
    uint16_t outer_port = 0;
    if (!split_port(host, &name, &outer_port) || !span_split(&name, '.', &label) ||
        !is_label(label) || !span_list_has(site->domain, ',', name) ||
        !span_split(&label, '-', &number) || label.size == 0)
        return 0;
    for (size_t i = 0; i < label.size; i++)
        buffer_add(id, &(char){(char)tolower((unsigned char)label.data[i])}, 1);
    return port_number_of(number);
}
