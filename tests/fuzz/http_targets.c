/* HTTP/1, and what travels on it. */
#include "agent/model/wire.h"
#include "api/e2b/upload_body.h"
#include "api/e2b/wire.h"
#include "api/ports/heads.h"
#include "api/ports/site.h"
#include "base/utf8.h"
#include "fuzz.h"
#include "net/http_framing.h"
#include "net/websocket.h"

#include <string.h>

/* Whatever Hutch passes on must read as one head, with the same framing. */
static void prove_passed_head(const struct buffer *text, bool is_request,
                              const struct http_framing *framing)
{
    struct http_head head;
    struct http_framing again;
    struct error err;
    int size = (is_request ? http_head_parse_request : http_head_parse_response)(buffer_span(text),
                                                                                 &head, &err);
    if (size == -EMSGSIZE)
        return;
    PROVE(size == (int)text->size && http_framing_of(&head, &again, &err) == 0);
    PROVE(!is_request || (again.kind == framing->kind && again.left == framing->left));
}

static bool fuzz_port_request(struct span input)
{
    static const struct port_secrets secrets = {
        .key = "the-key", .token = "the-token", .token_for_all = "the-token-for-all"};
    AUTO(buffer_drop) struct buffer passed = {0};
    AUTO(buffer_drop) struct buffer id = {0};
    struct http_head head;
    struct http_framing framing;
    struct error err;
    int size = http_head_parse_request(input, &head, &err);
    if (size <= 0 || http_framing_of(&head, &framing, &err) < 0)
        return false;
    struct port_site site = {.domain = span_of("localhost"), .port = 9386};
    (void)port_site_read_host(&site, http_head_get(&head, "Host"), &id);
    (void)port_credential_of(&head, secrets);
    port_write_request(&head, &framing, secrets, &passed);
    prove_passed_head(&passed, true, &framing);

    PROVE(http_head_parse_request((struct span){input.data, size - 1}, &head, &err) == 0);
    if (http_head_parse_request(buffer_span(&passed), &head, &err) > 0)
        PROVE(port_credential_of(&head, secrets) == CREDENTIAL_NONE);
    return true;
}

static bool fuzz_port_response(struct span input)
{
    AUTO(buffer_drop) struct buffer passed = {0};
    struct http_head head;
    struct http_framing framing;
    struct error err;
    if (http_head_parse_response(input, &head, &err) <= 0 ||
        http_framing_of(&head, &framing, &err) < 0)
        return false;
    port_write_response(&head, &framing, &passed);
    prove_passed_head(&passed, false, &framing);
    return true;
}

static bool pass_chunks(struct span stream, struct cutter cutter, bool unwraps, struct buffer *out)
{
    AUTO(buffer_drop) struct buffer waiting = {0};
    struct http_framing framing = {.kind = FRAMING_CHUNKED, .unwraps = unwraps};
    for (struct span piece; cutter_next(&cutter, &stream, &piece);) {
        buffer_add_span(&waiting, piece);
        struct span rest = buffer_span(&waiting);
        if (http_framing_pass(&framing, &rest, out, &(struct error){0}) < 0)
            return false;
        buffer_consume(&waiting, waiting.size - rest.size);
    }
    return http_framing_is_done(&framing);
}

static bool fuzz_chunks(struct span input)
{
    AUTO(buffer_drop) struct buffer body = {0};
    AUTO(buffer_drop) struct buffer passed = {0};
    AUTO(buffer_drop) struct buffer passed_body = {0};
    bool accepted = pass_chunks(input, (struct cutter){0}, true, &body);
    PROVE(pass_chunks(input, cutter_for(input), false, &passed) == accepted);
    PROVE(pass_chunks(buffer_span(&passed), (struct cutter){0}, true, &passed_body) == accepted);
    if (accepted)
        prove_same(&body, &passed_body);
    return accepted;
}

static bool read_model_requests(struct span stream, struct cutter cutter, struct buffer *found)
{
    AUTO(wire_reader_drop) struct wire_reader reader = {0};
    int result = 0;
    for (struct span piece; result == 0 && cutter_next(&cutter, &stream, &piece);) {
        buffer_add_span(&reader.input, piece);
        for (; (result = wire_read(&reader, &(struct error){0})) > 0; wire_next(&reader)) {
            buffer_printf(found, "%s %s %d\n", buffer_text(&reader.method),
                          buffer_text(&reader.path), reader.closes);
            buffer_add_span(found, buffer_span(&reader.options));
            buffer_add_span(found, buffer_span(&reader.body));
        }
    }
    return found->size > 0;
}

static bool fuzz_model_wire(struct span input)
{
    return prove_cuts_harmless(input, read_model_requests);
}

/* The first two parts are the Content-Type and the Content-Encoding. */
static bool read_upload(struct span stream, struct cutter cutter, struct buffer *found)
{
    AUTO(upload_body_drop) struct upload_body body = {0};
    struct error err;
    struct span type = take_part(&stream);
    if (upload_body_open(&body, type, take_part(&stream), &err) < 0)
        return false;
    for (;;) {
        struct span data;
        int piece = upload_body_next(&body, &data, &err);
        if (piece < 0 || piece == MULTIPART_END)
            return piece == MULTIPART_END;
        if (piece == MULTIPART_DATA) {
            PROVE(data.size > 0);
            buffer_add_span(found, data);
        } else if (piece != MULTIPART_MORE) {
            buffer_printf(found, "<%d %s %s>", piece, body.form.name ?: "",
                          body.form.filename ?: "");
        } else if (cutter_next(&cutter, &stream, &data)) {
            upload_body_feed(&body, data);
        } else {
            upload_body_end(&body);
        }
    }
}

static bool fuzz_upload(struct span input)
{
    return prove_cuts_harmless(input, read_upload);
}

/* Writes each message again, as one frame. */
static bool read_frames(struct span stream, struct cutter cutter, bool masked, struct buffer *found)
{
    AUTO(websocket_reader_drop) struct websocket_reader reader = {.masked = masked};
    int result = 0;
    for (struct span piece; result == 0 && cutter_next(&cutter, &stream, &piece);) {
        buffer_add_span(&reader.inbox, piece);
        for (struct websocket_message next; (result = websocket_next(&reader, &next)) > 0;) {
            PROVE(next.opcode != WEBSOCKET_TEXT || utf8_is_valid(next.payload));
            websocket_add_frame(found, next.opcode, next.payload, false);
        }
    }
    return found->size > 0;
}

static bool read_frames_of_either_end(struct span stream, struct cutter cutter,
                                      struct buffer *found)
{
    AUTO(buffer_drop) struct buffer again = {0};
    bool accepted = read_frames(stream, cutter, stream.size > 1 && stream.data[1] & 0x80, found);
    (void)read_frames(buffer_span(found), cutter, false, &again);
    prove_same(found, &again);
    return accepted;
}

static bool fuzz_websocket(struct span input)
{
    return prove_cuts_harmless(input, read_frames_of_either_end);
}

static bool fuzz_e2b_wire(struct span input)
{
    AUTO(buffer_drop) struct buffer out = {0};
    struct span rest = input;
    for (struct span message; connect_frame_next(&rest, &message, &(struct error){0}) > 0;)
        connect_frame_add(&out, CONNECT_MESSAGE, message);
    PROVE(span_equals(buffer_span(&out), (struct span){input.data, out.size}));
    return out.size > 0 || e2b_read_basic_user(input, &out) ||
           e2b_read_time(input, &(uint64_t){0}) || e2b_read_metadata_filter(input, &out);
}

const struct target http_targets[] = {
    {"port_request", fuzz_port_request},
    {"port_response", fuzz_port_response},
    {"chunks", fuzz_chunks},
    {"model_wire", fuzz_model_wire},
    {"upload", fuzz_upload},
    {"websocket", fuzz_websocket},
    {"e2b_wire", fuzz_e2b_wire},
    {0},
};
