/* The descriptor table, and the calls that take any descriptor. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/random.h"
#include "isolation/wasm/host/abi.h"
#include "isolation/wasm/host/host.h"
#include "isolation/wasm/host/sockets.h"
#include "isolation/wasm/host/tls.h"

#define CHANGEABLE_FLAGS (ABI_O_APPEND | ABI_O_NONBLOCK)

struct description *descriptor_get(const struct host *host, int32_t fd)
{
    return (uint32_t)fd < host->descriptor_count ? host->descriptors[fd] : NULL;
}

static int lowest_free(const struct host *host)
{
    for (uint32_t fd = 0; fd < host->open_files; fd++)
        if (!host->descriptors[fd])
            return (int)fd;
    return -EMFILE;
}

bool descriptors_are_full(const struct host *host)
{
    return lowest_free(host) < 0;
}

static void place(struct host *host, int fd, struct description model)
{
    model.copies = 1;
    *(host->descriptors[fd] = NEW(struct description)) = model;
    if (model.node)
        model.node->holds++;
}

int descriptor_add(struct host *host, struct description model)
{
    int fd = lowest_free(host);
    if (fd >= 0)
        place(host, fd, model);
    return fd;
}

int descriptor_add_tls(struct host *host)
{
    static const struct buffer nothing_yet = {0};
    if (descriptors_are_full(host))
        return -EMFILE;
    struct description model = {DESCRIBES_TLS, ABI_O_READ | ABI_O_WRITE, .source = &nothing_yet,
                                .tls = tls_new()};
    return model.tls ? descriptor_add(host, model) : -ENOTSUP;
}

int descriptor_duplicate(struct host *host, int32_t fd)
{
    struct description *description = descriptor_get(host, fd);
    int copy = description ? lowest_free(host) : -EBADF;
    if (copy >= 0)
        (host->descriptors[copy] = description)->copies++;
    return copy;
}

void descriptors_open_standard(struct host *host, uint32_t open_files)
{
    host->open_files = open_files;
    host->descriptor_count = open_files + RUNTIME_CHANNEL_FD + 1;
    host->descriptors = memory_zeroed(host->descriptor_count * sizeof(struct description *));
    place(host, STDIN_FILENO,
          (struct description){DESCRIBES_INPUT, ABI_O_READ, .source = &host->input});
    place(host, STDOUT_FILENO,
          (struct description){DESCRIBES_OUTPUT, ABI_O_WRITE, .frame_type = FRAME_STDOUT});
    place(host, STDERR_FILENO,
          (struct description){DESCRIBES_OUTPUT, ABI_O_WRITE, .frame_type = FRAME_STDERR});
    place(host, RUNTIME_CHANNEL_FD,
          (struct description){DESCRIBES_CHANNEL, ABI_O_READ | ABI_O_WRITE, .source = &host->call});
}

int descriptor_close(struct host *host, int32_t fd)
{
    struct description *description = descriptor_get(host, fd);
    if (!description)
        return -EBADF;
    host->descriptors[fd] = NULL;
    if (--description->copies > 0)
        return 0;
    if (description->node)
        tree_release(&host->tree, description->node);
    if (description->socket)
        socket_free(host, description->socket);
    if (description->tls)
        tls_free(description->tls);
    free(description->last_listed);
    free(description);
    return 0;
}

HOST_CALL(call_close)
{
    return descriptor_close(host, arguments[0].number);
}

static int64_t read_at(struct host *host, const union wt_slot *arguments, uint64_t *offset)
{
    struct description *from = descriptor_get(host, arguments[0].number);
    if (!from || !(from->flags & ABI_O_READ))
        return -EBADF;
    size_t size = arguments[2].address;
    char *out = machine_bytes(&host->machine, arguments[1].address, size);
    const struct node *node = from->node;
    if (offset && !node)
        return -ESPIPE;
    if (from->socket)
        return socket_receive(from, out, size, 0);
    if (node && node->kind == NODE_FOLDER)
        return -EISDIR;
    if (node && node->kind == NODE_ZERO)
        memset(out, 0, size);
    else if (node && node->kind == NODE_RANDOM)
        random_fill(out, size);
    if (node && (node->kind == NODE_ZERO || node->kind == NODE_RANDOM))
        return (int64_t)size;
    struct span all = node ? (struct span){node->data, node->size} : buffer_span(from->source);
    offset = offset ?: &from->offset;
    if (*offset >= all.size)
        return 0;
    size = size < all.size - *offset ? size : all.size - *offset;
    memcpy(out, all.data + *offset, size);
    *offset += size;
    return (int64_t)size;
}

HOST_CALL(call_read)
{
    return read_at(host, arguments, NULL);
}

HOST_CALL(call_pread)
{
    return arguments[3].wide < 0 ? -EINVAL
                                 : read_at(host, arguments, &(uint64_t){arguments[3].wide});
}

/* The runtime may report a result or an error, and nothing that is init's to say. */
static int64_t write_channel(struct host *host, struct span bytes)
{
    bytes.size = bytes.size < FRAME_MAX_PAYLOAD ? bytes.size : FRAME_MAX_PAYLOAD;
    buffer_add_span(&host->from_channel, bytes);
    struct span rest = buffer_span(&host->from_channel);
    int found = 0;
    for (struct frame frame; (found = frame_next(&rest, &frame)) > 0;)
        if (frame.type == FRAME_RESULT || frame.type == FRAME_ERROR)
            host->emit(host, frame.type, frame.payload);
    buffer_consume(&host->from_channel, host->from_channel.size - (found < 0 ? 0 : rest.size));
    return found < 0 ? -EPIPE : (int64_t)bytes.size;
}

static int64_t write_at(struct host *host, const union wt_slot *arguments, uint64_t *offset)
{
    struct description *to = descriptor_get(host, arguments[0].number);
    if (!to || !(to->flags & ABI_O_WRITE))
        return -EBADF;
    size_t size = arguments[2].address;
    struct span bytes = {machine_bytes(&host->machine, arguments[1].address, size), size};
    if (offset && !to->node)
        return -ESPIPE;
    if (to->socket)
        return socket_send(to, bytes, 0);
    if (to->tls) {
        to->source = tls_obey(to->tls, bytes);
        to->offset = 0;
    }
    if (to->kind == DESCRIBES_CHANNEL)
        return write_channel(host, bytes);
    if (to->kind == DESCRIBES_OUTPUT && size > 0)
        host->emit(host, to->frame_type, bytes);
    if (!to->node || to->node->kind != NODE_FILE)
        return (int64_t)size;
    offset = offset ?: &to->offset;
    if (to->flags & ABI_O_APPEND)
        *offset = to->node->size;
    int64_t written = tree_write(&host->tree, to->node, *offset, bytes);
    *offset += written > 0 ? (uint64_t)written : 0;
    return written;
}

HOST_CALL(call_write)
{
    return write_at(host, arguments, NULL);
}

HOST_CALL(call_pwrite)
{
    return arguments[3].wide < 0 ? -EINVAL
                                 : write_at(host, arguments, &(uint64_t){arguments[3].wide});
}

static int64_t seek(struct description *description, int64_t distance, int32_t whence)
{
    if (!description || !description->node)
        return description ? -ESPIPE : -EBADF;
    int64_t offset = whence == SEEK_CUR   ? (int64_t)description->offset
                     : whence == SEEK_END ? (int64_t)description->node->size
                                          : 0;
    if ((uint32_t)whence > SEEK_END || __builtin_add_overflow(offset, distance, &offset) ||
        offset < 0)
        return -EINVAL;
    description->offset = (uint64_t)offset;
    return offset;
}

HOST_CALL(call_lseek)
{
    return seek(descriptor_get(host, arguments[0].number), arguments[1].wide, arguments[2].number);
}

HOST_CALL(call_tell)
{
    return seek(descriptor_get(host, arguments[0].number), 0, SEEK_CUR);
}

HOST_CALL(call_fstat)
{
    const struct description *description = descriptor_get(host, arguments[0].number);
    if (!description)
        return -EBADF;
    struct abi_stat stream = {.links = 1,
                              .mode = (description->socket ? S_IFSOCK : ABI_S_IFIFO) | 0600,
                              .block_size = 4 * KIB};
    if (description->node)
        paths_describe(host, description->node, arguments[1].address);
    else
        machine_write(&host->machine, arguments[1].address, &stream, sizeof stream);
    return 0;
}

HOST_CALL(call_ftruncate)
{
    const struct description *file = descriptor_get(host, arguments[0].number);
    if (!file)
        return -EBADF;
    if (!file->node || file->node->kind != NODE_FILE || !(file->flags & ABI_O_WRITE) ||
        arguments[1].wide < 0)
        return -EINVAL;
    return tree_resize(&host->tree, file->node, (uint64_t)arguments[1].wide);
}

HOST_CALL(call_futimens)
{
    const struct description *file = descriptor_get(host, arguments[0].number);
    return file && file->node ? paths_set_times(host, file->node, arguments[1].address) : -EBADF;
}

/* The arguments after the second come as a pointer to them. */
HOST_CALL(call_fcntl)
{
    struct description *description = descriptor_get(host, arguments[0].number);
    if (!description)
        return -EBADF;
    switch (arguments[1].number) {
    case ABI_F_GETFD:
        return 1; /* close-on-exec, as there is no exec */
    case ABI_F_SETFD:
        return 0;
    case ABI_F_GETFL:
        return description->flags;
    case ABI_F_SETFL:
        description->flags =
            (description->flags & ~CHANGEABLE_FLAGS) |
            (machine_word(&host->machine, arguments[2].address) & CHANGEABLE_FLAGS);
        return 0;
    default:
        return -EINVAL;
    }
}

HOST_CALL(call_ioctl)
{
    struct machine *machine = &host->machine;
    struct description *description = descriptor_get(host, arguments[0].number);
    if (!description || arguments[1].number != ABI_FIONBIO)
        return description ? -ENOTTY : -EBADF;
    bool wanted = machine_word(machine, machine_word(machine, arguments[2].address));
    description->flags = (description->flags & ~ABI_O_NONBLOCK) | (wanted ? ABI_O_NONBLOCK : 0);
    return 0;
}

HOST_CALL(call_isatty)
{
    return descriptor_get(host, arguments[0].number) ? -ENOTTY : -EBADF;
}

HOST_CALL(call_sync)
{
    return descriptor_get(host, arguments[0].number) ? 0 : -EBADF;
}

const struct host_call descriptor_calls[] = {
    {.name = "__wasilibc_tell", .run = call_tell},
    {.name = "close", .run = call_close},
    {.name = "fcntl", .run = call_fcntl},
    {.name = "fdatasync", .run = call_sync},
    {.name = "fstat", .run = call_fstat},
    {.name = "fsync", .run = call_sync},
    {.name = "ftruncate", .run = call_ftruncate},
    {.name = "futimens", .run = call_futimens},
    {.name = "ioctl", .run = call_ioctl},
    {.name = "isatty", .run = call_isatty, .fails_with_null = true},
    {.name = "lseek", .run = call_lseek},
    {.name = "posix_fadvise", .run = call_sync},
    {.name = "pread", .run = call_pread},
    {.name = "pwrite", .run = call_pwrite},
    {.name = "read", .run = call_read},
    {.name = "write", .run = call_write},
    {0}};
