/* The server's side of native isolation, shared by native.c and native_template.c. */
#pragma once

#include "isolation/native/link.h"

struct isolation {
    struct event_base *loop;
    struct isolation_events events;
    pid_t keeper;
    int keeper_socket;
    struct link *builder; /* NULL while there is none */
    struct event *restart;
    bool was_ever_up;
    bool up;
    struct error failure; /* the builder's last words */
    uint32_t last_ticket;
    struct sandbox *sandboxes[MAX_SANDBOXES];
    struct template *templates[MAX_TEMPLATES];
};

uint32_t native_template_slot(const struct template *template);
int native_template_start(struct isolation *isolation, struct span arguments, struct span variables,
                          struct template_events events, struct template **out, struct error *err);
void native_template_release(struct template *template);
