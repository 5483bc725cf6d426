/*
 * hutch-wasm: the whole world of one WebAssembly guest. Its files, descriptors and loopback are
 * structures in this process, and each of its C library's calls about them is a host call.
 */
#pragma once

#include "guest/protocol.h"
#include "isolation/wasm/host/machine.h"
#include "isolation/wasm/host/tree.h"

#define HOST_CALL(name)                                                                            \
    static int64_t name(UNUSED struct host *host, UNUSED const union wt_slot *arguments)

enum description_kind {
    DESCRIBES_NODE,
    DESCRIBES_INPUT,
    DESCRIBES_OUTPUT,
    DESCRIBES_CHANNEL,
    DESCRIBES_SOCKET,
    DESCRIBES_TLS
};

/* What a descriptor and its duplicates refer to. */
struct description {
    enum description_kind kind;
    uint32_t flags; /* ABI_O_... */
    uint32_t copies;
    uint64_t offset;
    struct node *node;
    char *last_listed;           /* of a folder */
    const struct buffer *source; /* what the input, the channel or TLS has to say */
    enum frame_type frame_type;  /* of an output */
    struct socket *socket;
    struct tls *tls;
};

struct host {
    struct machine machine;
    uint32_t runtime; /* the address of the module hutch_wasm */
    size_t room;      /* by how much the machine's memory may grow */

    struct tree tree;
    struct node *folder; /* the current one */
    struct description **descriptors;
    uint32_t descriptor_count;
    uint32_t open_files; /* the limit, which is below the count */
    int line;
    unsigned socket_count;
    uint16_t last_port;

    struct buffer input;
    struct buffer call;
    struct buffer from_channel;
    /* How the program's words leave the process. `exit` does not return. */
    void (*emit)(struct host *host, enum frame_type type, struct span bytes);
    void (*exit)(struct host *host, int code);
};

extern const struct host_call descriptor_calls[], path_calls[], socket_calls[], name_calls[],
    waiting_calls[], system_calls[];

/* descriptors.c. Results are descriptors or sizes, or else negative errnos. */
void descriptors_open_standard(struct host *host, uint32_t open_files);
bool descriptors_are_full(const struct host *host);
int descriptor_add(struct host *host, struct description model);
int descriptor_add_tls(struct host *host);
int descriptor_duplicate(struct host *host, int32_t fd);
int descriptor_close(struct host *host, int32_t fd);
/* NULL if it is not open. */
struct description *descriptor_get(const struct host *host, int32_t fd);

/* paths.c. Writes a struct abi_stat. */
void paths_describe(struct host *host, const struct node *node, uint32_t address);
/* Takes the address of two struct abi_timespec, or zero for now. */
int paths_set_times(struct host *host, struct node *node, uint32_t times);
