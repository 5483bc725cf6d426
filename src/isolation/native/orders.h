/*
 * The messages between the processes of native isolation.
 *
 *   server
 *     | START
 *   keeper     keeps the host's credentials; owns Hutch's cgroup; starts builders
 *     | clone
 *   builder    process 1 of one realm's outer namespaces; takes the server's other orders
 *     | clone                          | fork, exec
 *   init  -------- fork order -------> template
 */
#pragma once

#include "guest/door.h"
#include "guest/protocol.h"
#include "isolation/isolation.h"

/* A sandbox's slot picks its host uid. It is free again once the builder says so. */
#define MAX_SANDBOXES 4096
#define MAX_TEMPLATES 32
#define NO_TEMPLATE UINT32_MAX

#define BUILDER_PROGRAM "hutch-builder"
#define INIT_PROGRAM "hutch-init"
#define GVISOR_PROGRAM "hutch-gvisor"
/*
 * Its packet socket to the builder, on which it takes a bool for pausing or resuming and sends that
 * back when it is done. Signals will not serve: the sentry dies if its helpers are stopped.
 */
#define GVISOR_PAUSE_FD INIT_DOOR_FD
/* Holds runsc: in the set-up folder, and in GUEST_PROGRAMS of a realm for gVisor. */
#define GVISOR_FOLDER "gvisor"

/* The keeper and the builder each find their socket here; the builder's cgroups follow it. */
#define CONTROL_FD 3

/* Above RUNTIME_CHANNEL_FD, so out of the way of the interpreter's own descriptors. */
#define TEMPLATE_ORDERS_FD 61
#define TEMPLATE_READY_FD 62

enum order_type {
    ORDER_START, /* to the keeper; carries the builder's socket, and the realm's options follow */
    ORDER_FETCH, /* to the keeper; carries a socket for the tree of storage.h, and options follow */
    ORDER_BUILD, /* carries init's end of the guest stream, and maybe that socket's other end */
    ORDER_MEASURE_DISK, /* carries a socket for the answer, and that other end */
    ORDER_PAUSE,
    ORDER_RESUME,
    ORDER_MEASURE,
    ORDER_DOZE,
    ORDER_CLAIM,
    ORDER_DESTROY,
    ORDER_OPEN_SOCKET,
    ORDER_FORK,           /* carries the socket for its report, and the door's name follows */
    ORDER_START_TEMPLATE, /* carries two pipes: for its output, and for its list of modules */
    ORDER_STOP_TEMPLATE,
    ORDER_TYPE_COUNT
};

#define MAX_COMMAND_SIZE (32 * KIB)

/* For ORDER_START_TEMPLATE, the arguments and then the variables follow. */
struct order {
    uint32_t type;
    uint32_t slot;
    uint32_t template_slot;
    uint32_t ticket; /* echoed in the answer */
    uint32_t rehearse;
    uint32_t for_wasm;
    uint32_t as_root;
    uint32_t throw_away;
    uint32_t arguments_size;
    struct sandbox_shape shape;
    struct socket_spec socket;
};

enum notice_type {
    NOTICE_UP,
    NOTICE_FAILED,
    NOTICE_NO_NAMESPACES, /* a failure too, while making or furnishing a realm's namespaces */
    NOTICE_USAGE,
    NOTICE_SOCKET, /* carries the socket, or else has an error */
    NOTICE_FREED,
};

struct notice {
    uint32_t type;
    uint32_t slot;
    uint32_t ticket;
    union {
        struct isolation_traits traits;
        struct error error;
        struct sandbox_usage usage;
    };
};

/* What a process must know to lock itself down. */
struct confinement {
    struct sandbox_shape shape;
    bool hard_limits; /* cgroups are in force */
    bool as_root;
    bool on_disk;
    bool for_gvisor;
    bool single_uid; /* so that a root guest has nobody to give a file to */
    int landlock_abi;
};

/* Carries the sandbox's namespaces (see namespaces.h), the door, and then a file for joining each
 * cgroup. */
struct fork_order {
    struct confinement confinement;
    bool rehearse;
    /* If set, the sandbox is running already, and the door that is carried is only for reports. */
    char late_door[DOOR_NAME_SIZE];
};

/* The keeper's command line. It passes them on to each builder, before the realm's. */
#define OPTION_PROGRAMS "--programs"
#define OPTION_DATA_DIR "--data-dir"
#define OPTION_SOCKET "--socket"
#define OPTION_SETUP_DIR "--setup-dir"
#define OPTION_GRANT "--grant"
#define OPTION_CA_FILE "--ca-file"
#define OPTION_MOUNTABLE "--mountable"
#define OPTION_USER "--user"
#define OPTION_CGROUPS "--cgroups"
#define OPTION_CPU_PERCENT "--cpu-percent"
#define OPTION_TEMPLATE_MEMORY "--memory-of-templates"

/* A realm's. The keeper checks these, since the server that sends them faces the network. */
#define OPTION_LAYER "--layer"
#define OPTION_HOST_PATH "--host-path"
#define OPTION_FOLDER "--folder"
#define OPTION_WRITABLE_FOLDER "--writable-folder"
#define OPTION_NODE_MODULES "--node-modules"
#define OPTION_ROOT_GUESTS "--root-guests"
#define OPTION_GVISOR "--gvisor"

/* A sandbox's storage, with OPTION_LAYER. */
#define OPTION_DISK "--disk"
#define OPTION_MOUNT "--mount"
