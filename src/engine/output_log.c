#include "engine/output_log.h"

void output_log_add(struct output_log *log, enum stream stream, struct span bytes)
{
    frame_add(&log->frames, stream == STREAM_STDERR ? FRAME_STDERR : FRAME_STDOUT, bytes);
}

uint64_t output_log_end(const struct output_log *log)
{
    return log->start + log->frames.size;
}

bool output_log_next(const struct output_log *log, uint64_t *position, enum stream *stream,
                     struct span *bytes)
{
    struct span rest = span_from(buffer_span(&log->frames), (size_t)(*position - log->start));
    struct frame frame;
    if (frame_next(&rest, &frame) <= 0)
        return false;
    *position = output_log_end(log) - rest.size;
    *stream = frame.type == FRAME_STDERR ? STREAM_STDERR : STREAM_STDOUT;
    *bytes = frame.payload;
    return true;
}

void output_log_trim(struct output_log *log, uint64_t position, size_t kept)
{
    /* Each trim moves what is kept, so it waits until there is as much again to forget. */
    if (position - log->start < kept || log->frames.size < 2 * kept)
        return;
    uint64_t cut = log->start;
    enum stream stream;
    struct span bytes;
    for (uint64_t next = cut; output_log_next(log, &next, &stream, &bytes) && next <= position &&
                              output_log_end(log) - next >= kept;)
        cut = next;
    buffer_consume(&log->frames, (size_t)(cut - log->start));
    log->start = cut;
    if (log->frames.size == 0)
        buffer_drop(&log->frames);
}

void output_log_drop(struct output_log *log)
{
    buffer_drop(&log->frames);
}
