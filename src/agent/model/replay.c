#include "agent/model/replay.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"

#define MAX_LINE (4 * WIRE_MAX_BODY)
#define READ_SIZE (256 * KIB)

static void read_outcome(struct span record, struct span response, struct replay_answer *answer)
{
    if (json_type_of(response) == JSON_IS_OBJECT &&
        !json_string_is(json_get(record, "status"), "failure")) {
        struct buffer text = {0};
        json_write_compact(&text, response);
        answer->text = text.data;
        return;
    }
    double status = 0;
    bool is_failure =
        span_to_number(json_get(record, "http_status"), &status) && status >= 400 && status <= 599;
    answer->failure = is_failure ? (unsigned)status : 500;
    answer->text = json_copy_string(json_get(record, "error"))
                       ?: string_format("the recorded call has no response");
}

static int add_record(struct replay *replay, struct span record, struct error *err)
{
    struct span response = json_get(record, "response");
    struct span format = json_get(record, "format");
    if (response.size == 0)
        return error_set(err, EINVAL, "must be an object with a \"response\"");
    if (format.size > 0 && !span_is(format, "1"))
        return error_set(err, EINVAL, "is in a format that only a newer Hutch can read");
    /* The agent gave that call up, so it has no answer to repeat. */
    if (span_is(json_get(record, "http_status"), "null"))
        return 0;
    AUTO(string_drop) char *path = json_copy_string(json_get(record, "path"));
    struct replay_answer answer = {.api = path ? model_api_at(span_of(path)) : API_CHAT,
                                   .request_hash = span_hash(json_get(record, "request"))};
    if (answer.api == API_COUNT)
        return error_set(err, EINVAL, "its \"path\" is not one that a model service has");
    if (!span_to_number(json_get(record, "index"), &answer.index))
        answer.index = (double)replay->count + 1;
    read_outcome(record, response, &answer);
    replay->size += strlen(answer.text);
    APPEND(replay->answers, replay->count) = answer;
    if (replay->count > REPLAY_MAX_CALLS || replay->size > REPLAY_MAX_SIZE)
        return error_set(err, EINVAL, "a replay holds at most %d calls and %zu MiB of answers",
                         REPLAY_MAX_CALLS, REPLAY_MAX_SIZE / MIB);
    return 0;
}

static int by_index(const void *left, const void *right)
{
    double difference =
        ((const struct replay_answer *)left)->index - ((const struct replay_answer *)right)->index;
    return (difference > 0) - (difference < 0);
}

/* Calls are recorded as they end. */
static void put_in_order(struct replay *replay)
{
    if (replay->count > 0)
        qsort(replay->answers, replay->count, sizeof *replay->answers, by_index);
}

int replay_read_array(struct replay *replay, struct span records, struct error *err)
{
    size_t number = 1;
    for (struct span record; json_next_element(&records, &record); number++)
        if (add_record(replay, record, err) < 0)
            return error_context(err, "record %zu", number);
    put_in_order(replay);
    return 0;
}

static int add_line(struct replay *replay, struct span line, size_t number, bool is_whole,
                    struct error *err)
{
    struct span record;
    struct json_fault fault;
    line = span_trim(span_without_bom(line));
    if (line.size == 0)
        return 0;
    if (json_check(line, &record, &fault))
        return add_record(replay, record, err) < 0 ? error_context(err, "line %zu", number) : 0;
    /* A crash may have cut the last one short. */
    if (!is_whole && number > 1)
        return 0;
    return error_set(err, EINVAL, "line %zu is not valid JSON at byte %zu: %s", number,
                     fault.offset, fault.reason);
}

int replay_read_file(struct replay *replay, int fd, struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    size_t number = 1;
    for (ssize_t size; (size = read(fd, buffer_reserve(&text, READ_SIZE), READ_SIZE)) != 0;) {
        if (size < 0)
            return error_errno(err, "read the recording");
        const char *end = memrchr(text.data + text.size, '\n', (size_t)size);
        buffer_commit(&text, (size_t)size);
        if (text.size > MAX_LINE)
            return error_set(err, EINVAL, "line %zu exceeds %zu MiB", number, MAX_LINE / MIB);
        if (!end)
            continue;
        size_t whole = (size_t)(end - text.data) + 1;
        for (struct span lines = {text.data, whole}, line; span_split(&lines, '\n', &line);)
            if (add_line(replay, line, number++, true, err) < 0)
                return error_result(err);
        buffer_consume(&text, whole);
    }
    if (add_line(replay, buffer_span(&text), number, false, err) < 0)
        return error_result(err);
    put_in_order(replay);
    return 0;
}

void replay_drop(struct replay *replay)
{
    for (size_t i = 0; i < replay->count; i++)
        free(replay->answers[i].text);
    free(replay->answers);
    *replay = (struct replay){0};
}

const struct replay_answer *replay_take(struct replay *replay, const struct call_form *form)
{
    uint64_t hash = span_hash(form->request);
    struct replay_answer *chosen = NULL;
    while (replay->first_unused < replay->count && replay->answers[replay->first_unused].is_given)
        replay->first_unused++;
    for (size_t i = replay->first_unused; i < replay->count; i++) {
        struct replay_answer *answer = &replay->answers[i];
        if (answer->is_given || answer->api != form->api)
            continue;
        if (!chosen || answer->request_hash == hash)
            chosen = answer;
        if (answer->request_hash == hash)
            break;
    }
    if (chosen)
        chosen->is_given = true;
    return chosen;
}

struct wire_fault replay_fault(const struct replay_answer *answer)
{
    return (struct wire_fault){answer->failure, "recorded_failure", answer->text, false};
}
