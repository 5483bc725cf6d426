#include "net/websocket_client.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/random.h"

#define READ_SIZE (64 * KIB)
#define MAX_REPLY (64 * KIB)
#define HANDSHAKE_MS 30000

static ssize_t read_some(struct websocket_client *client, struct error *err)
{
    struct buffer *inbox = &client->reader.inbox;
    ssize_t got =
        http_connection_read(client->connection, buffer_reserve(inbox, READ_SIZE), READ_SIZE);
    if (got < 0)
        return error_set(err, ECONNRESET, "the server hung up");
    buffer_commit(inbox, (size_t)got);
    return got;
}

void websocket_client_flush(struct websocket_client *client)
{
    ssize_t sent = 1;
    while (client->outbox.size > 0 && sent > 0) {
        sent = http_connection_write(client->connection, buffer_span(&client->outbox));
        /* A failure shows again on the reading side, after whatever the server said last. */
        buffer_consume(&client->outbox, sent < 0 ? client->outbox.size : (size_t)sent);
    }
}

/* Waits until more of the reply has come. */
static int read_more(struct websocket_client *client, struct error *err)
{
    for (;;) {
        websocket_client_flush(client);
        ssize_t got = read_some(client, err);
        if (got != 0)
            return got < 0 ? error_result(err) : 0;
        struct pollfd watched = {http_connection_fd(client->connection),
                                 client->outbox.size > 0 ? POLLIN | POLLOUT : POLLIN, 0};
        if (poll(&watched, 1, HANDSHAKE_MS) == 0)
            return error_set(err, ETIMEDOUT, "the server does not answer");
    }
}

static struct span header_in(struct span head, const char *wanted)
{
    for (struct span line, name; span_split(&head, '\n', &line);)
        if (span_split(&line, ':', &name) && span_is_any_case(name, wanted))
            return span_trim(line);
    return span_of("");
}

static void ask(struct websocket_client *client, const struct http_call *call, const char *key)
{
    const char *host = strstr(call->url, "://") + strlen("://");
    int host_size = (int)strcspn(host, "/");
    buffer_printf(&client->outbox,
                  "GET %s HTTP/1.1\r\nHost: %.*s\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
                  "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: %s\r\n",
                  host + host_size, host_size, host, key);
    if (call->as_key)
        buffer_printf(&client->outbox, AS_KEY_HEADER ": %s\r\n", call->as_key);
    if (call->key)
        buffer_printf(&client->outbox, "Authorization: Bearer %s\r\n", call->key);
    buffer_add_text(&client->outbox, "\r\n");
}

static long read_reply(struct websocket_client *client, struct span key, struct buffer *refusal,
                       struct error *err)
{
    struct buffer *inbox = &client->reader.inbox;
    const char *end = NULL;
    while (!(end = strstr(buffer_text(inbox), "\r\n\r\n")) && inbox->size < MAX_REPLY)
        if (read_more(client, err) < 0)
            return error_result(err);
    if (!end || !span_starts_with(buffer_span(inbox), "HTTP/1.1 "))
        return error_set(err, EPROTO, "the reply is not HTTP");
    struct span head = {buffer_text(inbox), (size_t)(end - buffer_text(inbox)) + 4};
    long status = strtol(head.data + strlen("HTTP/1.1 "), NULL, 10);
    AUTO(buffer_drop) struct buffer accept = {0};
    websocket_add_accept(&accept, key);
    if (status == 101 &&
        !span_equals(header_in(head, "Sec-WebSocket-Accept"), buffer_span(&accept)))
        return error_set(err, EPROTO, "the reply is not a WebSocket's");
    double size = 0;
    (void)span_to_number(header_in(head, "Content-Length"), &size);
    buffer_consume(inbox, head.size);
    while (status != 101 && (double)inbox->size < size && inbox->size < MAX_REPLY)
        if (read_more(client, err) < 0)
            return error_result(err);
    if (status != 101)
        buffer_add_span(refusal, buffer_span(inbox));
    return status;
}

long websocket_client_open(struct websocket_client *client, const struct http_call *call,
                           struct buffer *refusal, struct error *err)
{
    if (strpbrk(call->url, " \r\n") || (call->key && strpbrk(call->key, "\r\n")))
        return error_set(err, EINVAL, "the URL or the key holds a space or a line break");
    if (http_connect(call, &client->connection, err) < 0)
        return error_result(err);
    char nonce[16];
    AUTO(buffer_drop) struct buffer key = {0};
    random_fill(nonce, sizeof nonce);
    base64_encode(&key, (struct span){nonce, sizeof nonce});
    ask(client, call, key.data);
    return read_reply(client, buffer_span(&key), refusal, err);
}

void websocket_client_drop(struct websocket_client *client)
{
    http_connection_drop(&client->connection);
    websocket_reader_drop(&client->reader);
    buffer_drop(&client->outbox);
}

void websocket_client_send(struct websocket_client *client, enum websocket_opcode opcode,
                           struct span payload)
{
    websocket_add_frame(&client->outbox, opcode, payload, true);
}

int websocket_client_next(struct websocket_client *client, struct websocket_message *out,
                          struct error *err)
{
    for (;;) {
        int found = websocket_next(&client->reader, out);
        ssize_t got = found == 0 ? read_some(client, err) : 1;
        if (got <= 0)
            return (int)got;
        if (found < 0 || (found > 0 && out->opcode == WEBSOCKET_CLOSE))
            return error_set(err, ECONNRESET, "the server closed the connection");
        if (found > 0 && out->opcode == WEBSOCKET_PING)
            websocket_client_send(client, WEBSOCKET_PONG, out->payload);
        else if (found > 0 && out->opcode != WEBSOCKET_PONG)
            return 1;
    }
}
