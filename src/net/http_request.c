/* What a handler may ask about a request, and how it takes the body. */
#include <ctype.h>
#include <netinet/in.h>
#include <stdint.h>
#include <string.h>

#include "net/http_parts.h"

const char *http_method(const struct http_request *request)
{
    return request->method;
}

const char *http_path(const struct http_request *request)
{
    return request->path;
}

struct span http_header(const struct http_request *request, const char *name)
{
    return span_of(MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name));
}

struct prefix_search {
    const char *prefix;
    struct buffer *found;
};

static enum MHD_Result look_for_prefix(void *context, UNUSED enum MHD_ValueKind kind,
                                       const char *name, const char *value)
{
    const struct prefix_search *search = context;
    size_t size = strlen(search->prefix);
    if (strncasecmp(name, search->prefix, size) != 0)
        return MHD_YES;
    for (name += size; *name; name++)
        buffer_add(search->found, &(char){(char)tolower((unsigned char)*name)}, 1);
    buffer_printf(search->found, "=%s%c", value ?: "", 0);
    return MHD_YES;
}

void http_headers_under(const struct http_request *request, const char *prefix, struct buffer *out)
{
    (void)MHD_get_connection_values(request->connection, MHD_HEADER_KIND, look_for_prefix,
                                    &(struct prefix_search){prefix, out});
}

struct value_search {
    const char *name;
    size_t to_skip;
    struct span found;
};

static enum MHD_Result look_for_value(void *context, UNUSED enum MHD_ValueKind kind,
                                      const char *name, size_t name_size, const char *value,
                                      size_t value_size)
{
    struct value_search *search = context;
    if (!span_is((struct span){name, name_size}, search->name) || search->to_skip-- > 0)
        return MHD_YES;
    search->found = value ? (struct span){value, value_size} : span_of("");
    return MHD_NO;
}

struct span http_query_at(const struct http_request *request, const char *name, size_t index)
{
    struct value_search search = {.name = name, .to_skip = index};
    (void)MHD_get_connection_values_n(request->connection, MHD_GET_ARGUMENT_KIND, look_for_value,
                                      &search);
    return search.found;
}

struct span http_query(const struct http_request *request, const char *name)
{
    return http_query_at(request, name, 0);
}

struct stranger_search {
    const char *names;
    struct span found;
};

static enum MHD_Result look_for_stranger(void *context, UNUSED enum MHD_ValueKind kind,
                                         const char *name, UNUSED const char *value)
{
    struct stranger_search *search = context;
    if (!*name || span_list_has(span_of(search->names), ' ', span_of(name)))
        return MHD_YES;
    search->found = span_of(name);
    return MHD_NO;
}

struct span http_query_other_than(const struct http_request *request, const char *names)
{
    struct stranger_search search = {.names = names};
    (void)MHD_get_connection_values(request->connection, MHD_GET_ARGUMENT_KIND, look_for_stranger,
                                    &search);
    return search.found;
}

struct span http_body(const struct http_request *request)
{
    return buffer_span(&request->body);
}

struct span http_peer(const struct http_request *request)
{
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS);
    const void *address = info ? info->client_addr : NULL;
    int family = address ? info->client_addr->sa_family : AF_UNIX;
    if (family == AF_INET)
        return (struct span){(const char *)&((const struct sockaddr_in *)address)->sin_addr,
                             sizeof(struct in_addr)};
    if (family == AF_INET6)
        return (struct span){(const char *)&((const struct sockaddr_in6 *)address)->sin6_addr,
                             sizeof(struct in6_addr)};
    return (struct span){0};
}

void http_accept_body(struct http_request *request, size_t max_size)
{
    request->max_body = max_size;
}

void http_hold(struct http_request *request, void (*finished)(void *context), void *context)
{
    request->finished = finished;
    request->context = context;
}

void http_attach(struct http_request *request, void *attachment, void (*release)(void *attachment))
{
    request->attachment = attachment;
    request->release_attachment = release;
}

void *http_attachment(const struct http_request *request)
{
    return request->attachment;
}

void *http_context(const struct http_request *request)
{
    return request->context;
}

void http_stream_body(struct http_request *request,
                      void (*receive)(void *context, struct span bytes))
{
    request->max_body = SIZE_MAX;
    request->receive = receive;
}

void http_pause_body(struct http_request *request)
{
    request->body_paused = true;
}

void http_resume_body(struct http_request *request)
{
    if (request->body_paused)
        http_wake(request);
    request->body_paused = false;
}
