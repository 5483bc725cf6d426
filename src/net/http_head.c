#include "net/http_head.h"

#include <ctype.h>
#include <string.h>

typedef int start_line_parser(struct span line, struct http_head *head, struct error *err);

static bool is_token_byte(unsigned char byte)
{
    return isalnum(byte) || (byte != '\0' && strchr("!#$%&'*+-.^_`|~", byte));
}

static bool is_visible_byte(unsigned char byte)
{
    return byte > ' ' && byte != 0x7F;
}

static bool is_text_byte(unsigned char byte)
{
    return is_visible_byte(byte) || byte == ' ' || byte == '\t';
}

static bool consists_of(struct span text, bool (*is_allowed)(unsigned char byte))
{
    for (size_t i = 0; i < text.size; i++)
        if (!is_allowed((unsigned char)text.data[i]))
            return false;
    return true;
}

static bool is_token(struct span text)
{
    return text.size > 0 && consists_of(text, is_token_byte);
}

static bool read_version(struct span text, struct http_head *head)
{
    head->is_1_0 = span_is(text, "HTTP/1.0");
    return head->is_1_0 || span_is(text, "HTTP/1.1");
}

static int parse_request_line(struct span line, struct http_head *head, struct error *err)
{
    if (!span_split(&line, ' ', &head->method) || !is_token(head->method) ||
        !span_split(&line, ' ', &head->target) || !span_starts_with(head->target, "/") ||
        !consists_of(head->target, is_visible_byte) || !read_version(line, head))
        return error_set(err, EBADMSG, "the first line is not \"METHOD /PATH HTTP/1.1\"");
    return 0;
}

static int parse_status_line(struct span line, struct http_head *head, struct error *err)
{
    struct span version;
    struct span code = {0};
    if (span_split(&line, ' ', &version) && read_version(version, head) &&
        span_split(&line, ' ', &code) && code.size == 3 && consists_of(line, is_text_byte))
        for (size_t i = 0; i < code.size && isdigit((unsigned char)code.data[i]); i++)
            head->status = head->status * 10 + (unsigned)(code.data[i] - '0');
    if (head->status < 100)
        return error_set(err, EBADMSG, "the first line is not \"HTTP/1.1 STATUS REASON\"");
    head->reason = line;
    return 0;
}

static int parse_field(struct span line, struct http_head *head, struct error *err)
{
    struct span value = line;
    struct span name;
    if (!span_split(&value, ':', &name) || name.size == line.size || !is_token(name) ||
        !consists_of(value, is_text_byte))
        return error_set(err, EBADMSG, "header %zu is not \"Name: value\" on one line",
                         head->field_count + 1);
    if (head->field_count == HTTP_HEAD_MAX_FIELDS)
        return error_set(err, EMSGSIZE, "there are more than %d headers", HTTP_HEAD_MAX_FIELDS);
    head->fields[head->field_count++] = (struct http_field){name, span_trim(value)};
    return 0;
}

static int parse(struct span text, start_line_parser *parse_start, bool needs_cr,
                 struct http_head *head, struct error *err)
{
    *head = (struct http_head){0};
    size_t limit = text.size < HTTP_HEAD_MAX_SIZE ? text.size : HTTP_HEAD_MAX_SIZE;
    for (size_t at = 0; at < limit;) {
        const char *end = memchr(text.data + at, '\n', limit - at);
        if (!end)
            break;
        struct span line = {text.data + at, (size_t)(end - text.data) - at};
        bool is_first = at == 0;
        at += line.size + 1;
        if (span_ends_with_any_case(line, "\r"))
            line.size--;
        else if (needs_cr)
            return error_set(err, EBADMSG, "a line ends in LF instead of CRLF");
        if (!is_first && line.size == 0)
            return (int)at;
        if ((is_first ? parse_start : parse_field)(line, head, err) < 0)
            return error_result(err);
    }
    if (limit == HTTP_HEAD_MAX_SIZE)
        return error_set(err, EMSGSIZE, "the headers are larger than %zu KiB", limit / KIB);
    return 0;
}

int http_head_parse_request(struct span text, struct http_head *out, struct error *err)
{
    /* Not left to the end of the line, which a TLS handshake may never reach. */
    if (text.size > 0 && !is_token_byte((unsigned char)text.data[0]))
        return error_set(err, EBADMSG, "it does not start with a method; this port has no TLS");
    return parse(text, parse_request_line, true, out, err);
}

int http_head_parse_response(struct span text, struct http_head *out, struct error *err)
{
    return parse(text, parse_status_line, false, out, err);
}

size_t http_head_count(const struct http_head *head, const char *name)
{
    size_t count = 0;
    for (size_t i = 0; i < head->field_count; i++)
        count += span_is_any_case(head->fields[i].name, name);
    return count;
}

struct span http_head_get(const struct http_head *head, const char *name)
{
    for (size_t i = 0; i < head->field_count; i++)
        if (span_is_any_case(head->fields[i].name, name))
            return head->fields[i].value;
    return (struct span){0};
}

bool http_head_lists(const struct http_head *head, const char *name, struct span item)
{
    for (size_t i = 0; i < head->field_count; i++)
        if (span_is_any_case(head->fields[i].name, name) &&
            span_list_has(head->fields[i].value, ',', item))
            return true;
    return false;
}
