#include "engine/activity.h"

#include <stdlib.h>

#include "base/json.h"

static int by_value(const void *left, const void *right)
{
    float a = *(const float *)left;
    float b = *(const float *)right;
    return (a > b) - (a < b);
}

static void turn_to(struct activity *activity, double now_ms)
{
    struct activity_second *open = &activity->open;
    /* Counted from before the clock's start, so that every second in the record has a number. */
    uint64_t number = (uint64_t)(now_ms / 1e3) + ACTIVITY_SECONDS;
    if (number == open->number)
        return;
    size_t count = open->runs < ACTIVITY_SAMPLES ? open->runs : ACTIVITY_SAMPLES;
    if (count > 0) {
        qsort(activity->samples, count, sizeof *activity->samples, by_value);
        open->p50_ms = activity->samples[(count - 1) / 2];
        open->p99_ms = activity->samples[(count * 99 - 1) / 100];
        activity->past[open->number % ACTIVITY_SECONDS] = *open;
    }
    *open = (struct activity_second){.number = number};
}

void activity_note(struct activity *activity, double now_ms, double took_ms)
{
    turn_to(activity, now_ms);
    activity->samples[activity->open.runs++ % ACTIVITY_SAMPLES] = (float)took_ms;
}

void activity_describe(struct activity *activity, double now_ms, struct buffer *out)
{
    turn_to(activity, now_ms);
    buffer_add_text(out, "{\"seconds\":[");
    for (uint64_t end = activity->open.number, number = end - ACTIVITY_SECONDS; number < end;
         number++) {
        const struct activity_second *second = &activity->past[number % ACTIVITY_SECONDS];
        json_write_separator(out);
        if (second->number == number && second->runs > 0)
            buffer_printf(out, "{\"runs\":%u,\"p50_ms\":%.3f,\"p99_ms\":%.3f}", second->runs,
                          second->p50_ms, second->p99_ms);
        else
            buffer_add_text(out, "{\"runs\":0,\"p50_ms\":null,\"p99_ms\":null}");
    }
    buffer_add_text(out, "]}");
}
