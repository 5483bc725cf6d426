#include "api/e2b/results.h"
#include "api/e2b/upload_body.h"
#include "api/e2b/wire.h"
#include "base/json.h"
#include "unit.h"

#define ZLIB_CONST
#include <zlib.h>

#define ROUNDS 20000
#define BYTES(literal) ((struct span){literal, sizeof(literal) - 1})

static void assert_json(struct span text)
{
    struct span value;
    if (!json_check(text, &value, &(struct json_fault){0}))
        fail_msg("not JSON: %.*s", (int)text.size, text.data);
}

TEST(frames_are_taken_only_when_whole)
{
    AUTO(buffer_drop) struct buffer stream = {0};
    connect_frame_add(&stream, CONNECT_MESSAGE, span_of("{}"));
    assert_memory_equal(stream.data, "\0\0\0\0\2{}", 7);
    struct span message;
    struct error err;
    for (size_t size = 0; size <= stream.size; size++) {
        struct span rest = {stream.data, size};
        assert_int_equal(connect_frame_next(&rest, &message, &err), size == stream.size);
        assert_int_equal(rest.size, size == stream.size ? 0 : size);
    }
    assert_true(span_is(message, "{}"));
    assert_int_equal(connect_frame_next(&BYTES("\1\0\0\0\0"), &message, &err), -ENOTSUP);
    assert_int_equal(connect_frame_next(&BYTES("\2\0\0\0\0"), &message, &err), -EBADMSG);
    assert_int_equal(connect_frame_next(&BYTES("\0\xFF\xFF\xFF\xFF"), &message, &err), -E2BIG);
}

TEST(random_frames_stay_within_their_bytes)
{
    uint64_t seed = 1;
    unsigned found = 0;
    for (int round = 0; round < ROUNDS; round++) {
        size_t size = 1 + draw(&seed, 40);
        char *bytes = malloc(size);
        assert_non_null(bytes);
        for (size_t i = 0; i < size; i++)
            bytes[i] = (char)(draw(&seed, 4) ? 0 : draw(&seed, draw(&seed, 4) ? 8 : 256));
        struct error err;
        for (struct span rest = {bytes, size}, message;
             connect_frame_next(&rest, &message, &err) > 0; found++)
            assert_true(message.data >= bytes &&
                        message.data + message.size + rest.size == bytes + size);
        free(bytes);
    }
    assert_true(found > ROUNDS / 10);
}

TEST(a_metadata_filter_is_decoded_twice)
{
    AUTO(buffer_drop) struct buffer labels = {0};
    assert_true(e2b_read_metadata_filter(span_of("a%2520b=c%2526d%253D%252B&e=f+g&h="), &labels));
    assert_true(span_equals(buffer_span(&labels), BYTES("a b=c&d=+\0e=f g\0h=\0")));
    static const char *const wrong[] = {"a", "a=%", "a=%2", "a=%zz", "a=%2500", "a=%25g"};
    for (size_t i = 0; i < COUNT(wrong); i++)
        assert_false(e2b_read_metadata_filter(span_of(wrong[i]), &labels));
}

TEST(times_and_users_are_read)
{
    AUTO(buffer_drop) struct buffer user = {0};
    uint64_t us = 0;
    assert_true(e2b_read_time(span_of("2001-09-09T01:46:40Z"), &us));
    assert_int_equal(us, 1000000000000000);
    assert_true(e2b_read_time(span_of("2001-09-09T03:16:40.250000999+01:30"), &us));
    assert_int_equal(us, 1000000000250000);
    assert_false(e2b_read_time(span_of("2001-09-09T01:46:40"), &us));
    assert_true(e2b_read_basic_user(span_of("Basic cm9vdDo="), &user));
    assert_text(&user, "root");
    assert_false(e2b_read_basic_user(span_of("Basic cm9vdA=="), &user));
}

TEST(damaged_arguments_are_read_or_refused)
{
    uint64_t seed = 2;
    for (int round = 0; round < ROUNDS; round++) {
        AUTO(buffer_drop) struct buffer labels = {0};
        AUTO(buffer_drop) struct buffer user = {0};
        struct span filter = mutate(&seed, "a%2520b=c%2526d&e=%25C3%25A9");
        struct span time = mutate(&seed, "2001-09-09T03:16:40.250+01:30");
        struct span header = mutate(&seed, "Basic c29tZWJvZHk6");
        uint64_t us = 0;
        if (e2b_read_metadata_filter(filter, &labels))
            for (struct span rest = buffer_span(&labels), label; span_split(&rest, '\0', &label);)
                assert_true(span_contains(label, "="));
        if (e2b_read_time(time, &us))
            assert_true(us < 254000000000000000); /* the year 10000 */
        if (e2b_read_basic_user(header, &user))
            assert_null(strchr(buffer_text(&user), ':'));
        free((void *)filter.data);
        free((void *)time.data);
        free((void *)header.data);
    }
}

static void add_gzip(struct buffer *out, struct span bytes)
{
    z_stream stream = {.next_in = (const Bytef *)bytes.data, .avail_in = (uInt)bytes.size};
    assert_int_equal(deflateInit2(&stream, 1, Z_DEFLATED, 16 + MAX_WBITS, 1, 0), Z_OK);
    stream.avail_out = (uInt)deflateBound(&stream, bytes.size) + 64;
    stream.next_out = (Bytef *)buffer_reserve(out, stream.avail_out);
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    buffer_commit(out, stream.total_out);
    assert_int_equal(deflateEnd(&stream), Z_OK);
}

/* Feeds it in pieces of random sizes, and returns MULTIPART_END or the failure. */
static int read_gzip(uint64_t *seed, struct span sent, struct buffer *out)
{
    AUTO(upload_body_drop) struct upload_body body;
    struct error err;
    assert_int_equal(upload_body_open(&body, span_of(""), span_of("gzip"), &err), 0);
    for (;;) {
        struct span data;
        int piece = upload_body_next(&body, &data, &err);
        if (piece < 0 || piece == MULTIPART_END)
            return piece;
        if (piece == MULTIPART_DATA) {
            assert_in_range(data.size, 1, 64 * KIB);
            buffer_add_span(out, data);
        } else if (piece == MULTIPART_MORE && sent.size == 0) {
            upload_body_end(&body);
        } else if (piece == MULTIPART_MORE) {
            size_t size = 1 + draw(seed, sent.size);
            upload_body_feed(&body, (struct span){sent.data, size});
            sent = span_from(sent, size);
        }
    }
}

TEST(gzip_comes_out_whole_or_is_refused)
{
    uint64_t seed = 3;
    AUTO(buffer_drop) struct buffer content = {0};
    AUTO(buffer_drop) struct buffer packed = {0};
    while (content.size < 150 * KIB)
        buffer_add_text(&content, draw(&seed, 200) ? "the same again " : "news ");
    add_gzip(&packed, (struct span){content.data, 100});
    size_t first_member_size = packed.size;
    add_gzip(&packed, span_from(buffer_span(&content), 100));
    for (int round = 0; round < 600; round++) {
        AUTO(buffer_drop) struct buffer sent = {0};
        AUTO(buffer_drop) struct buffer read = {0};
        size_t at = draw(&seed, packed.size);
        buffer_add(&sent, packed.data, round % 3 == 1 ? at : packed.size);
        if (round % 3 == 2)
            sent.data[at] = (char)draw(&seed, 256);
        int result = read_gzip(&seed, buffer_span(&sent), &read);
        if (result < 0)
            assert_true(result == -EBADMSG && round % 3 > 0);
        else if (sent.size != first_member_size)
            assert_true(span_equals(buffer_span(&read), buffer_span(&content)));
    }
}

#define BUNDLE                                                                                     \
    "{\"text/plain\":\"'a'\",\"x/y\":[1],\"application/vnd.hutch.table+json\":"                    \
    "{\"columns\":[\"a\",7],\"data\":[[1,2],[3]],\"total_rows\":9}}"

TEST(a_bundle_becomes_a_result)
{
    AUTO(buffer_drop) struct buffer line = {0};
    e2b_write_result(&line, span_of(BUNDLE), true);
    assert_text(&line, "{\"type\":\"result\",\"is_main_result\":true,"
                       "\"data\":{\"a\":[1,3],\"7\":[2,null]},\"text\":\"a\","
                       "\"extra\":{\"data_is_truncated\":true,\"x/y\":[1]}}");
}

TEST(a_table_of_empty_rows_does_not_swell)
{
    AUTO(buffer_drop) struct buffer bundle = {0};
    AUTO(buffer_drop) struct buffer line = {0};
    buffer_add_text(&bundle, "{\"application/vnd.hutch.table+json\":{\"columns\":[");
    for (int i = 0; i < 2000; i++)
        buffer_add_text(&bundle, i == 1000 ? "0],\"data\":[" : "0,");
    buffer_add_text(&bundle, "0]}}");
    e2b_write_result(&line, buffer_span(&bundle), false);
    assert_json(buffer_span(&line));
    assert_true(line.size < 3 * bundle.size);
}

TEST(any_bundle_becomes_one_line_of_json)
{
    uint64_t seed = 4;
    for (int round = 0; round < ROUNDS; round++) {
        AUTO(buffer_drop) struct buffer result = {0};
        struct span text = mutate(&seed, BUNDLE);
        struct span bundle;
        if (json_check(text, &bundle, &(struct json_fault){0}) &&
            json_type_of(bundle) == JSON_IS_OBJECT) {
            e2b_write_result(&result, bundle, round % 2);
            assert_json(buffer_span(&result));
            assert_null(strchr(result.data, '\n'));
        }
        free((void *)text.data);
    }
}

RUN_TESTS(cmocka_unit_test(frames_are_taken_only_when_whole),
          cmocka_unit_test(random_frames_stay_within_their_bytes),
          cmocka_unit_test(a_metadata_filter_is_decoded_twice),
          cmocka_unit_test(times_and_users_are_read),
          cmocka_unit_test(damaged_arguments_are_read_or_refused),
          cmocka_unit_test(gzip_comes_out_whole_or_is_refused),
          cmocka_unit_test(a_bundle_becomes_a_result),
          cmocka_unit_test(a_table_of_empty_rows_does_not_swell),
          cmocka_unit_test(any_bundle_becomes_one_line_of_json))
