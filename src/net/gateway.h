/*
 * A sandbox's way out. It answers the guest's name queries, sees each connection that the guest
 * begins, and completes those that the policy allows and the host can make. isolation/sockets.h
 * describes the mechanism, and docs/network.md what guests see.
 */
#pragma once

#include "isolation/sockets.h"
#include "net/dial.h"

/* What the gateways of one server share: the way upstream, lookups, and their common limits. */
struct egress;
struct gateway;

struct egress *egress_new(struct event_base *loop, const struct upstream_config *upstream);
/* Whether a dropped gateway is still passing on what its guest sent last. */
bool egress_is_draining(const struct egress *egress);
/* Drop every gateway first. *egress may be NULL. */
void egress_drop(struct egress **egress);

/* Makes sockets inside one sandbox. Answers come from the loop, never from within `open`. */
struct socket_source {
    struct socket_order *(*open)(void *sandbox, struct socket_spec spec, socket_opened *opened,
                                 void *context);
    void (*cancel)(void *sandbox, struct socket_order **order);
    void *sandbox;
    int line; /* if there is no `open`; borrowed until the gateway is dropped */
};

/* The policy is in force, or else failure says why not. It may drop the gateway. */
typedef void gateway_ready(void *context, const struct error *failure);

/* Copies the policies; see permit_of. Start the guest's code only once it is ready. */
struct gateway *gateway_open(struct egress *egress, struct socket_source source,
                             const struct network_policy *allowed,
                             const struct network_policy *narrowed, gateway_ready *ready,
                             void *context);
/*
 * Only while it is ready, which it reports again. Connections that are still being made, and those
 * that the new policy refuses, are reset.
 */
void gateway_set_policy(struct gateway *gateway, const struct network_policy *allowed,
                        const struct network_policy *narrowed);
/* Whether that port of the sandbox's 127.0.0.1 leads to the host's. gateway may be NULL. */
bool gateway_holds_port(const struct gateway *gateway, uint16_t port);
/* Hands over those since the last call. */
struct refused_hosts gateway_take_refused(struct gateway *gateway);
/*
 * Call it before the sandbox goes. Open connections get a moment to deliver what the guest has
 * already sent. *gateway may be NULL.
 */
void gateway_drop(struct gateway **gateway);
