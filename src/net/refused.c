#include "net/refused.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"

bool objection_raise(struct objection *objection, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(objection->reason, sizeof objection->reason, format, arguments);
    va_end(arguments);
    objection->fix[0] = '\0';
    return false;
}

bool objection_advise(struct objection *objection, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(objection->fix, sizeof objection->fix, format, arguments);
    va_end(arguments);
    return false;
}

const struct refused_host *refused_hosts_add(struct refused_hosts *list,
                                             const struct destination *to,
                                             const struct objection *objection)
{
    if (list->count == MAX_REFUSED_HOSTS)
        return NULL;
    AUTO(buffer_drop) struct buffer host = {0};
    destination_write(&host, &(struct destination){.name = to->name, .address = to->address});
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].port == to->port && strcmp(list->items[i].host, host.data) == 0)
            return NULL;
    APPEND(list->items, list->count) =
        (struct refused_host){.host = buffer_take(&host).data,
                              .port = to->port,
                              .reason = span_copy(span_of(objection->reason)),
                              .fix = objection->fix[0] ? span_copy(span_of(objection->fix)) : NULL};
    return &list->items[list->count - 1];
}

void refused_hosts_drop(struct refused_hosts *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i].host);
        free(list->items[i].reason);
        free(list->items[i].fix);
    }
    free(list->items);
    *list = (struct refused_hosts){0};
}

void refused_host_write(struct buffer *out, const struct refused_host *refused)
{
    buffer_printf(out, "cannot reach %s", refused->host);
    if (refused->port)
        buffer_printf(out, ":%u", refused->port);
    buffer_printf(out, ": %s%s%s", refused->reason, refused->fix ? "; " : "", refused->fix ?: "");
}

void refused_hosts_write(struct buffer *out, const struct refused_hosts *list)
{
    if (list->count > 0)
        buffer_end_line(out);
    for (size_t i = 0; i < list->count; i++) {
        buffer_add_text(out, "hutch: ");
        refused_host_write(out, &list->items[i]);
        buffer_add_text(out, "\n");
    }
}

void refused_hosts_write_json(struct buffer *out, const struct refused_hosts *list)
{
    buffer_add_text(out, "[");
    for (size_t i = 0; i < list->count; i++) {
        const struct refused_host *refused = &list->items[i];
        buffer_add_text(out, i ? ",{" : "{");
        json_write_text_member(out, "host", refused->host);
        json_write_key(out, "port");
        if (refused->port)
            buffer_printf(out, "%u", refused->port);
        else
            buffer_add_text(out, "null");
        json_write_text_member(out, "reason", refused->reason);
        json_write_text_member(out, "fix", refused->fix);
        buffer_add_text(out, "}");
    }
    buffer_add_text(out, "]");
}
