/* A sandbox, and the conversation in frames with its init. */
#pragma once

#include "guest/protocol.h"
#include "isolation/isolation.h"

struct guest;

/* Either callback may release the guest or change its listener. */
struct guest_listener {
    void (*frame)(void *context, const struct frame *frame);
    void (*closed)(void *context);
    void *context;
};

struct guest_host {
    struct event_base *loop;
    const struct isolation_class *class;
    struct isolation *isolation;
};

int guest_create(const struct guest_host *host, const struct sandbox_spec *spec,
                 struct guest_listener listener, struct guest **out, struct error *err);
void guest_listen(struct guest *guest, struct guest_listener listener);
/* Hears no more, but can still be measured. */
void guest_stop_listening(struct guest *guest);
/* Takes over the bytes. One batch at a time. */
void guest_send(struct guest *guest, struct buffer *frames);
void guest_measure(struct guest *guest, sandbox_measured *done, void *context);
/* Destroys the sandbox, and sets *guest, which may be NULL, to NULL. */
void guest_drop(struct guest **guest);
