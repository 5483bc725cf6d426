/* How a sandbox's port is named from outside: PORT-ID.DOMAIN. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

struct port_site {
    struct span domain; /* points into the setting */
    uint16_t port;      /* in URLs; zero is the scheme's own */
    bool is_https;
};

/* Digits only, with no leading zero, so that each port has one spelling. Zero if it is not. */
uint16_t port_number_of(struct span text);

/* The setting is a name, served on listening_port, or the URL of a proxy that stands in front. */
int port_site_parse(const char *setting, uint16_t listening_port, struct port_site *out,
                    struct error *err);
/* What follows "PORT-ID." in a Host. */
void port_site_write_domain(const struct port_site *site, struct buffer *out);
/* Without a final slash. */
void port_site_write_url(const struct port_site *site, const char *id, uint16_t port,
                         struct buffer *out);
/* Adds the id, in lowercase, and returns the port. Zero unless host has the site's form. */
uint16_t port_site_read_host(const struct port_site *site, struct span host, struct buffer *id);
