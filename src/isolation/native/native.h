/* The server's side of native isolation: native.c, native_sandbox.c and native_template.c. */
#pragma once

#include "isolation/native/link.h"

struct isolation {
    struct event_base *loop;
    pid_t keeper;
    struct link *keeper_link;                             /* NULL once the keeper is gone */
    void (*lost)(void *context, const struct error *why); /* may be NULL */
    void *context;
    unsigned realm_count;
    bool has_worked; /* some realm has come up */
    uint32_t last_ticket;
    struct sandbox *sandboxes[MAX_SANDBOXES]; /* of all realms, since a slot picks a host uid */
};

struct realm {
    struct isolation *isolation;
    struct realm_events events;
    struct buffer options; /* for the keeper, whenever a builder is needed */
    struct link *builder;  /* NULL while there is none */
    struct event *restart;
    bool was_ever_up;
    bool up;
    unsigned silent_deaths; /* of builders, before any was up */
    unsigned dying;         /* sandboxes that are destroyed, and whose slots are not yet free */
    struct error failure;   /* the builder's last words */
    bool lacks_namespaces;  /* they were a NOTICE_NO_NAMESPACES */
    struct template *templates[MAX_TEMPLATES];
};

/* Has the keeper fetch the storage, and returns the socket on which it will arrive. */
int native_fetch_storage(struct isolation *isolation, const struct sandbox_storage *storage,
                         unsigned quota_mb, struct error *err);

int native_sandbox_create(struct realm *realm, const struct sandbox_spec *spec,
                          struct sandbox **out, int *stream, struct error *err);
void native_sandbox_doze(struct sandbox *sandbox);
void native_sandbox_claim(struct sandbox *sandbox);
void native_sandbox_measure(struct sandbox *sandbox, sandbox_measured *done, void *context);
struct socket_order *native_sandbox_open_socket(struct sandbox *sandbox, struct socket_spec spec,
                                                socket_opened *done, void *context);
void native_sandbox_cancel_socket(struct socket_order *order);
int native_sandbox_fork(struct sandbox *sandbox, struct template *template, const char *door,
                        int *report, struct error *err);
void native_sandbox_release(struct sandbox *sandbox);
void native_sandbox_end(struct sandbox *sandbox, void (*ended)(void *context), void *context);
void native_sandbox_pause(struct sandbox *sandbox, bool paused);
/* A notice about one of the realm's sandboxes. */
void native_sandbox_hear(struct realm *realm, const struct notice *notice, int *fd);
/* Once the realm's builder is gone. */
void native_sandbox_forget_all(struct realm *realm);

uint32_t native_template_slot(const struct template *template);
int native_template_start(struct realm *realm, struct span arguments, struct span variables,
                          struct sandbox_shape usual, struct template_events events,
                          struct template **out, struct error *err);
void native_template_release(struct template *template);
