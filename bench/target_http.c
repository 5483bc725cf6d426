#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"
#include "target.h"

static int open_connection(uint16_t port, int *connection, struct error *err)
{
    const struct sockaddr_in address = {
        .sin_family = AF_INET,
        .sin_port = htons(port),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
    const struct timeval timeout = {.tv_sec = REPLY_TIMEOUT_S};
    const int on = 1;

    AUTO(fd_drop) int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) < 0 ||
        connect(fd, (const struct sockaddr *)&address, sizeof address) < 0)
        return error_errno(err, "connect to port %d", port);
    *connection = fd_take(&fd);
    return 0;
}

static int send_request(const struct http_target *target, int connection, const char *arguments,
                        struct error *err)
{
    AUTO(buffer_drop) struct buffer body = {0};
    buffer_add_text(&body, "{");
    json_write_text_member(&body, "language", target->language);
    json_write_text_member(&body, "code", target->code);
    json_write_key(&body, "arguments");
    buffer_printf(&body, "%s}", arguments);

    AUTO(buffer_drop) struct buffer request = {0};
    buffer_printf(&request,
                  "POST /v1/run HTTP/1.1\r\n"
                  "Host: 127.0.0.1:%d\r\n"
                  "Authorization: Bearer %s\r\n"
                  "Content-Type: application/json\r\n"
                  "Content-Length: %zu\r\n\r\n%s",
                  target->port, target->key, body.size, body.data);
    if (fd_write_all(connection, request.data, request.size) < 0)
        return error_errno(err, "send the request");
    return 0;
}

static int receive_more(int connection, struct buffer *reply, struct error *err)
{
    const size_t step = 4 * KIB;
    if (reply->size > REPLY_LIMIT)
        return error_set(err, EFBIG, "the reply is too long");
    ssize_t count = read(connection, buffer_reserve(reply, step), step);
    if (count < 0)
        return error_errno(err, "read the reply");
    if (count == 0)
        return error_set(err, ECONNRESET, "the server closed the connection");
    buffer_commit(reply, (size_t)count);
    return 0;
}

static bool find_content_length(struct span head, size_t *length)
{
    struct span line, name;
    double number;
    while (span_split(&head, '\n', &line)) {
        if (span_split(&line, ':', &name) && span_is_any_case(name, "Content-Length") &&
            span_to_number(span_trim(line), &number) && number >= 0 && number <= REPLY_LIMIT) {
            *length = (size_t)number;
            return true;
        }
    }
    return false;
}

static int receive_body(int connection, struct buffer *reply, struct span *body, struct error *err)
{
    const char *blank_line;
    while (!(blank_line = strstr(buffer_text(reply), "\r\n\r\n"))) {
        if (receive_more(connection, reply, err) < 0)
            return error_result(err);
    }

    size_t head_size = (size_t)(blank_line - reply->data) + strlen("\r\n\r\n");
    size_t body_size;
    if (!find_content_length((struct span){reply->data, head_size}, &body_size))
        return error_set(err, EPROTO, "no usable Content-Length in: %s", reply->data);
    while (reply->size < head_size + body_size) {
        if (receive_more(connection, reply, err) < 0)
            return error_result(err);
    }
    *body = span_from(buffer_span(reply), head_size);
    return 0;
}

int http_call(const struct http_target *target, int *connection, const char *arguments,
              struct buffer *reply, struct span *result, struct error *err)
{
    struct span body = span_of(""), object;
    struct json_fault fault;

    if (*connection < 0 && open_connection(target->port, connection, err) < 0)
        return error_result(err);
    if (send_request(target, *connection, arguments, err) < 0 ||
        receive_body(*connection, reply, &body, err) < 0)
        return error_result(err);
    if (!span_starts_with(buffer_span(reply), "HTTP/1.1 200") ||
        !json_check(body, &object, &fault) || !json_string_is(json_get(object, "status"), "ok"))
        return error_set(err, EPROTO, "the run failed: %s", body.data);
    *result = json_get(object, "result");
    return 0;
}
