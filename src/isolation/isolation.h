/*
 * What the engine asks of whatever enforces the sandbox boundary. An isolation hands out
 * sandboxes, each a byte stream to an init that speaks the guest protocol. They come from realms:
 * a realm is one root file system, and no template can reach beyond its own.
 *
 * Callbacks come from the event loop, never from within a call.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"
#include "isolation/host_mount.h"
#include "isolation/kinds.h"
#include "isolation/sockets.h"

/* In the data folder. Only the operator can write to the first. */
#define INTERPRETERS_FOLDER "interpreters"
#define STORE_FOLDER "store"
/*
 * In the setup folder. The number stands for wasm's pinned releases and the formats of its files,
 * and changes with any of them. setup-wasm.sh repeats it.
 */
#define WASM_FOLDER "wasm/1"
#define WASM_PROGRAM "hutch-wasm"

/* In a sandbox's disk: its own files, as an upper layer of overlayfs. */
#define DISK_FILES "upper"

#define MAX_REALMS 64
#define MAX_HOST_MOUNTS 16
#define MAX_MEASURERS 3

struct event_base;
struct isolation;
struct realm;
struct sandbox;
struct template;

/* The limits that are fixed when a sandbox is built. */
struct sandbox_shape {
    uint32_t memory_mb;
    uint32_t processes;
    uint32_t disk_mb;
    uint32_t open_files;
    uint32_t offline; /* it will never have a network; said only to an isolation that boots */
};

/* Measured from outside, so a guest cannot forge it. */
struct sandbox_usage {
    uint64_t cpu_us;
    uint64_t memory_kb;
    uint64_t peak_memory_kb;
    uint64_t memory_kills; /* how many of its processes the limit has killed */
    bool out_of_memory;
    bool out_of_processes;
};

struct disk_usage {
    uint64_t bytes;
    bool too_deep; /* so that is not all */
};

enum cgroup_policy { CGROUPS_AUTO, CGROUPS_REQUIRE, CGROUPS_OFF };

/* Each span here and below is a list of NUL-terminated strings. */
struct isolation_config {
    const char *programs;  /* the folder of Hutch's helper programs and runtimes */
    const char *data_dir;  /* absolute; NULL if there is none */
    const char *socket;    /* in that, to remove on closing, as root may be gone by then; or NULL */
    const char *setup_dir; /* absolute; holds a folder for each `hutch setup`; NULL if none */
    /* For the others to build on, as a process can have only one. Its realms may all fail. */
    struct isolation *native;
    /* What realms may show, besides what the files in INTERPRETERS_FOLDER name. */
    struct span host_paths;
    struct span ca_files;  /* joined, they make GUEST_CA_BUNDLE */
    struct span mountable; /* the host's folders that sandboxes may mount; see host_mount.h */
    enum cgroup_policy cgroups;
    double cpus; /* the most cores that one sandbox may keep busy */
    /* For all of a realm's together, with the page tables that their forks are born with. */
    unsigned template_memory_mb;
    /* No sandbox can ever be made again, though another process of ours could make them. May be
     * NULL. */
    void (*lost)(void *context, const struct error *why);
    void *context;
};

struct realm_spec {
    struct span layers;     /* folders of the store, lowest first; none shows the host's system */
    struct span host_paths; /* shown read-only besides that system */
    struct span folders;    /* of the store, each as "PATH:/.where/guests/see/it" */
    struct span writable_folders; /* likewise */
    const char *python;           /* the host's interpreter, whose packages it has; or NULL */
    struct span node_modules;     /* folders whose packages make up /node_modules */
    bool for_gvisor;              /* native's alone: its sandboxes hold gVisor instead of init */
    bool root_guests;             /* some sandbox may be `as_root`, as all on layers must be */
};

/* What an isolation turned out to be able to do on this host. */
struct isolation_traits {
    char enforcement[16];   /* "cgroup v2", "cgroup v1" or "soft" */
    char soft_reason[256];  /* why there are no cgroups */
    int landlock_abi;       /* zero if Landlock is not in use */
    bool private_uids;      /* each sandbox whose guest is not root has a host uid of its own */
    bool has_disk_quotas;   /* the file system keeps a sandbox's disk under its limit */
    bool has_memory_xattrs; /* without them, a layer in memory cannot replace a folder beneath it */
    bool unwrapped;         /* wasm is in no native sandbox; soft_reason says why */
    unsigned root_uids;     /* how many uids a guest that is root has */
};

struct realm_events {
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

/* For a guest that is root. The folders are the store's. */
struct sandbox_storage {
    const char *disk; /* holds its own layer; NULL keeps that in memory, and leaves out the rest */
    bool throw_away;  /* the disk will never be used again */
    struct span layers; /* over the realm's, lowest first */
    struct span mounts; /* see host_mount.h */
};

struct sandbox_spec {
    struct sandbox_shape shape;
    struct template *template; /* NULL leaves the sandbox empty, for init to exec a command */
    bool rehearse;             /* nobody is waiting, so the fork may spend time warming itself */
    bool as_root;              /* the guest is uid 0, on a private, writable layer over the root */
    bool for_wasm;             /* native's init is hutch-wasm */
    struct sandbox_storage storage;
};

typedef void sandbox_measured(void *context, const struct sandbox_usage *usage);

struct isolation_class {
    const char *name;
    unsigned abilities;
    /* Each sandbox starts a kernel, and then its template's command, to stand by for one run. */
    bool boots;

    /* Quick, and before privileges are shed. Fails with ENOENT if it is not set up. */
    int (*open)(struct event_base *loop, const struct isolation_config *config,
                struct isolation **out, struct error *err);
    /* Close every realm first. Returns once nothing is left on the host. */
    void (*close)(struct isolation *isolation);
    /* These two are native's alone. Gives up what the calling process needed only for `open`. */
    int (*shed_privileges)(struct error *err);
    /* The uid and gid that the process has after that, or -1 if they stay as they are. */
    int (*unprivileged_id)(uid_t *out, struct error *err);

    int (*realm_open)(struct isolation *isolation, const struct realm_spec *spec,
                      struct realm_events events, struct realm **out, struct error *err);
    /* Release its sandboxes and templates first. Not from within its own events. */
    void (*realm_close)(struct realm *realm);

    /* arguments and variables are lists of NUL-terminated strings. NULL if it has no templates.
     * usual is the shape that most of its sandboxes will have. */
    int (*template_start)(struct realm *realm, struct span arguments, struct span variables,
                          struct sandbox_shape usual, struct template_events events,
                          struct template **out, struct error *err);
    /* The process lives on until its last fork has ended. */
    void (*template_release)(struct template *template);

    /* The caller owns *stream. Failures after this returns arrive on it, as a FAILED frame. */
    int (*sandbox_create)(struct realm *realm, const struct sandbox_spec *spec,
                          struct sandbox **out, int *stream, struct error *err);
    /* If it boots. It waits in a pool, and should use no CPU until it is claimed. */
    void (*sandbox_doze)(struct sandbox *sandbox);
    /* If it boots. It leaves its pool, and the CPU time until now is not its guest's. */
    void (*sandbox_claim)(struct sandbox *sandbox);
    /* Asking again with the same context replaces the question. At most MAX_MEASURERS may ask. */
    void (*sandbox_measure)(struct sandbox *sandbox, sandbox_measured *done, void *context);
    /* Only once the sandbox has said READY. The caller bounds how many it waits for. */
    struct socket_order *(*sandbox_open_socket)(struct sandbox *sandbox, struct socket_spec spec,
                                                socket_opened *done, void *context);
    void (*sandbox_cancel_socket)(struct socket_order *order);
    /* Only where a sandbox has no network stack. Lends the gateway its line (see line.h). */
    int (*sandbox_line)(struct sandbox *sandbox);
    /*
     * Forks a template into a sandbox that is already running. The fork goes to that door (see
     * guest/door.h), and is init's child. The caller owns *report, on which a door_message says
     * JOINED or FAILED unless the fork dies. NULL if the isolation has no such forks.
     */
    int (*sandbox_fork)(struct sandbox *sandbox, struct template *template, const char *door,
                        int *report, struct error *err);
    /* Kills everything in the sandbox. No callback follows. */
    void (*sandbox_release)(struct sandbox *sandbox);
    /* Kills it too, and calls back once its disk is free. It must still be released, as then it
     * may. */
    void (*sandbox_end)(struct sandbox *sandbox, void (*ended)(void *context), void *context);
    /* Stops or continues every process, but maybe not init. It is done when the next measurement
     * is. */
    void (*sandbox_pause)(struct sandbox *sandbox, bool paused);

    /* Returns a descriptor that yields a struct disk_usage, or just ends if that cannot be had. */
    int (*disk_measure)(struct realm *realm, const char *disk, struct error *err);
};

extern const struct isolation_class native_isolation;
extern const struct isolation_class gvisor_isolation;
extern const struct isolation_class wasm_isolation;
