/*
 * Reads what a sandbox says during a run, and decides how the run ended. Every byte here is
 * hostile: init shares the sandbox with the guest.
 */
#pragma once

#include "engine/run.h"
#include "isolation/isolation.h"

enum ending {
    ENDING_NONE,
    ENDING_EXITED,
    ENDING_TIMEOUT,
    ENDING_CPU_LIMIT,
    ENDING_MEMORY_LIMIT,
    ENDING_OUTPUT_LIMIT,
    ENDING_DISK_LIMIT,
    ENDING_FAILED, /* init said FAILED */
    ENDING_LOST,   /* init died, or broke the protocol */
};

struct transcript {
    const struct run_request *request;
    struct run_result result;
    bool on_disk;
    enum ending ending;
    struct frame_end end;
    struct buffer error_report;
    double clock_ms; /* of the present step without its waits for a core, as init claims */
    bool has_no_clock;
    size_t output_size;
    size_t artifact_size;
    size_t artifacts_begun;
    bool discarding_artifact;
};

/* Sets ending when the frame ends the run; give it no frames after that. */
void transcript_add(struct transcript *transcript, const struct frame *frame);

/* Completes the result. usage is zeroed if the sandbox was not measured. */
void transcript_conclude(struct transcript *transcript, const struct sandbox_usage *usage);

void transcript_drop(struct transcript *transcript);
