#include "api/native/process_socket.h"

#include "api/native/box_call.h"
#include "api/native/command_json.h"
#include "base/json.h"
#include "base/timer.h"
#include "net/websocket_server.h"

/* How long a client has to say what it wants. */
#define FIRST_MESSAGE_MS 30000

struct process_socket {
    struct box_call call;
    struct websocket *socket;
    struct event *timer;
    struct attachment *attachment;
};

static void send_event(struct process_socket *self, const char *name, struct span data)
{
    AUTO(buffer_drop) struct buffer text = {0};
    buffer_printf(&text, "{\"event\":\"%s\",\"data\":", name);
    buffer_add_span(&text, data);
    buffer_add_text(&text, "}");
    websocket_send(self->socket, WEBSOCKET_TEXT, buffer_span(&text));
}

static void conclude(struct process_socket *self, const char *name, struct span data)
{
    send_event(self, name, data);
    attachment_drop(&self->attachment);
    websocket_close(self->socket);
}

static void refuse(struct process_socket *self, const struct error *err)
{
    AUTO(buffer_drop) struct buffer data = {0};
    native_write_refusal(&data, box_refusal(err).code, err->text);
    conclude(self, "error", buffer_span(&data));
}

static void on_started(void *context, const struct command_info *info)
{
    AUTO(buffer_drop) struct buffer data = {0};
    command_info_write(&data, info);
    send_event(context, "started", buffer_span(&data));
}

static void on_output(void *context, enum stream stream, struct span bytes)
{
    struct process_socket *self = context;
    AUTO(buffer_drop) struct buffer message = {0};
    buffer_add(&message, &(char){stream == STREAM_STDERR ? SOCKET_STDERR : SOCKET_STDOUT}, 1);
    buffer_add_span(&message, bytes);
    websocket_send(self->socket, WEBSOCKET_BINARY, buffer_span(&message));
    if (websocket_backlog(self->socket) > BOX_CALL_BACKLOG)
        attachment_hold(self->attachment, true);
}

static void on_input_drained(void *context)
{
    websocket_pause(((struct process_socket *)context)->socket, false);
}

static void on_ended(void *context, const struct command_result *result)
{
    struct process_socket *self = context;
    if (command_result_is_refusal(result)) {
        refuse(self, &result->failure);
        return;
    }
    AUTO(buffer_drop) struct buffer data = {0};
    buffer_add_text(&data, "{");
    command_result_write(&data, result);
    refused_hosts_member_write(&data, self->call.visit.box);
    buffer_add_text(&data, "}");
    conclude(self, "result", buffer_span(&data));
}

static int begin(struct process_socket *self, const struct command_fields *fields,
                 struct error *err)
{
    struct box *box = self->call.visit.box;
    struct command *command = NULL;
    struct command_events events = {.started = on_started,
                                    .output = on_output,
                                    .drained = on_input_drained,
                                    .ended = on_ended,
                                    .context = self};
    (void)evtimer_del(self->timer);
    if (!box)
        return error_set(err, ESHUTDOWN, "the sandbox has been stopped or deleted");
    /* Again, since it may have been paused after the handshake. */
    box_leave(&self->call.visit);
    if (box_enter(box, &self->call.visit, err) < 0)
        return error_result(err);
    if (fields->pid != 0 || fields->background || fields->terminal.columns > 0)
        http_set_errand(self->call.request, HTTP_WATCH);
    if (fields->pid == 0)
        return command_fields_start(fields, box, events, &self->attachment, err);
    if (commands_find(box_commands(box), fields->pid, &command, err) < 0)
        return error_result(err);
    return command_attach(command, fields->replay, events, &self->attachment, err);
}

/* Each text message is an object with one member, which is one of these. */
static const struct {
    const char *name;
    enum command_form form; /* zero for no fields */
    bool is_first;
} orders[] = {
    {.name = "exec", .form = FORM_EXEC, .is_first = true},
    {.name = "attach", .form = FORM_ATTACH, .is_first = true},
    {.name = "signal", .form = FORM_SIGNAL},
    {.name = "resize", .form = FORM_RESIZE},
    {.name = "close_stdin"},
};

static int out_of_order(const struct process_socket *self, struct error *err)
{
    return error_set(err, EINVAL, "send an object with the one member %s",
                     self->attachment ? "signal, resize or close_stdin" : "exec or attach, first");
}

static int obey(struct process_socket *self, struct span text, struct error *err)
{
    struct span object;
    struct span key;
    struct span value;
    if (!json_check(text, &object, &(struct json_fault){0}))
        return error_set(err, EBADMSG, "a text message must be JSON; send input as binary");
    if (json_type_of(object) != JSON_IS_OBJECT || !json_next_member(&object, &key, &value) ||
        json_next_member(&object, &(struct span){0}, &(struct span){0}))
        return out_of_order(self, err);
    size_t i = 0;
    while (i < COUNT(orders) && !json_string_is(key, orders[i].name))
        i++;
    if (i == COUNT(orders) || orders[i].is_first == (self->attachment != NULL))
        return out_of_order(self, err);
    AUTO(command_fields_drop) struct command_fields fields = {0};
    const struct engine_config *config = engine_status_of(self->call.api->engine).config;
    if (orders[i].form && command_fields_read(value, orders[i].form, config, &fields, err) < 0)
        return error_context(err, "%s", orders[i].name);
    if (orders[i].is_first)
        return begin(self, &fields, err);
    struct command *command = attachment_command(self->attachment);
    if (orders[i].form == FORM_RESIZE)
        return command_resize(command, fields.terminal, err);
    if (orders[i].form == FORM_SIGNAL)
        command_signal(command, fields.signal, fields.reach);
    else
        command_end_input(command);
    return 0;
}

static int take_input(struct process_socket *self, struct span bytes, struct error *err)
{
    if (!self->attachment)
        return out_of_order(self, err);
    struct command *command = attachment_command(self->attachment);
    /* The client may not have heard yet that the process has ended. */
    if (command_write(command, bytes, err) < 0 && !command_info_of(command)->ended)
        return error_result(err);
    websocket_pause(self->socket, command_backlog(command) > 0);
    return 0;
}

static void on_message(void *context, enum websocket_opcode opcode, struct span payload)
{
    struct process_socket *self = context;
    struct error err;
    if ((opcode == WEBSOCKET_TEXT ? obey(self, payload, &err) : take_input(self, payload, &err)) <
        0)
        refuse(self, &err);
}

static void on_sent(void *context)
{
    struct process_socket *self = context;
    if (self->attachment)
        attachment_hold(self->attachment, false);
}

static void on_silence(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct error err;
    (void)out_of_order(context, &err);
    refuse(context, &err);
}

static void release(struct box_call *call)
{
    struct process_socket *self = (struct process_socket *)call;
    attachment_drop(&self->attachment);
    websocket_drop(&self->socket);
    if (self->timer)
        event_free(self->timer);
}

void process_socket_open(struct api *api, struct http_request *request)
{
    struct process_socket *self = box_call_open(api, request, sizeof *self, release);
    struct websocket_events events = {.message = on_message, .sent = on_sent, .context = self};
    struct error err;
    if (!self)
        return;
    if (websocket_accept(api->loop, request, events, &self->socket, &err) < 0) {
        box_call_refuse(&self->call, box_refusal(&err));
        return;
    }
    self->timer = evtimer_new(api->loop, on_silence, self);
    timer_arm(self->timer, FIRST_MESSAGE_MS);
}
