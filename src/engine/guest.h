/* A sandbox, and the conversation in frames with its init. */
#pragma once

#include "guest/protocol.h"
#include "isolation/isolation.h"

struct disk;
struct disks;
struct guest;

/* Either callback may release the guest or change its listener. */
struct guest_listener {
    void (*frame)(void *context, const struct frame *frame);
    void (*closed)(void *context);
    void (*sent)(void *context); /* a backlog has been cleared; may be NULL */
    void *context;
};

struct guest_host {
    struct event_base *loop;
    const struct isolation_class *class;
    struct realm *realm;
    struct disks *disks;
};

int guest_create(const struct guest_host *host, const struct sandbox_spec *spec,
                 struct guest_listener listener, struct guest **out, struct error *err);
/* The same, for a guest that is root and has a new, empty disk, which it holds. */
int guest_create_on_disk(const struct guest_host *host, struct sandbox_spec spec,
                         struct guest_listener listener, struct guest **out, struct error *err);
/* NULL unless it was made that way. */
struct disk *guest_disk(const struct guest *guest);
void guest_listen(struct guest *guest, struct guest_listener listener);
/* Hears no more, but can still be measured. */
void guest_stop_listening(struct guest *guest);
/* Takes over the bytes. */
void guest_send(struct guest *guest, struct buffer *frames);
/* How many of them init has yet to take. */
size_t guest_backlog(const struct guest *guest);
/* Whether its isolation boots, so that only a measurement can say what the guest itself used. */
bool guest_was_booted(const struct guest *guest);
/* As sandbox_doze and sandbox_claim in isolation.h. */
void guest_doze(struct guest *guest);
void guest_claim(struct guest *guest);
void guest_measure(struct guest *guest, sandbox_measured *done, void *context);
/* A socket in the sandbox's network. Dropping the guest drops its orders, so cancel yours first. */
struct socket_order *guest_open_socket(struct guest *guest, struct socket_spec spec,
                                       socket_opened *done, void *context);
/* Only before its answer. Sets *order, which may be NULL, to NULL. */
/* Lent; -1 if the sandbox has a network stack. */
int guest_line(const struct guest *guest);
void guest_cancel_socket(struct guest *guest, struct socket_order **order);
/* As sandbox_fork in isolation.h. */
int guest_fork(struct guest *guest, struct template *template, const char *door, int *report,
               struct error *err);
/* As sandbox_pause and sandbox_end in isolation.h. */
void guest_pause(struct guest *guest, bool paused);
void guest_end(struct guest *guest, void (*ended)(void *context), void *context);
/* Destroys the sandbox, and sets *guest, which may be NULL, to NULL. */
void guest_drop(struct guest **guest);
