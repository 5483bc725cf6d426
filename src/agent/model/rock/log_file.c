#include "agent/model/rock/log_file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/json.h"

#define MAX_META 256

static const char *const openers[] = {
    [LOG_REQUEST] = "LLM_REQUEST_START", [LOG_RESPONSE] = "LLM_RESPONSE_START"};
static const char *const closers[] = {
    [LOG_REQUEST] = "LLM_REQUEST_END", [LOG_RESPONSE] = "LLM_RESPONSE_END"};

/* Every marker holds one of these, and no other word is likely to. */
static const struct disguise {
    const char *plain;
    const char *escaped;
} disguises[] = {
    {"LLM_RE", "LLM\\u005fRE"},
    {LOG_END_MARKER, "SESSION\\u005fEND"},
};

static void add_replaced(struct buffer *out, struct span text, const char *old, const char *new)
{
    for (const char *at; (at = memmem(text.data, text.size, old, strlen(old)));) {
        buffer_add(out, text.data, (size_t)(at - text.data));
        buffer_add_text(out, new);
        text = span_from(text, (size_t)(at - text.data) + strlen(old));
    }
    buffer_add_span(out, text);
}

static void add_disguised(struct buffer *out, struct span text)
{
    AUTO(buffer_drop) struct buffer half = {0};
    add_replaced(&half, text, disguises[0].plain, disguises[0].escaped);
    add_replaced(out, buffer_span(&half), disguises[1].plain, disguises[1].escaped);
}

void log_payload_restore(struct buffer *out, struct span payload)
{
    AUTO(buffer_drop) struct buffer half = {0};
    add_replaced(&half, payload, disguises[0].escaped, disguises[0].plain);
    add_replaced(out, buffer_span(&half), disguises[1].escaped, disguises[1].plain);
}

/* The last closer is the real one, whatever the payload holds. */
static struct log_line parse_as(enum log_kind kind, struct span rest)
{
    size_t closer = strlen(closers[kind]);
    for (size_t meta_size = 0; meta_size < MAX_META && meta_size + closer <= rest.size;
         meta_size++) {
        size_t payload_size = rest.size - meta_size - closer;
        struct span meta;
        double index = 0;
        if (memcmp(rest.data + payload_size, closers[kind], closer) != 0)
            continue;
        if (json_check(span_from(rest, payload_size + closer), &meta, &(struct json_fault){0}) &&
            span_to_number(json_get(meta, "index"), &index) && index >= 1 && index < 1e15)
            return (struct log_line){kind, (uint64_t)index, {rest.data, payload_size}};
        break;
    }
    return (struct log_line){0};
}

struct log_line log_line_parse(struct span line)
{
    for (enum log_kind kind = LOG_REQUEST; kind <= LOG_RESPONSE; kind++)
        if (span_starts_with(line, openers[kind]))
            return parse_as(kind, span_from(line, strlen(openers[kind])));
    return (struct log_line){.kind =
                                 span_is(span_trim(line), LOG_END_MARKER) ? LOG_END : LOG_OTHER};
}

void log_line_write(struct buffer *out, struct log_line line)
{
    AUTO(buffer_drop) struct buffer payload = {0};
    if (line.kind == LOG_REQUEST)
        json_write_like_python(&payload, line.payload);
    else
        json_write_compact(&payload, line.payload);
    buffer_add_text(out, openers[line.kind]);
    add_disguised(out, buffer_span(&payload));
    buffer_printf(out, "%s{\"timestamp\": %" PRIu64 ", \"index\": %" PRIu64 "}\n",
                  closers[line.kind], wall_clock_us() / 1000, line.index);
}

static void write_string_like_python(struct buffer *out, struct span string)
{
    static const char controls[] = "\"\\\n\r\t\b\f";
    AUTO(buffer_drop) struct buffer text = {0};
    if ((!span_contains(string, "\\u") && !span_contains(string, "\\/")) ||
        !json_read_string(string, &text)) {
        buffer_add_span(out, string);
        return;
    }
    buffer_add_text(out, "\"");
    for (const char *at = text.data; at < text.data + text.size; at++) {
        const char *control = *at ? strchr(controls, *at) : NULL;
        if (control)
            buffer_add(out, (char[]){'\\', "\"\\nrtbf"[control - controls]}, 2);
        else if ((unsigned char)*at < ' ')
            buffer_printf(out, "\\u%04x", (unsigned)*at);
        else
            buffer_add(out, at, 1);
    }
    buffer_add_text(out, "\"");
}

void json_write_like_python(struct buffer *out, struct span value)
{
    for (const char *at = value.data, *end = at + value.size; at < end; at++) {
        if (*at == '"') {
            const char *start = at;
            for (at++; *at != '"'; at++)
                at += *at == '\\';
            write_string_like_python(out, (struct span){start, (size_t)(at - start) + 1});
        } else if (*at > ' ') {
            buffer_add(out, (char[]){*at, ' '}, *at == ',' || *at == ':' ? 2 : 1);
        }
    }
}

const char *log_folder(void)
{
    const char *folder = getenv("ROCK_MODEL_SERVICE_DATA_DIR");
    return folder && *folder ? folder : "/data/logs";
}

int log_changes_open(struct error *err)
{
    AUTO(fd_drop) int changes = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    if (changes < 0 || inotify_add_watch(changes, log_folder(), IN_MODIFY | IN_CREATE) < 0)
        return error_errno(err, "watch %s", log_folder());
    return fd_take(&changes);
}

void log_changes_forget(int changes)
{
    char events[4 * KIB];
    while (read(changes, events, sizeof events) > 0) {
    }
}
