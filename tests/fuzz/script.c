#include "script.h"

#include "base/fd.h"
#include "base/json.h"
#include "fake_isolation.h"
#include "fuzz.h"
#include "net/http_framing.h"

#include <event2/event.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_CLIENTS 16

struct client {
    int socket;
    struct buffer received;
};

struct play {
    struct event_base *loop;
    struct client clients[MAX_CLIENTS];
    size_t client_count;
    char *sandbox;
    char *token;
    char *id;
};

static void note_last(struct span text, const char *key, char **out)
{
    for (const char *at; (at = memmem(text.data, text.size, key, strlen(key)));) {
        text = span_from(text, (size_t)(at - text.data) + strlen(key));
        free(*out);
        *out = span_copy((struct span){text.data, strcspn(text.data, "\"\r")});
    }
}

/* Turns the loop until the server has nothing more to do. */
static void settle(struct play *play)
{
    PROVE(event_base_loop(play->loop, EVLOOP_NONBLOCK) >= 0);
    for (struct client *client = play->clients; client < play->clients + play->client_count;
         client++) {
        struct buffer *received = &client->received;
        size_t old_size = received->size;
        for (ssize_t got; (got = recv(client->socket, buffer_reserve(received, 16 * KIB), 16 * KIB,
                                      MSG_DONTWAIT)) > 0;)
            buffer_commit(received, (size_t)got);
        buffer_commit(received, 0);
        static const char *const keys[] = {"\"id\":\"", "\"upload\":\"", "Mcp-Session-Id: "};
        for (size_t i = 0; i < COUNT(keys); i++)
            note_last(span_from(buffer_span(received), old_size), keys[i], &play->id);
    }
}

static struct sockaddr_in loopback(uint16_t port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

/* Closing it resets it, so that no port lingers. */
static int brisk(int socket)
{
    (void)setsockopt(socket, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    (void)setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return socket;
}

static void add_expanded(const struct play *play, struct buffer *out, struct span text)
{
    for (size_t i = 0; i < text.size; i++) {
        int name = text.data[i] == '$' && i + 1 < text.size ? (unsigned char)text.data[i + 1] : 0;
        const char *value = name == 'S'   ? play->sandbox
                            : name == 'T' ? play->token
                            : name == 'I' ? play->id
                                          : NULL;
        buffer_add_span(out, value ? span_of(value) : (struct span){text.data + i, 1});
        i += value != NULL;
    }
}

static void send_request(struct play *play, uint16_t port, struct span step)
{
    if (play->client_count == MAX_CLIENTS)
        return;
    AUTO(buffer_drop) struct buffer text = {0};
    AUTO(buffer_drop) struct buffer request = {0};
    add_expanded(play, &text, step);
    struct span rest = buffer_span(&text);
    for (struct span line; span_split(&rest, '\n', &line) && line.size > 0;) {
        bool is_first = request.size == 0;
        buffer_add_span(&request, line);
        buffer_add_text(&request, is_first ? " HTTP/1.1\r\n" : "\r\n");
    }
    buffer_printf(&request,
                  "Host: localhost\r\nAuthorization: Bearer " SCRIPT_KEY
                  "\r\nX-API-Key: " SCRIPT_KEY "\r\nContent-Length: %zu\r\n\r\n",
                  rest.size);
    buffer_add_span(&request, rest);

    int client = brisk(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    struct sockaddr_in address = loopback(port);
    play->clients[play->client_count++].socket = client;
    if (connect(client, (struct sockaddr *)&address, sizeof address) == 0)
        (void)send(client, request.data, request.size, MSG_DONTWAIT);
}

static int model_listener(void)
{
    static int listener = -1;
    if (listener < 0) {
        struct sockaddr_in address = loopback(MODEL_PORT);
        listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        PROVE(bind(listener, (struct sockaddr *)&address, sizeof address) == 0);
        PROVE(listen(listener, SOMAXCONN) == 0);
    }
    return listener;
}

static void reply_as_model(struct play *play, struct span reply)
{
    AUTO(fd_drop) int caller = brisk(accept4(model_listener(), NULL, NULL, SOCK_CLOEXEC));
    (void)send(caller, "HTTP/1.1 ", strlen("HTTP/1.1 "), MSG_DONTWAIT | MSG_MORE);
    (void)send(caller, reply.data, reply.size, MSG_DONTWAIT);
    (void)shutdown(caller, SHUT_WR);
    settle(play);
}

static void take_step(struct play *play, struct span step)
{
    AUTO(buffer_drop) struct buffer frame = {0};
    uint8_t head[4] = {0};
    memcpy(head, step.data, step.size < sizeof head ? step.size : sizeof head);
    int *last = play->client_count > 0 ? &play->clients[play->client_count - 1].socket : &(int){-1};
    struct span rest = span_from(step, 1);
    switch (head[0]) {
    case 'h':
    case 'a':
        send_request(play, head[0] == 'h' ? SERVER_PORT : fake_listening_port(), rest);
        break;
    case 'w':
        (void)send(*last, rest.data, rest.size, MSG_DONTWAIT);
        break;
    case 'q':
        fd_drop(last);
        break;
    case 'u':
        reply_as_model(play, rest);
        break;
    case 'f':
        fake_send_frame(head[1], span_from(step, 2));
        break;
    case 'm':
        fake_send_message(head[1], head[2], head[3], span_from(step, 4));
        break;
    case 'c':
        frame_add(&frame, head[1], span_from(step, 2));
        fake_send_message(MESSAGE_DATA, 0, STREAM_CHANNEL, buffer_span(&frame));
        break;
    case 'r':
        fake_send(rest);
        break;
    case 'k':
        fake_hang_up();
        break;
    default:
        return;
    }
    settle(play);
}

static void prove_events(struct span body)
{
    for (struct span line; memchr(body.data, '\n', body.size) && span_split(&body, '\n', &line);)
        if (span_starts_with(line, "data:") || span_starts_with(line, "{"))
            prove_json(span_from(line, line.data[0] == '{' ? 0 : strlen("data:")));
        else
            PROVE(line.size == 0 || line.data[0] == ':' || span_starts_with(line, "event: ") ||
                  span_starts_with(line, "id: "));
}

/* Returns the status, or zero if there is no reply. Only Hutch's own words are held to account. */
static unsigned prove_reply(struct span reply)
{
    AUTO(buffer_drop) struct buffer body = {0};
    struct http_head head;
    struct http_framing framing;
    struct error err;
    int size = http_head_parse_response(reply, &head, &err);
    if (size == 0)
        return 0;
    PROVE(size > 0);
    if (!http_head_get(&head, "Content-Security-Policy").data)
        return head.status;
    PROVE(http_framing_of(&head, &framing, &err) == 0);
    struct span type = http_head_get(&head, "Content-Type");
    reply = span_from(reply, (size_t)size);
    framing.unwraps = true;
    /* A reply to HEAD has no body, and a file's content may be anything. */
    if (reply.size == 0 || span_starts_with(reply, "HTTP/") ||
        http_head_get(&head, "Content-Disposition").data)
        return head.status;
    PROVE(http_framing_pass(&framing, &reply, &body, &err) == 0);
    if (span_starts_with(type, "application/json") && http_framing_is_done(&framing))
        prove_json(buffer_span(&body));
    if (span_starts_with(type, "text/event-stream"))
        prove_events(buffer_span(&body));
    return head.status;
}

static bool finish(struct play *play)
{
    bool accepted = play->client_count > 0;
    for (; play->client_count > 0; play->client_count--) {
        struct client *client = &play->clients[play->client_count - 1];
        /* For `PROGRAM TARGET INPUT`; libFuzzer discards it otherwise. */
        (void)printf("%s\n\n", buffer_text(&client->received));
        unsigned status = prove_reply(buffer_span(&client->received));
        accepted &= status > 0 && status < 400;
        fd_drop(&client->socket);
        buffer_drop(&client->received);
    }
    settle(play);
    return accepted;
}

/* Through E2B's route, which gives the token too. */
static void make_sandbox(struct play *play)
{
    take_step(play, span_of("hPOST /sandboxes\n\n{\"templateID\":\"base\"}"));
    note_last(buffer_span(&play->clients[0].received), "\"sandboxID\":\"", &play->sandbox);
    note_last(buffer_span(&play->clients[0].received), "\"envdAccessToken\":\"", &play->token);
    /* Later ones may fail, for what earlier scripts have done to the server. */
    static bool has_worked;
    has_worked |= finish(play);
    PROVE(has_worked);
}

bool script_play(struct event_base *loop, struct span script)
{
    struct play play = {.loop = loop};
    for (int caller; (caller = accept4(model_listener(), NULL, NULL, SOCK_CLOEXEC)) >= 0;)
        (void)close(brisk(caller));
    settle(&play);
    if (span_contains(script, "$S"))
        make_sandbox(&play);
    while (script.size > 0) {
        const char *end = memmem(script.data, script.size, "\n~", 2);
        struct span step = {script.data, end ? (size_t)(end - script.data) : script.size};
        take_step(&play, step);
        script = span_from(script, step.size + 2);
    }
    bool accepted = finish(&play);
    free(play.sandbox);
    free(play.token);
    free(play.id);
    return accepted;
}
