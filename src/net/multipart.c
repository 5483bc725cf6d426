#include "net/multipart.h"

#include <string.h>

#include "base/memory.h"

#define MAX_BOUNDARY 70

/* Browsers and httpx write a quote as %22, and older clients put a backslash before it. */
static bool take_quoted(struct span *rest, struct buffer *out)
{
    static const char *const escapes[][2] = {
        {"\\\"", "\""}, {"\\\\", "\\"}, {"%22", "\""}, {"%0D", "\r"}, {"%0A", "\n"}};
    for (*rest = span_from(*rest, 1); rest->size > 0 && rest->data[0] != '"';) {
        size_t i = 0;
        while (i < COUNT(escapes) && !span_starts_with(*rest, escapes[i][0]))
            i++;
        buffer_add(out, i < COUNT(escapes) ? escapes[i][1] : rest->data, 1);
        *rest = span_from(*rest, i < COUNT(escapes) ? strlen(escapes[i][0]) : 1);
    }
    struct span closing;
    return span_split(rest, ';', &closing) && span_is(span_trim(closing), "\"");
}

/* Of a value such as `form-data; name="a"`. *out stays NULL if it has no such parameter. */
static bool read_parameter(struct span header, const char *wanted, char **out)
{
    struct span word;
    (void)span_split(&header, ';', &word);
    for (struct span name; span_split(&header, '=', &name);) {
        AUTO(buffer_drop) struct buffer value = {0};
        header = span_trim(header);
        if (!span_starts_with(header, "\"")) {
            if (span_split(&header, ';', &word))
                buffer_add_span(&value, span_trim(word));
        } else if (!take_quoted(&header, &value)) {
            return false;
        }
        if (!span_is_any_case(span_trim(name), wanted))
            continue;
        if (*out || span_has_nul(buffer_span(&value)))
            return false;
        *out = span_copy(buffer_span(&value));
    }
    return true;
}

bool multipart_is_form(struct span content_type)
{
    struct span type;
    return span_split(&content_type, ';', &type) &&
           span_is_any_case(span_trim(type), "multipart/form-data");
}

int multipart_open(struct multipart *form, struct span content_type, struct error *err)
{
    AUTO(string_drop) char *boundary = NULL;
    if (!multipart_is_form(content_type) || !read_parameter(content_type, "boundary", &boundary) ||
        !boundary || !boundary[0] || strlen(boundary) > MAX_BOUNDARY || strpbrk(boundary, "\r\n"))
        return error_set(err, EBADMSG,
                         "the Content-Type must be multipart/form-data, with a boundary of 1 to %d "
                         "characters",
                         MAX_BOUNDARY);
    *form = (struct multipart){0};
    buffer_printf(&form->delimiter, "\r\n--%s", boundary);
    /* So that the first delimiter looks like the others. */
    buffer_add_text(&form->input, "\r\n");
    return 0;
}

void multipart_drop(struct multipart *form)
{
    string_drop(&form->name);
    string_drop(&form->filename);
    buffer_drop(&form->delimiter);
    buffer_drop(&form->input);
}

void multipart_feed(struct multipart *form, struct span bytes)
{
    if (form->stage == FORM_DONE)
        return;
    buffer_consume(&form->input, form->taken);
    form->taken = 0;
    buffer_add_span(&form->input, bytes);
}

static struct span unread(const struct multipart *form)
{
    return span_from(buffer_span(&form->input), form->taken);
}

/* Takes what cannot be part of a delimiter. If that is nothing, takes a delimiter that is there. */
static struct span take_content(struct multipart *form)
{
    struct span rest = unread(form);
    size_t size = form->delimiter.size;
    const char *found = memmem(rest.data, rest.size, form->delimiter.data, size);
    rest.size = found ? (size_t)(found - rest.data) : rest.size < size ? 0 : rest.size - size + 1;
    form->taken += rest.size;
    if (found == rest.data) {
        form->taken += size;
        form->stage = FORM_DELIMITER;
    }
    return rest;
}

static int skip_preamble(struct multipart *form, struct error *err)
{
    for (size_t size = 1; size > 0; form->preamble_size += size)
        size = take_content(form).size;
    return form->preamble_size <= MULTIPART_MAX_HEAD
               ? 0
               : error_set(err, EBADMSG, "the body does not start with the form's boundary");
}

static int read_head(struct multipart *form, struct span head, struct error *err)
{
    string_drop(&form->name);
    string_drop(&form->filename);
    struct span line = {0};
    if (span_split(&head, '\n', &line) && span_trim(line).size > 0)
        return error_set(err, EBADMSG, "the form's boundary occurs in its content; choose another");
    for (struct span name; span_split(&head, '\n', &line);)
        if (span_split(&line, ':', &name) && span_is_any_case(name, "Content-Disposition") &&
            !(read_parameter(line, "name", &form->name) &&
              read_parameter(line, "filename", &form->filename)))
            return error_set(err, EBADMSG, "a part's Content-Disposition is malformed");
    if (!form->name)
        return error_set(err, EBADMSG, "a part has no Content-Disposition with a name");
    form->stage = FORM_CONTENT;
    return MULTIPART_PART;
}

/* The head is taken to begin with the rest of the delimiter's line. */
static int take_head(struct multipart *form, struct error *err)
{
    struct span rest = unread(form);
    size_t limit = rest.size < MULTIPART_MAX_HEAD ? rest.size : MULTIPART_MAX_HEAD;
    const char *end = memmem(rest.data, limit, "\r\n\r\n", 4);
    if (!end && limit == MULTIPART_MAX_HEAD)
        return error_set(err, EBADMSG, "a part's headers are larger than %zu KiB", limit / KIB);
    if (!end)
        return MULTIPART_MORE;
    rest.size = (size_t)(end - rest.data);
    form->taken += rest.size + 4;
    return read_head(form, rest, err);
}

int multipart_next(struct multipart *form, struct span *data, struct error *err)
{
    if (form->stage == FORM_PREAMBLE && skip_preamble(form, err) < 0)
        return error_result(err);
    if (form->stage == FORM_DELIMITER && unread(form).size >= 2)
        form->stage = span_starts_with(unread(form), "--") ? FORM_DONE : FORM_HEAD;
    if (form->stage == FORM_HEAD)
        return take_head(form, err);
    if (form->stage != FORM_CONTENT)
        return form->stage == FORM_DONE ? MULTIPART_END : MULTIPART_MORE;
    *data = take_content(form);
    return data->size > 0                ? MULTIPART_DATA
           : form->stage == FORM_CONTENT ? MULTIPART_MORE
                                         : MULTIPART_PART_END;
}
