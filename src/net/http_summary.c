/* What is said of a request once it is over: its id, and the notes that its handler made. */
#include <ctype.h>
#include <string.h>

#include "base/clock.h"
#include "base/random.h"
#include "net/http_parts.h"

#define OWN_ID_DIGITS 20

/* UUIDs, hexadecimal, base64, and the trace ids of the clouds' load balancers. */
static bool is_sane_id(struct span id)
{
    for (size_t i = 0; i < id.size; i++)
        if (!isalnum((unsigned char)id.data[i]) && !strchr("-_.:=+/@", id.data[i]))
            return false;
    return id.size > 0 && id.size <= HTTP_MAX_ID_SIZE;
}

static const char *known_method(const char *method)
{
    static const char *const methods[] = {"GET",    "POST",  "PUT",    "HEAD",
                                          "DELETE", "PATCH", "OPTIONS"};
    for (size_t i = 0; i < COUNT(methods); i++)
        if (strcmp(method, methods[i]) == 0)
            return methods[i];
    return "other";
}

void http_begin_summary(struct http_request *request)
{
    struct http_summary *summary = &request->summary;
    struct span id = span_trim(http_header(request, HTTP_ID_HEADER));
    AUTO(buffer_drop) struct buffer own = {0};
    if (!is_sane_id(id)) {
        random_add_hex(&own, OWN_ID_DIGITS);
        id = buffer_span(&own);
    }
    memcpy(summary->id, id.data, id.size);
    summary->method = known_method(request->method);
    request->began_ms = clock_ms();
    http_add_header(request, HTTP_ID_HEADER, summary->id);
}

void http_set_route(struct http_request *request, const void *route)
{
    request->summary.route = route;
}

const void *http_route(const struct http_request *request)
{
    return request->summary.route;
}

void http_note(struct http_request *request, unsigned note, const char *value)
{
    char *text = request->summary.notes[note];
    size_t size = value ? strnlen(value, HTTP_MAX_NOTE_SIZE) : 0;
    memcpy(text, value ?: "", size);
    text[size] = '\0';
}

void http_end_summary(struct http_request *request, bool is_whole)
{
    struct http_summary *summary = &request->summary;
    const struct http_handler *handler = &request->server->handler;
    summary->status = request->status;
    summary->is_cut_off = !is_whole;
    summary->ms = clock_ms() - request->began_ms;
    summary->peer = http_peer(request);
    if (handler->ended)
        handler->ended(handler->context, summary);
}
