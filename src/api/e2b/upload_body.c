#include "api/e2b/upload_body.h"

#include <stdlib.h>
#define ZLIB_CONST
#include <zlib.h>

#include "base/memory.h"

#define INFLATED_PIECE (64 * KIB)
#define GZIP_ONLY (16 + MAX_WBITS)

int upload_body_open(struct upload_body *body, struct span content_type, struct span encoding,
                     struct error *err)
{
    *body = (struct upload_body){.is_form = multipart_is_form(content_type)};
    bool is_gzip = span_is_any_case(encoding, "gzip") && !body->is_form;
    if (!is_gzip && encoding.size > 0 && !span_is_any_case(encoding, "identity"))
        return error_set(err, ENOTSUP,
                         "Content-Encoding \"%.*s\" is not supported here; send none, or gzip "
                         "with application/octet-stream",
                         SPAN_FORMAT(encoding));
    if (is_gzip && inflateInit2(body->inflater = NEW(z_stream), GZIP_ONLY) != Z_OK)
        abort();
    return body->is_form ? multipart_open(&body->form, content_type, err) : 0;
}

void upload_body_drop(struct upload_body *body)
{
    if (body->inflater)
        (void)inflateEnd(body->inflater);
    free(body->inflater);
    multipart_drop(&body->form);
    buffer_drop(&body->input);
    buffer_drop(&body->inflated);
    *body = (struct upload_body){0};
}

void upload_body_feed(struct upload_body *body, struct span bytes)
{
    if (body->is_form) {
        multipart_feed(&body->form, bytes);
        return;
    }
    buffer_consume(&body->input, body->taken);
    body->taken = 0;
    buffer_add_span(&body->input, bytes);
}

void upload_body_end(struct upload_body *body)
{
    body->has_ended = true;
}

/* *data is empty only once the input is used up. A file may be several gzip members. */
static int inflate_some(struct upload_body *body, struct span *data, struct error *err)
{
    z_stream *stream = body->inflater;
    char *room = buffer_reserve(&body->inflated, INFLATED_PIECE);
    *data = (struct span){room, 0};
    do {
        struct span rest = span_from(buffer_span(&body->input), body->taken);
        if (body->member_is_whole && rest.size == 0)
            break;
        if (body->member_is_whole)
            (void)inflateReset(stream);
        stream->next_in = (const Bytef *)rest.data;
        stream->avail_in = (uInt)rest.size;
        stream->next_out = (Bytef *)room;
        stream->avail_out = INFLATED_PIECE;
        int result = inflate(stream, Z_NO_FLUSH);
        if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
            return error_set(err, EBADMSG, "the body is not gzip: %s", stream->msg ?: "damaged");
        body->member_is_whole = result == Z_STREAM_END;
        body->taken += rest.size - stream->avail_in;
        data->size = INFLATED_PIECE - stream->avail_out;
    } while (data->size == 0 && body->taken < body->input.size);
    return 0;
}

static int next_of_one_file(struct upload_body *body, struct span *data, struct error *err)
{
    if (body->stage == UPLOAD_DONE)
        return MULTIPART_END;
    if (body->stage == UPLOAD_UNBEGUN) {
        body->stage = UPLOAD_CONTENT;
        return MULTIPART_PART;
    }
    if (!body->inflater) {
        *data = span_from(buffer_span(&body->input), body->taken);
        body->taken = body->input.size;
    } else if (inflate_some(body, data, err) < 0) {
        return error_result(err);
    }
    if (data->size > 0)
        return MULTIPART_DATA;
    if (!body->has_ended || (body->inflater && !body->member_is_whole))
        return MULTIPART_MORE;
    body->stage = UPLOAD_DONE;
    return MULTIPART_PART_END;
}

int upload_body_next(struct upload_body *body, struct span *data, struct error *err)
{
    int piece =
        body->is_form ? multipart_next(&body->form, data, err) : next_of_one_file(body, data, err);
    if (piece == MULTIPART_MORE && body->has_ended)
        return error_set(err, EBADMSG, "the body ends in the middle of its %s; send it again",
                         body->is_form ? "form" : "gzip stream");
    return piece;
}
