#include "api/native/output_reply.h"

#include <stdio.h>

#include "api/native/run_json.h"
#include "base/utf8.h"

static void send_event(struct output_reply *output, struct box_call *call, size_t size)
{
    if (size == 0)
        return;
    struct buffer *out = box_call_begin_event(call, output->name);
    buffer_add_text(out, "{");
    write_bytes_member(out, "text", "base64", (struct span){output->bytes.data, size});
    buffer_add_text(out, "}");
    buffer_consume(&output->bytes, size);
    box_call_end_event(call);
}

void output_reply_add(struct output_reply *output, struct box_call *call, struct span bytes)
{
    buffer_add_span(&output->bytes, bytes);
    if (call->events.heartbeat)
        send_event(output, call, utf8_complete_size(buffer_span(&output->bytes)));
    else
        http_charge(call->request, bytes.size);
}

void output_reply_conclude(struct output_reply *output, struct box_call *call, struct buffer *reply)
{
    char base64_name[32];
    (void)snprintf(base64_name, sizeof base64_name, "%s_base64", output->name);
    if (call->events.heartbeat)
        send_event(output, call, output->bytes.size);
    else
        write_bytes_member(reply, output->name, base64_name, buffer_span(&output->bytes));
    buffer_drop(&output->bytes);
}
