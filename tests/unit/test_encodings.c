#include "base/base64.h"
#include "base/utf8.h"
#include "guest/protocol.h"
#include "unit.h"

TEST(base64_round_trips)
{
    const char *pairs[][2] = {
        {"", ""}, {"h", "aA=="}, {"hu", "aHU="}, {"hut", "aHV0"}, {"\xFF\xFE\xFD!", "//79IQ=="}};
    for (size_t i = 0; i < COUNT(pairs); i++) {
        AUTO(buffer_drop) struct buffer text = {0};
        AUTO(buffer_drop) struct buffer bytes = {0};
        base64_encode(&text, span_of(pairs[i][0]));
        assert_text(&text, pairs[i][1]);
        assert_true(base64_decode(&bytes, buffer_span(&text)));
        assert_text(&bytes, pairs[i][0]);
    }
}

TEST(base64_refuses_other_forms)
{
    const char *bad[] = {"aA", "a===", "====", "aA==aA==", "aHV\n", "__79"};
    AUTO(buffer_drop) struct buffer bytes = {0};
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_false(base64_decode(&bytes, span_of(bad[i])));
    assert_text(&bytes, "");
}

TEST(every_code_point_round_trips)
{
    AUTO(buffer_drop) struct buffer text = {0};
    for (uint32_t code_point = 0; code_point <= 0x110000; code_point++) {
        buffer_truncate(&text, 0);
        utf8_add(&text, code_point);
        bool exists = code_point < 0xD800 || (code_point > 0xDFFF && code_point <= 0x10FFFF);
        assert_int_equal(utf8_is_valid(buffer_span(&text)), exists);
    }
}

TEST(a_split_character_is_held_back)
{
    assert_int_equal(utf8_complete_size(span_of("a\xF0\x9F\x98")), 1);
    assert_int_equal(utf8_complete_size(span_of("a\xF0\x9F\x98\x80")), 5);
    assert_int_equal(utf8_complete_size(span_of("a\xFF")), 2);
}

TEST(a_long_payload_becomes_several_frames)
{
    static char payload[FRAME_MAX_PAYLOAD + 5];
    AUTO(buffer_drop) struct buffer wire = {0};
    frame_add(&wire, FRAME_STDIN, (struct span){payload, sizeof payload});
    struct span cut_short = {wire.data, wire.size - 1};
    struct frame frame;
    assert_int_equal(frame_next(&cut_short, &frame), 1);
    assert_int_equal(frame.payload.size, FRAME_MAX_PAYLOAD);
    assert_int_equal(frame_next(&cut_short, &frame), 0);
    cut_short.size++;
    assert_int_equal(frame_next(&cut_short, &frame), 1);
    assert_int_equal(frame.payload.size, 5);
}

TEST(an_oversized_frame_is_refused_at_its_header)
{
    struct frame_header header = {.type = FRAME_STDOUT, .size = FRAME_MAX_PAYLOAD + 1};
    struct span wire = {(const char *)&header, sizeof header};
    assert_int_equal(frame_next(&wire, &(struct frame){0}), -1);
}

RUN_TESTS(cmocka_unit_test(base64_round_trips), cmocka_unit_test(base64_refuses_other_forms),
          cmocka_unit_test(every_code_point_round_trips),
          cmocka_unit_test(a_split_character_is_held_back),
          cmocka_unit_test(a_long_payload_becomes_several_frames),
          cmocka_unit_test(an_oversized_frame_is_refused_at_its_header))
