/* The server's end of the conversation with a long-lived sandbox. Processes run on it. */
#pragma once

#include "engine/guest.h"

struct environment;
struct service;

/* What a process gets unless it asks otherwise. */
struct service_defaults {
    struct span variables; /* NAME=value, each NUL-terminated; the last of a name wins */
    const char *folder;    /* absolute */
    const struct environment *environment; /* must outlast the service */
};

struct service_events {
    /* The sandbox died or broke the protocol. The owner must drop the service, and may at once. */
    void (*lost)(void *context, const char *why);
    void *context;
};

/*
 * Makes a ready, empty sandbox serve, and becomes the guest's listener. The guest stays the
 * caller's, and must outlast the service. Processes may be started straight away. All services
 * add up in *all_unread the input that they keep for their processes.
 */
struct service *service_open(struct event_base *loop, struct guest *guest,
                             struct service_defaults defaults, size_t *all_unread,
                             struct service_events events);

/*
 * Every process on it ends, later and from the loop, with ESHUTDOWN and that reason, such as "the
 * sandbox was deleted". Allowed within any event. *service may be NULL.
 */
void service_drop(struct service **service, const char *why);

/* Fails with EBUSY unless so much more input can be kept until a process reads it. */
int service_check_room(const struct service *service, size_t size, struct error *err);

struct event_base *service_loop(const struct service *service);
const char *service_folder(const struct service *service);
