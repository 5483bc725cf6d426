#include "agent/model/stream_in.h"
#include "agent/model/upstream.h"
#include "unit.h"

#define ROUNDS 5000

static const char *const responses[API_COUNT] = {
    "{\"object\":\"chat.completion\",\"id\":\"c\",\"choices\":[{\"index\":0,\"message\":{\"role\":"
    "\"assistant\",\"content\":\"a\\nb\",\"tool_calls\":[{\"id\":\"1\",\"function\":{\"name\":"
    "\"f\",\"arguments\":\"{}\"}}]},\"finish_reason\":\"stop\"}],\"usage\":{\"prompt_tokens\":1}}",
    "{\"status\":\"completed\",\"output\":[{\"type\":\"message\",\"id\":\"m\",\"content\":[{"
    "\"text\":\"a\"}]},{\"type\":\"function_call\",\"arguments\":\"{}\"}]}",
    "{\"content\":[{\"thinking\":\"hm\",\"signature\":\"s\",\"type\":\"thinking\"},{\"text\":\"a\","
    "\"type\":\"text\"},{\"input\":{\"a\":[1]},\"type\":\"tool_use\"}],\"stop_reason\":\"end\","
    "\"usage\":{\"output_tokens\":2}}",
};

static const char request[] = "POST /v1/messages?beta=true HTTP/1.1\r\nAnthropic-Beta: b\r\n"
                              "Transfer-Encoding: chunked\r\n\r\n"
                              "3;x\r\n{\"a\r\n5\r\n\": 1}\r\n0\r\nT: v\r\n\r\nGET";

static struct span take(struct span *rest, size_t most)
{
    struct span piece = {rest->data, rest->size < most ? rest->size : most};
    *rest = span_from(*rest, piece.size);
    return piece;
}

static struct buffer events_of(enum model_api api, struct span response)
{
    struct buffer events = {0};
    response_write_events(&events, &(struct call_form){.api = api, .wants_usage = true}, response);
    return events;
}

static struct buffer merge(enum model_api api, struct span events, size_t step)
{
    AUTO(stream_reader_drop) struct stream_reader reader = {.api = api};
    AUTO(buffer_drop) struct buffer passed = {0};
    struct buffer merged = {0};
    for (struct span rest = events; rest.size > 0;)
        assert_int_equal(stream_read(&reader, take(&rest, step), &passed, &(struct error){0}), 0);
    assert_true(span_equals(buffer_span(&passed), (struct span){events.data, passed.size}));
    stream_write_response(&reader, &merged);
    return merged;
}

static bool is_json(struct span text)
{
    return json_check(text, &(struct span){0}, &(struct json_fault){0});
}

static void assert_same_value(struct span left, struct span right)
{
    assert_int_equal(json_type_of(left), json_type_of(right));
    if (json_type_of(left) == JSON_IS_OBJECT) {
        for (struct span key, value; json_next_member(&left, &key, &value);) {
            char *name = json_copy_string(key);
            assert_same_value(value, json_get(right, name));
            free(name);
        }
    } else if (json_type_of(left) == JSON_IS_ARRAY) {
        for (struct span one, other; json_next_element(&left, &one);) {
            assert_true(json_next_element(&right, &other));
            assert_same_value(one, other);
        }
    } else {
        assert_true(span_equals(left, right));
    }
}

TEST(a_response_made_into_a_stream_merges_back)
{
    for (enum model_api api = 0; api < API_COUNT; api++) {
        AUTO(buffer_drop) struct buffer events = events_of(api, span_of(responses[api]));
        AUTO(buffer_drop) struct buffer merged = merge(api, buffer_span(&events), 1);
        assert_same_value(span_of(responses[api]), buffer_span(&merged));
    }
}

TEST(any_response_streams_and_merges_as_json)
{
    uint64_t seed = 1;
    for (size_t round = 0; round < ROUNDS; round++) {
        enum model_api api = draw(&seed, API_COUNT);
        struct span text = mutate(&seed, responses[draw(&seed, API_COUNT)]);
        struct span response;
        if (json_check(text, &response, &(struct json_fault){0})) {
            AUTO(buffer_drop) struct buffer events = events_of(api, response);
            for (struct span rest = buffer_span(&events), line; span_split(&rest, '\n', &line);)
                assert_true(line.size == 0 || span_starts_with(line, "event: ") ||
                            span_is(line, "data: [DONE]") || is_json(span_from(line, 5)));
            events.data[draw(&seed, events.size)] = "\n\"1{"[draw(&seed, 4)];
            AUTO(buffer_drop) struct buffer whole = merge(api, buffer_span(&events), SIZE_MAX);
            AUTO(buffer_drop)
            struct buffer cut = merge(api, buffer_span(&events), 1 + draw(&seed, 40));
            assert_text(&cut, buffer_text(&whole));
            assert_true(whole.size == 0 || is_json(buffer_span(&whole)));
        }
        free((void *)text.data);
    }
}

static struct buffer describe(struct span bytes, size_t step)
{
    AUTO(wire_reader_drop) struct wire_reader reader = {0};
    struct buffer out = {0};
    int outcome = 0;
    while (outcome == 0 && bytes.size > 0) {
        buffer_add_span(&reader.input, take(&bytes, step));
        outcome = wire_read(&reader, &(struct error){0});
    }
    buffer_printf(&out, "%d", outcome);
    if (outcome > 0)
        buffer_printf(&out, "|%s|%s|%s|%zu left", buffer_text(&reader.path),
                      buffer_text(&reader.options), buffer_text(&reader.body),
                      reader.input.size + bytes.size);
    return out;
}

TEST(a_request_reads_the_same_however_it_is_cut)
{
    AUTO(buffer_drop) struct buffer read = describe(span_of(request), 1);
    assert_text(&read, "1|/v1/messages|Anthropic-Beta: b|{\"a\": 1}|3 left");
    uint64_t seed = 2;
    for (size_t round = 0; round < ROUNDS; round++) {
        struct span bytes = mutate(&seed, request);
        AUTO(buffer_drop) struct buffer whole = describe(bytes, SIZE_MAX);
        AUTO(buffer_drop) struct buffer cut = describe(bytes, 1 + draw(&seed, 20));
        assert_text(&cut, buffer_text(&whole));
        free((void *)bytes.data);
    }
}

TEST(retry_after_is_seconds_or_a_date)
{
    const char *date = "Thu, 01 Jan 1970 00:01:40 GMT";
    assert_true(retry_after_seconds(span_of("2.5"), 0) == 2.5);
    assert_true(retry_after_seconds(span_of(date), 70) == 30);
    assert_true(retry_after_seconds(span_of(date), 700) == 0);
    assert_true(retry_after_seconds(span_of("soon"), 0) < 0);
}

RUN_TESTS(cmocka_unit_test(a_response_made_into_a_stream_merges_back),
          cmocka_unit_test(any_response_streams_and_merges_as_json),
          cmocka_unit_test(a_request_reads_the_same_however_it_is_cut),
          cmocka_unit_test(retry_after_is_seconds_or_a_date))
