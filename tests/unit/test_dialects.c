#include "api/dify/dify.h"
#include "api/rock/rock.h"
#include "api/rock/start_request.h"
#include "api/rock/text.h"
#include "api/sandboxfusion/sandboxfusion.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "unit.h"

#define ROUNDS 20000

static const struct engine_config engine = {
    .ceilings.value = {60, 60, 512, 64, 128, 1024, 1024},
    .sandboxes = {.max_ttl_s = 3600, .ceilings.value = {60, 60, 512, 64, 128, 1024, 1024}}};

static void fuzz_body(const char *sample, void (*read)(struct fields *fields))
{
    uint64_t seed = 1;
    unsigned accepted = 0;
    for (int round = 0; round < ROUNDS; round++) {
        struct span body = mutate(&seed, sample);
        AUTO(fields_drop) struct fields fields = fields_open(body);
        read(&fields);
        if (fields.faulty)
            assert_true(strlen(fields_describe_fault(&fields)) > 15);
        accepted += !fields.faulty;
        free((void *)body.data);
    }
    assert_in_range(accepted, ROUNDS / 4, ROUNDS * 9 / 10);
}

static void read_dify(struct fields *fields)
{
    AUTO(run_request_drop) struct run_request request = {0};
    dify_read_request(fields, &(struct dify_config){.timeout_s = 5}, &engine, &request);
    assert_null(request.allowed);
}

static void read_sandboxfusion(struct fields *fields)
{
    AUTO(run_request_drop) struct run_request request = {0};
    sandboxfusion_read_request(fields, &(struct sandboxfusion_config){.memory_mb = 64}, &engine,
                               &request);
    if (fields->faulty)
        return;
    assert_in_range(request.limits.value[LIMIT_MEMORY_MB], 16, 512);
    assert_in_range(request.limits.value[LIMIT_TIMEOUT_S] * 1e3, 1, 60000);
    assert_in_range(request.compile_timeout_s * 1e3, 1, 60000);
    for (size_t i = 0; i < request.file_count; i++)
        assert_true(path_is_plain(span_of(request.files[i].path)));
}

static void read_rock(struct fields *fields)
{
    AUTO(box_request_drop) struct box_request request = {0};
    rock_read_start(fields, &engine, &request);
    assert_in_range(request.run.limits.value[LIMIT_MEMORY_MB], 0, 512);
    assert_in_range(request.lifetime.idle_s * 10, 1, 36000);
    assert_in_range(request.lifetime.stopped_ttl_s, 0, 3600);
}

TEST(a_mutated_body_is_explained_or_within_the_ceilings)
{
    fuzz_body("{\"language\":\"nodejs\",\"code\":\"a\\u00e9\",\"enable_network\":true}", read_dify);
    fuzz_body("{\"language\":\"cpp\",\"code\":\"x\",\"stdin\":\"1\",\"run_timeout\":1.5,"
              "\"compile_timeout\":\"10\",\"memory_limit_MB\":100,\"fetch_files\":[\"a\",\"/b\"],"
              "\"files\":{\"a/.b\":\"YWJj\\nZA==\",\"c\":null}}",
              read_sandboxfusion);
    fuzz_body("{\"image\":\"a:1\",\"sandbox_id\":\"x\",\"memory\":\"0.25g\",\"disk\":\"50G\","
              "\"auto_clear_time_minutes\":5,\"auto_delete_seconds\":100,\"num_gpus\":null}",
              read_rock);
}

TEST(sizes_are_powers_of_1024)
{
    static const struct {
        const char *text;
        double mebibytes; /* zero if it is refused */
    } cases[] = {{"8g", 8192},  {" 1.5 GB", 1536}, {"512Mi", 512}, {"1048576", 1},
                 {"2048k", 2},  {"", 0},           {"g", 0},       {"-1g", 0},
                 {"1.2.3m", 0}, {"0g", 0},         {"1x", 0}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        double size = 0;
        bool is_read = rock_read_size(span_of(cases[i].text), &size);
        assert_int_equal(is_read ? size : 0, cases[i].mebibytes);
    }
}

TEST(any_bytes_become_utf_8)
{
    AUTO(buffer_drop) struct buffer shown = {0};
    const char *sample = "\xEF\xBB\xBF\x1B[1;31m\xC3\xA9\x1B[0m\n\xF0\x9F\x98\x80\xFF\r\n\x1B[";
    rock_decode_terminal(&shown, span_of(sample + 3));
    assert_text(&shown, "\xC3\xA9\r\n\xF0\x9F\x98\x80\\xff\r\r\n\x1B[");
    uint64_t seed = 2;
    for (int round = 0; round < ROUNDS; round++) {
        AUTO(buffer_drop) struct buffer out = {0};
        struct span bytes = mutate(&seed, sample);
        struct codec codec = {draw(&seed, ENCODING_COUNT), draw(&seed, BAD_BYTES_COUNT)};
        if (rock_decode_file(&out, bytes, codec, &(struct error){0}) < 0)
            assert_int_equal(codec.bad_bytes, BAD_BYTES_FAIL);
        else
            assert_false(span_contains(buffer_span(&out), "\r"));
        rock_decode_output(&out, bytes);
        rock_decode_terminal(&out, bytes);
        assert_true(utf8_is_valid(buffer_span(&out)));
        free((void *)bytes.data);
    }
}

static void assert_words(const char *command, const char *expected)
{
    AUTO(buffer_drop) struct buffer words = {0};
    toolchain_split_command(&words, command);
    for (size_t i = 0; i < words.size; i++)
        words.data[i] = (char)(words.data[i] ?: '|');
    assert_text(&words, expected);
}

TEST(a_command_gets_a_shell_only_if_it_needs_one)
{
    assert_words(" gcc  -std=c17 a.c ", "gcc|-std=c17|a.c|");
    assert_words("A=1 go run", "sh|-c|A=1 go run|");
    assert_words("javac *.java", "sh|-c|javac *.java|");
}

TEST(a_mutated_setting_is_explained_or_usable)
{
    uint64_t seed = 3;
    unsigned accepted = 0;
    for (int round = 0; round < ROUNDS; round++) {
        AUTO(toolchains_drop) struct toolchains all = {0};
        struct span text = mutate(&seed, "{\"go\":{\"file\":\"a/b.go\",\"compile\":\"c\","
                                         "\"run\":\"./b 1\",\"environment\":\"e\"}}");
        struct span json;
        struct error err;
        if (json_check(text, &json, &(struct json_fault){0}) &&
            toolchains_read(json, &all, &err) == 0 && all.count > 0) {
            AUTO(buffer_drop) struct buffer words = {0};
            toolchain_split_command(&words, all.rows[0].run);
            assert_true(words.size > 1 && path_is_plain(span_of(all.rows[0].file)));
            accepted++;
        }
        free((void *)text.data);
        text = mutate(&seed, "a:1=one, b/c = two");
        AUTO(string_drop) char *found = rock_map_image(text, "b/c");
        if (rock_images_check(text, &err) == 0 && found)
            assert_true(found[0] && !strchr(found, ' '));
        free((void *)text.data);
    }
    assert_in_range(accepted, ROUNDS / 4, ROUNDS * 9 / 10);
}

RUN_TESTS(cmocka_unit_test(a_mutated_body_is_explained_or_within_the_ceilings),
          cmocka_unit_test(sizes_are_powers_of_1024), cmocka_unit_test(any_bytes_become_utf_8),
          cmocka_unit_test(a_command_gets_a_shell_only_if_it_needs_one),
          cmocka_unit_test(a_mutated_setting_is_explained_or_usable))
