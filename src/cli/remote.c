#include "cli/remote.h"

#include <ctype.h>
#include <string.h>

#include "base/base64.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"
#include "cli/data_dir.h"
#include "net/http_client.h"
#include "net/listener.h"

#define LOCAL_URL "http://localhost"

struct listener {
    output_sink *sink;               /* NULL unless the reply is a stream of events */
    event_sink *hear;                /* likewise */
    download_sink *take;             /* or else this is set, if it is raw bytes */
    struct websocket_client *socket; /* or this, if the call is a handshake */
    void *context;
    bool keeps_refusal;
    bool has_taken;
    struct error failure; /* of `take` */
    struct buffer pending;
    size_t searched;
    struct buffer reply;
};

void read_bytes_member(struct span object, const char *name, const char *base64_name,
                       struct buffer *out)
{
    AUTO(buffer_drop) struct buffer encoded = {0};
    struct span exact = json_get(object, base64_name);
    struct span text = json_get(object, name);
    if (json_type_of(exact) == JSON_IS_STRING && json_read_string(exact, &encoded) &&
        base64_decode(out, buffer_span(&encoded)))
        return;
    if (json_type_of(text) == JSON_IS_STRING)
        (void)json_read_string(text, out);
}

static void hear_event(struct listener *listener, struct span event)
{
    struct span name = {0};
    struct span data;
    (void)span_split(&event, '\n', &name);
    if (!json_check(span_from(event, strlen("data: ")), &data, &(struct json_fault){0}))
        return;
    bool is_stderr = span_is(name, "event: stderr") || span_is(name, "event: progress");
    if (span_is(name, "event: result") || span_is(name, "event: error")) {
        buffer_add_span(&listener->reply, data);
    } else if (listener->hear) {
        listener->hear(listener->context, span_from(name, strlen("event: ")), data);
    } else if (is_stderr || span_is(name, "event: stdout")) {
        AUTO(buffer_drop) struct buffer bytes = {0};
        read_bytes_member(data, "text", "base64", &bytes);
        listener->sink(listener->context, is_stderr, buffer_span(&bytes));
    }
}

static bool wants_events(const struct listener *listener)
{
    return listener->sink || listener->hear;
}

static bool receive(void *context, long status, struct span bytes)
{
    struct listener *listener = context;
    if (status == 200 && listener->take) {
        listener->has_taken = true;
        return listener->take(listener->context, bytes, &listener->failure) == 0;
    }
    if (status != 200 || !wants_events(listener)) {
        buffer_add_span(&listener->reply, bytes);
        return true;
    }
    struct buffer *pending = &listener->pending;
    buffer_add_span(pending, bytes);
    for (const char *end; (end = memmem(pending->data + listener->searched,
                                        pending->size - listener->searched, "\n\n", 2));) {
        size_t size = (size_t)(end - pending->data);
        hear_event(listener, (struct span){pending->data, size});
        buffer_consume(pending, size + 2);
        listener->searched = 0;
    }
    listener->searched = pending->size > 0 ? pending->size - 1 : 0;
    return true;
}

static int cause_of(struct span code)
{
    static const char bad_requests[] =
        "invalid_json invalid_request limit_too_high network_not_allowed body_too_large not_found "
        "exists forbidden no_model fixed_key "
        "file_not_found not_a_file not_a_folder";
    AUTO(string_drop) char *name = json_copy_string(code);
    return span_list_has(span_of(bad_requests), ' ', span_of(name)) ? EINVAL : EIO;
}

int remote_read_refusal(struct span reply, struct error *err)
{
    AUTO(buffer_drop) struct buffer message = {0};
    read_bytes_member(json_get(reply, "error"), "message", "", &message);
    return error_set(err, cause_of(json_get(json_get(reply, "error"), "code")), "%s",
                     message.size > 0 ? message.data : "the server refused the request");
}

static int exchange(struct http_call call, const char *path, struct listener *listener,
                    struct span *reply, struct error *err)
{
    struct span base = span_of(call.url);
    base.size -= span_ends_with_any_case(base, "/");
    AUTO(string_drop) char *url = string_format("%.*s%s", (int)base.size, base.data, path);
    call.url = url;
    call.accept = wants_events(listener) ? "text/event-stream" : "application/json";
    call.receive = receive;
    call.context = listener;
    long status = listener->socket
                      ? websocket_client_open(listener->socket, &call, &listener->reply, err)
                      : http_call(&call, err);
    buffer_drop(&listener->pending);
    if (listener->failure.code)
        return error_set(err, listener->failure.code, "%s", listener->failure.text);
    if (status < 0)
        return error_context(err, "%s",
                             listener->has_taken ? "the download was cut short"
                                                 : "cannot reach the server");
    if ((listener->socket && status == 101) || (listener->take && status == 200))
        return 0;
    if (!json_check(buffer_span(&listener->reply), reply, &(struct json_fault){0}))
        return error_set(err, EPROTO, "%s gave no answer that Hutch would (HTTP %ld)", url, status);
    if (listener->keeps_refusal)
        return 0;
    if (status / 100 == 2 && !listener->socket &&
        json_get(json_get(*reply, "error"), "code").size == 0)
        return 0;
    return remote_read_refusal(*reply, err);
}

/* Whether the local server says that it is the one at this URL. */
static bool is_local_url(const char *socket_path, const char *url)
{
    struct listener listener = {0};
    AUTO(buffer_drop) struct buffer own = {0};
    struct span status = {0};
    if (exchange((struct http_call){.url = LOCAL_URL, .unix_socket = socket_path}, "/v1/status",
                 &listener, &status, &(struct error){0}) == 0)
        read_bytes_member(status, "url", "", &own);
    buffer_drop(&listener.reply);
    const char *port = strrchr(buffer_text(&own), ':');
    if (!port)
        return false;
    AUTO(string_drop)
    char *names = string_format(
        "%s %s/ http://localhost%s http://localhost%s/ http://127.0.0.1%s http://127.0.0.1%s/",
        own.data, own.data, port, port, port, port);
    return span_list_has(span_of(names), ' ', span_of(url));
}

/* The folder of the socket through which to call, or -1. */
static int find_local_server(const struct settings *settings)
{
    /* The stored key is never sent to a port, where a squatter could be listening. */
    AUTO(fd_drop) int folder = data_dir_with_socket(settings->data_dir);
    AUTO(string_drop) char *socket_path = unix_socket_path(folder, LOCAL_SOCKET);
    if (folder >= 0 &&
        (!settings->url || (!settings->api.key && is_local_url(socket_path, settings->url))))
        return fd_take(&folder);
    return -1;
}

bool remote_is_this_host(const struct settings *settings)
{
    AUTO(fd_drop) int folder = data_dir_with_socket(settings->data_dir);
    AUTO(string_drop) char *socket_path = unix_socket_path(folder, LOCAL_SOCKET);
    return !settings->url || (folder >= 0 && is_local_url(socket_path, settings->url));
}

static int call_server(const struct settings *settings, const struct remote_request *request,
                       struct listener listener, struct buffer *reply, struct error *err)
{
    AUTO(fd_drop) int folder = find_local_server(settings);
    AUTO(string_drop)
    char *socket_path = folder < 0 ? NULL : unix_socket_path(folder, LOCAL_SOCKET);
    if (!socket_path && !settings->url)
        return error_set(err, ENOENT, "no local server is up");
    struct http_call call = {.method = request->method,
                             .url = socket_path ? LOCAL_URL : settings->url,
                             .unix_socket = socket_path,
                             .key = socket_path ? NULL : settings->api.key,
                             .as_key = settings->as_key,
                             .header = request->header,
                             .json = request->json,
                             .upload = request->upload};
    struct span answer = {0};
    int result = exchange(call, request->path, &listener, &answer, err);
    if (result == 0 && reply)
        buffer_add_span(reply, answer);
    buffer_drop(&listener.reply);
    return result == -ECONNREFUSED && socket_path
               ? error_set(err, ENOENT, "the local server has stopped")
               : result;
}

int remote_call(const struct settings *settings, const struct remote_request *request,
                struct buffer *reply, struct error *err)
{
    struct listener listener = {.sink = request->sink,
                                .hear = request->hear,
                                .keeps_refusal = request->keeps_refusal,
                                .context = request->context};
    return call_server(settings, request, listener, reply, err);
}

int remote_download(const struct settings *settings, const char *path, download_sink *take,
                    void *context, struct error *err)
{
    return call_server(settings, &(struct remote_request){.path = path},
                       (struct listener){.take = take, .context = context}, NULL, err);
}

int remote_open_socket(const struct settings *settings, const char *path,
                       struct websocket_client *socket, struct error *err)
{
    return call_server(settings, &(struct remote_request){.path = path},
                       (struct listener){.socket = socket}, NULL, err);
}

void remote_add_escaped(struct buffer *out, struct span text)
{
    for (size_t i = 0; i < text.size; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        buffer_printf(out, isalnum(byte) ? "%c" : "%%%02X", byte);
    }
}
