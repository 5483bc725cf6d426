/* One script or function call in a fresh sandbox: what goes in, and what comes out. */
#pragma once

#include "base/buffer.h"
#include "engine/language.h"
#include "engine/limits.h"
#include "guest/protocol.h"
#include "isolation/kinds.h"
#include "net/policy.h"
#include "net/refused.h"

#define MAX_INPUT_FILES 1000
#define MAX_VARIABLES_SIZE (120 * KIB)
#define MAX_ARTIFACTS 100
#define MAX_ARTIFACTS_SIZE (32 * MIB)

struct toolchain;

struct file {
    char *path; /* relative to the workspace; a folder if it ends in a slash */
    struct buffer content;
};

struct run_request {
    enum language language;
    const struct toolchain *toolchain; /* borrowed; NULL for a language with a runtime, and bash */
    enum isolation_kind isolation;     /* zero for the usual one; see isolation_find */
    char *environment;                 /* NULL for the default */
    struct buffer command; /* NUL-terminated words to exec instead of any code; the engine's own */
    struct buffer code;
    bool code_is_text;       /* already decoded, so a coding line in it no longer applies */
    struct buffer arguments; /* a JSON object; empty runs the code as a script */
    struct buffer outputs;   /* a JSON object that passed outputs_check_declaration, or empty */
    struct buffer input;
    struct buffer variables; /* NAME=value, each NUL-terminated */
    struct file *files;
    size_t file_count;
    struct limits limits;
    double compile_timeout_s; /* zero for the same as the program's */
    double max_cpu_wait_s;    /* so much waiting for a core counts toward neither */
    struct artifact_rules artifact_rules;
    struct buffer artifact_paths; /* NUL-terminated; if there are any, only these are collected */
    const struct network_policy *allowed; /* the operator's ceiling; borrowed; NULL means off */
    struct network_policy *narrowed;      /* the request's own list; owned; NULL if it gave none */
    bool save_figures;                    /* open matplotlib figures become artifacts */
    bool lenient_results; /* JavaScript values that JSON lacks vanish, as in JSON.stringify */
};

/* Each error says what is wrong with the path or name, and how to mend it. */
int run_request_add_file(struct run_request *request, struct span path, struct buffer *content,
                         struct error *err);
int run_request_add_variable(struct run_request *request, struct span name, struct span value,
                             struct error *err);
/* The paths are NUL-terminated, and relative to the workspace or absolute. */
int run_request_name_artifacts(struct run_request *request, struct span paths, struct error *err);
/* The caller drops it. */
struct run_request run_request_copy(const struct run_request *request);
void run_request_drop(struct run_request *request);

enum run_status {
    RUN_OK,
    RUN_ERROR,
    RUN_TIMEOUT,
    RUN_MEMORY_LIMIT,
    RUN_OUTPUT_LIMIT,
    /* Not the guest's doing; only the error's message is set. */
    RUN_BUSY,
    RUN_UNAVAILABLE,
};

struct skipped_file {
    char *path;
    enum skip_reason reason;
};

struct compilation {
    enum {
        COMPILATION_NONE,
        COMPILATION_BEGUN, /* in a complete result, the run ended here */
        COMPILATION_DONE
    } stage;
    struct buffer out;
    struct buffer err;
    double ms; /* that counted toward its time limit */
};

struct run_result {
    enum run_status status;
    int exit_code;
    struct buffer out;
    struct buffer err;
    struct buffer value; /* exactly one JSON value, or empty if main returned none */
    struct buffer error_type;
    struct buffer error_message;
    struct buffer traceback;
    bool blames_sandbox; /* it was lost, or lacks a tool: the failure says nothing of the code */
    struct compilation compilation;
    struct file *artifacts;
    size_t artifact_count;
    struct skipped_file *skipped;
    size_t skipped_count;
    struct refused_hosts refused_hosts;
    struct {
        double queue_ms;
        double wall_ms;
        double counted_ms; /* toward limits.timeout_s */
        double cpu_ms;
        uint64_t peak_memory_kb;
        const char *template; /* NULL when init exec'd the interpreter */
        bool stood_by; /* the template's interpreter was started in the sandbox, not forked */
        const char *isolation;
        const char *enforcement; /* see struct isolation_traits */
    } usage;
};

PRINTF(4, 5)
void run_result_fail(struct run_result *result, enum run_status status, const char *type,
                     const char *format, ...);
void run_result_drop(struct run_result *result);
/* Roughly the memory that it holds. */
size_t run_result_size(const struct run_result *result);

const char *run_status_name(enum run_status status);
const char *skip_reason_text(enum skip_reason reason);
/* Relative, UTF-8, free of control characters, and with no empty, "." or ".." part. */
bool path_is_plain(struct span path);
