/*
 * What the engine asks of whatever enforces the sandbox boundary. An isolation hands out
 * sandboxes, each a byte stream to an init that speaks the guest protocol.
 *
 * Callbacks come from the event loop, never from within a call.
 */
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

struct event_base;
struct isolation;
struct sandbox;
struct template;

/* The limits that are fixed when a sandbox is built. */
struct sandbox_shape {
    uint32_t memory_mb;
    uint32_t processes;
    uint32_t disk_mb;
    uint32_t open_files;
};

/* Measured from outside, so a guest cannot forge it. */
struct sandbox_usage {
    uint64_t cpu_us;
    uint64_t peak_memory_kb;
    bool out_of_memory;
    bool out_of_processes;
};

enum cgroup_policy { CGROUPS_AUTO, CGROUPS_REQUIRE, CGROUPS_OFF };

struct isolation_config {
    const char *programs;       /* the folder of Hutch's helper programs and runtimes */
    struct buffer host_paths;   /* shown read-only besides the system; each NUL-terminated */
    struct buffer node_modules; /* folders whose packages make up /node_modules; likewise */
    enum cgroup_policy cgroups;
    double cpus; /* the most cores that one sandbox may keep busy */
};

/* What an isolation turned out to be able to do on this host. */
struct isolation_traits {
    char enforcement[16];  /* "cgroup v2", "cgroup v1" or "soft" */
    char soft_reason[256]; /* why there are no cgroups */
    int landlock_abi;      /* zero if Landlock is not in use */
    bool private_uids;     /* each sandbox has a host uid of its own */
};

struct isolation_events {
    void (*up)(void *context, const struct isolation_traits *traits);
    /* Every sandbox and template is dead. Unless it is final, `up` may follow. */
    void (*down)(void *context, const struct error *why, bool final);
    void *context;
};

struct template_events {
    /* modules: the top-level names it has loaded, separated by spaces. */
    void (*ready)(void *context, struct span modules);
    /* The owner must still release it. */
    void (*stopped)(void *context, const char *why);
    void *context;
};

struct sandbox_spec {
    struct sandbox_shape shape;
    struct template *template; /* NULL leaves the sandbox empty, for init to exec a command */
    bool rehearse;             /* nobody is waiting, so the fork may spend time warming itself */
};

typedef void sandbox_measured(void *context, const struct sandbox_usage *usage);

struct isolation_class {
    const char *name;

    int (*open)(struct event_base *loop, const struct isolation_config *config,
                struct isolation_events events, struct isolation **out, struct error *err);
    /* Release every sandbox and template first. Returns once nothing is left on the host. */
    void (*close)(struct isolation *isolation);
    /* Gives up what the calling process needed only for `open`. */
    int (*shed_privileges)(struct error *err);

    /* arguments and variables are lists of NUL-terminated strings. */
    int (*template_start)(struct isolation *isolation, struct span arguments, struct span variables,
                          struct template_events events, struct template **out, struct error *err);
    /* The process lives on until its last fork has ended. */
    void (*template_release)(struct template *template);

    /* The caller owns *stream. Failures after this returns arrive on it, as a FAILED frame. */
    int (*sandbox_create)(struct isolation *isolation, const struct sandbox_spec *spec,
                          struct sandbox **out, int *stream, struct error *err);
    /* Asking again before the answer replaces the question. */
    void (*sandbox_measure)(struct sandbox *sandbox, sandbox_measured *done, void *context);
    /* Kills everything in the sandbox. No callback follows. */
    void (*sandbox_release)(struct sandbox *sandbox);
};

extern const struct isolation_class native_isolation;
