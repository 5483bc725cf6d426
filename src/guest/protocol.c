#include "guest/protocol.h"

#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

void frame_add(struct buffer *out, enum frame_type type, struct span payload)
{
    do {
        size_t size = payload.size < FRAME_MAX_PAYLOAD ? payload.size : FRAME_MAX_PAYLOAD;
        struct frame_header header = {.type = type, .size = (uint32_t)size};
        buffer_add(out, &header, sizeof header);
        buffer_add(out, payload.data, size);
        payload = span_from(payload, size);
    } while (payload.size > 0);
}

int frame_next(struct span *rest, struct frame *frame)
{
    struct frame_header header;
    if (rest->size < sizeof header)
        return 0;
    memcpy(&header, rest->data, sizeof header);
    if (header.size > FRAME_MAX_PAYLOAD)
        return -1;
    if (rest->size - sizeof header < header.size)
        return 0;
    *frame = (struct frame){header.type, {rest->data + sizeof header, header.size}};
    *rest = span_from(*rest, sizeof header + header.size);
    return 1;
}

void frame_send_failure(int fd, const char *text)
{
    struct frame_header header = {.type = FRAME_FAILED, .size = (uint32_t)strlen(text)};
    struct iovec parts[] = {{&header, sizeof header}, {(void *)text, header.size}};
    (void)sendmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
}

int streams_create(int theirs[STREAM_COUNT], int ours[STREAM_COUNT])
{
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        int ends[2];
        int made = stream == STREAM_CHANNEL
                       ? socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)
                       : pipe2(ends, O_CLOEXEC);
        if (made < 0)
            return -1;
        theirs[stream] = ends[stream != STREAM_STDIN];
        ours[stream] = ends[stream == STREAM_STDIN];
        if (fcntl(ours[stream], F_SETFL, O_NONBLOCK) < 0)
            return -1;
    }
    return 0;
}

static uint64_t microseconds(struct timeval time)
{
    return (uint64_t)time.tv_sec * 1000000 + (uint64_t)time.tv_usec;
}

struct frame_end frame_end_from_wait(int status, const struct rusage *usage)
{
    return (struct frame_end){
        .exit_code = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status),
        .cpu_us = microseconds(usage->ru_utime) + microseconds(usage->ru_stime),
        .peak_memory_kb = (uint64_t)usage->ru_maxrss,
    };
}

/* Python's error is its last line; Node's is followed by a stack. */
struct span interpreter_last_words(struct span output)
{
    struct span reason = span_of("it exited without a word");
    bool names_error = false;
    for (struct span line; span_split(&output, '\n', &line);) {
        bool is_error = span_contains(line, "Error: ");
        if (span_trim(line).size > 0 && (is_error || !names_error))
            reason = line;
        names_error |= is_error;
    }
    return reason;
}
