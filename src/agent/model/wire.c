#include "agent/model/wire.h"

#include "base/json.h"

static int read_head(struct wire_reader *reader, struct span *input, struct error *err)
{
    struct http_head head;
    int size = http_head_parse_request(*input, &head, err);
    if (size <= 0)
        return size;
    if (http_framing_of(&head, &reader->framing, err) < 0)
        return error_result(err);
    reader->framing.unwraps = true;
    reader->has_head = true;
    reader->is_1_0 = head.is_1_0;
    reader->closes = head.is_1_0 || http_head_lists(&head, "Connection", span_of("close"));
    reader->owes_continue =
        !head.is_1_0 && http_head_lists(&head, "Expect", span_of("100-continue"));
    struct span path = {0};
    (void)span_split(&head.target, '?', &path);
    buffer_add_span(&reader->method, head.method);
    buffer_add_span(&reader->path, path);
    for (const struct http_field *field = head.fields; field < head.fields + head.field_count;
         field++)
        if (span_list_has(span_of("anthropic-version anthropic-beta openai-beta"), ' ',
                          field->name))
            buffer_printf(&reader->options, "%.*s: %.*s%c", (int)field->name.size, field->name.data,
                          (int)field->value.size, field->value.data, 0);
    *input = span_from(*input, (size_t)size);
    return 0;
}

int wire_read(struct wire_reader *reader, struct error *err)
{
    struct span input = buffer_span(&reader->input);
    if (!reader->has_head && read_head(reader, &input, err) < 0)
        return error_result(err);
    if (!reader->has_head)
        return 0;
    if (http_framing_pass(&reader->framing, &input, &reader->body, err) < 0)
        return error_result(err);
    buffer_consume(&reader->input, reader->input.size - input.size);
    if (reader->body.size + reader->framing.left > WIRE_MAX_BODY)
        return error_set(err, EFBIG, "the request is larger than %zu MiB; send a shorter one",
                         WIRE_MAX_BODY / MIB);
    return http_framing_is_done(&reader->framing);
}

void wire_next(struct wire_reader *reader)
{
    struct buffer input = reader->input.size > 0 ? buffer_take(&reader->input) : (struct buffer){0};
    wire_reader_drop(reader);
    reader->input = input;
}

void wire_reader_drop(struct wire_reader *reader)
{
    buffer_drop(&reader->input);
    buffer_drop(&reader->method);
    buffer_drop(&reader->path);
    buffer_drop(&reader->options);
    buffer_drop(&reader->body);
    *reader = (struct wire_reader){0};
}

bool wire_is(const struct wire_reader *reader, const char *method, const char *path)
{
    return span_is(buffer_span(&reader->method), method) &&
           span_is(buffer_span(&reader->path), path);
}

static void begin_head(struct buffer *out, const struct wire_reader *request, unsigned status,
                       const char *type)
{
    buffer_printf(out, "HTTP/1.1 %u %s\r\nContent-Type: %s\r\n%s", status,
                  status < 300 ? "OK" : "Error", type,
                  request->closes ? "Connection: close\r\n" : "");
}

void wire_write_reply(struct buffer *out, const struct wire_reader *request,
                      struct wire_reply reply)
{
    begin_head(out, request, reply.status, reply.type ?: "application/json");
    buffer_printf(out, "%sContent-Length: %zu\r\n\r\n", reply.headers ?: "", reply.body.size);
    if (!span_is(buffer_span(&request->method), "HEAD"))
        buffer_add_span(out, reply.body);
}

void wire_begin_stream(struct buffer *out, const struct wire_reader *request)
{
    begin_head(out, request, 200, "text/event-stream");
    buffer_add_text(out, request->is_1_0 ? "\r\n" : "Transfer-Encoding: chunked\r\n\r\n");
}

void wire_write_piece(struct buffer *out, const struct wire_reader *request, struct span piece)
{
    if (!request->is_1_0)
        buffer_printf(out, "%zx\r\n", piece.size);
    buffer_add_span(out, piece);
    if (!request->is_1_0)
        buffer_add_text(out, "\r\n");
}

struct wire_fault wire_fault_of(const struct error *err)
{
    if (err->code == EFBIG)
        return (struct wire_fault){413, "request_too_large", err->text, true};
    return (struct wire_fault){err->code == EMSGSIZE ? 431 : 400, "invalid_request", err->text,
                               true};
}

void wire_write_fault_body(struct buffer *out, struct wire_fault fault)
{
    buffer_add_text(out, "{\"type\":\"error\",\"error\":{");
    json_write_text_member(out, "message", fault.message);
    json_write_text_member(out, "type",
                           fault.status >= 500   ? "api_error"
                           : fault.status != 429 ? "invalid_request_error"
                           : fault.is_final      ? "insufficient_quota"
                                                 : "rate_limit_error");
    json_write_text_member(out, "code", fault.code);
    buffer_add_text(out, "}}");
}

void wire_write_fault(struct buffer *out, const struct wire_reader *request,
                      struct wire_fault fault)
{
    AUTO(buffer_drop) struct buffer body = {0};
    wire_write_fault_body(&body, fault);
    wire_write_reply(out, request,
                     (struct wire_reply){.status = fault.status,
                                         .headers = fault.is_final ? "x-should-retry: false\r\n"
                                                    : fault.status == 503 ? "Retry-After: 1\r\n"
                                                                          : NULL,
                                         .body = buffer_span(&body)});
}
