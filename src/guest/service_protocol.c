#include "guest/service_protocol.h"

#include <string.h>

struct address {
    uint32_t process;
    uint32_t detail;
};

void message_add(struct buffer *out, struct message message)
{
    struct span rest = message.body;
    do {
        size_t size = rest.size < MESSAGE_MAX_BODY ? rest.size : MESSAGE_MAX_BODY;
        struct address address = {message.process, message.detail};
        struct frame_header header = {message.type, (uint32_t)(sizeof address + size)};
        buffer_add(out, &header, sizeof header);
        buffer_add(out, &address, sizeof address);
        buffer_add(out, rest.data, size);
        rest = size < rest.size ? span_from(rest, size) : (struct span){0};
    } while (rest.size > 0);
}

bool message_parse(const struct frame *frame, struct message *out)
{
    struct address address;
    if (frame->payload.size < sizeof address)
        return false;
    memcpy(&address, frame->payload.data, sizeof address);
    *out = (struct message){frame->type, address.process, address.detail,
                            span_from(frame->payload, sizeof address)};
    return true;
}

bool message_read_body(const struct message *message, void *out, size_t size)
{
    if (message->body.size != size)
        return false;
    memcpy(out, message->body.data, size);
    return true;
}
