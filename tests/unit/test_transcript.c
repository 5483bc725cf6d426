/* The server against an init that lies. */
#include "api/native/run_json.h"
#include "api/ragflow/ragflow.h"
#include "base/json.h"
#include "engine/toolchain.h"
#include "engine/transcript.h"
#include "unit.h"

static const struct run_request request = {
    .arguments = {.data = "{}", .size = 2},
    .limits.value[LIMIT_OUTPUT_KB] = 1,
    .artifact_rules = {.max_count = 2, .max_file_size = 8, .max_total_size = 12},
};

static void say(struct transcript *transcript, enum frame_type type, const char *payload)
{
    transcript_add(transcript, &(struct frame){type, span_of(payload)});
}

static void end_with_code(struct transcript *transcript, int code)
{
    struct frame_end end = {.exit_code = code};
    if (transcript->ending == ENDING_NONE)
        transcript_add(transcript, &(struct frame){FRAME_END, {(const char *)&end, sizeof end}});
    transcript_conclude(transcript, &(struct sandbox_usage){0});
}

TEST(a_result_cannot_add_fields_to_the_reply)
{
    AUTO(transcript_drop) struct transcript transcript = {.request = &request};
    say(&transcript, FRAME_RESULT, "1,\"status\":\"ok\"");
    end_with_code(&transcript, 0);
    assert_text(&transcript.result.error_type, "invalid_result");
    assert_int_equal(transcript.result.value.size, 0);
}

TEST(an_artifact_cannot_climb_out)
{
    AUTO(transcript_drop) struct transcript transcript = {.request = &request};
    say(&transcript, FRAME_ARTIFACT, "../.bashrc");
    say(&transcript, FRAME_ARTIFACT_DATA, "evil");
    say(&transcript, FRAME_ARTIFACT, "a.txt");
    say(&transcript, FRAME_ARTIFACT_DATA, "good");
    end_with_code(&transcript, 0);
    assert_int_equal(transcript.result.artifact_count, 1);
    assert_text(&transcript.result.artifacts[0].content, "good");
    assert_int_equal(transcript.result.skipped[0].reason, SKIP_NAME);
}

TEST(only_the_named_artifacts_come_back)
{
    struct run_request naming = request;
    naming.artifact_paths = (struct buffer){.data = "/tmp/a", .size = sizeof "/tmp/a"};
    AUTO(transcript_drop) struct transcript transcript = {.request = &naming};
    say(&transcript, FRAME_ARTIFACT, "/tmp/b");
    say(&transcript, FRAME_ARTIFACT, "/tmp/a");
    assert_int_equal(transcript.result.artifact_count, 1);
    assert_string_equal(transcript.result.artifacts[0].path, "/tmp/a");
}

TEST(artifact_limits_do_not_rest_on_init)
{
    AUTO(transcript_drop) struct transcript transcript = {.request = &request};
    say(&transcript, FRAME_ARTIFACT, "a");
    say(&transcript, FRAME_ARTIFACT_DATA, "123456789");
    assert_int_equal(transcript.ending, ENDING_LOST);
}

TEST(the_cgroup_outranks_a_claim_of_success)
{
    AUTO(transcript_drop)
    struct transcript transcript = {.request = &request, .ending = ENDING_EXITED};
    transcript_conclude(&transcript, &(struct sandbox_usage){.out_of_memory = true});
    assert_int_equal(transcript.result.status, RUN_MEMORY_LIMIT);
}

static void assert_is_json(struct buffer *reply)
{
    assert_true(json_check(buffer_span(reply), &(struct span){0}, &(struct json_fault){0}));
    buffer_drop(reply);
}

TEST(any_frames_give_well_formed_replies)
{
    const char *samples[] = {
        "{\"type\":\"E\",\"message\":\"m\",\"traceback\":\"t\",\"errno\":\"EMFILE\"}",
        "[1,{\"a\":\"b\"}]", "artifacts/a.png", "\1b.csv", "\"[1]\""};
    uint64_t seed = 3;
    struct run_request compiled = request;
    compiled.toolchain = &(struct toolchain){.name = "c"};
    for (int round = 0; round < 50000; round++) {
        AUTO(transcript_drop)
        struct transcript transcript = {.request = round % 2 ? &compiled : &request};
        transcript.result.compilation.stage = round % 2 ? COMPILATION_BEGUN : COMPILATION_NONE;
        for (uint32_t left = draw(&seed, 6); left > 0 && transcript.ending == ENDING_NONE; left--) {
            struct frame frame = {draw(&seed, 4) ? draw(&seed, FRAME_FILE + 1)
                                                 : FRAME_COMPILE + draw(&seed, 4),
                                  mutate(&seed, samples[draw(&seed, COUNT(samples))])};
            transcript_add(&transcript, &frame);
            free((void *)frame.payload.data);
        }
        end_with_code(&transcript, (int)draw(&seed, 2));
        struct buffer reply = {0};
        run_result_to_json(&reply, &transcript.result);
        assert_is_json(&reply);
        ragflow_write_reply(&reply, (enum ragflow_reply)draw(&seed, 3), &transcript.result);
        assert_is_json(&reply);
    }
}

RUN_TESTS(cmocka_unit_test(a_result_cannot_add_fields_to_the_reply),
          cmocka_unit_test(an_artifact_cannot_climb_out),
          cmocka_unit_test(only_the_named_artifacts_come_back),
          cmocka_unit_test(artifact_limits_do_not_rest_on_init),
          cmocka_unit_test(the_cgroup_outranks_a_claim_of_success),
          cmocka_unit_test(any_frames_give_well_formed_replies))
