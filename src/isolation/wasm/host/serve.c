/* One run: get ready and lock down, and only then take the request, run it and report. */
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "base/packet.h"
#include "isolation/native/lockdown.h"
#include "isolation/wasm/briefing.h"
#include "isolation/wasm/host/layout.h"
#include "isolation/wasm/host/python.h"
#include "isolation/wasm/host/roles.h"
#include "isolation/wasm/host/sockets.h"
#include "isolation/wasm/host/sources.h"
#include "isolation/wasm/host/tls.h"

/* What the runtime's `run` adds to the exit code. hutch_wasm.py repeats them. */
enum { NEEDS_FINALISING = 1 << 8, RAN_OUT_OF_MEMORY = 1 << 9 };
#define EXIT_UNFLUSHED 120
#define OWN_MAPPINGS_MB 256

struct run {
    struct host host; /* first, so that its callbacks can find the rest */
    bool is_ready;    /* the server has been told so */
    struct buffer to_server;
    struct buffer early_words;
    struct inputs inputs;
    struct buffer variables;
    struct artifact_rules artifact_rules;
    bool out_of_memory;
};

static void flush(struct run *run)
{
    if (fd_write_all(INIT_SERVER_FD, run->to_server.data, run->to_server.size) < 0)
        _exit(EXIT_FAILURE);
    buffer_truncate(&run->to_server, 0);
}

/* Discards what the server still sends, so that it is never blocked from reading our last words. */
static _Noreturn void say_last(struct run *run, enum frame_type type, struct span payload)
{
    frame_add(&run->to_server, type, payload);
    flush(run);
    for (char discarded[4 * KIB]; read(INIT_SERVER_FD, discarded, sizeof discarded) > 0;)
        continue;
    _exit(EXIT_SUCCESS);
}

static void emit(struct host *host, enum frame_type type, struct span bytes)
{
    struct run *run = (struct run *)host;
    if (!run->is_ready) {
        buffer_add_span(&run->early_words, bytes);
        return;
    }
    for (size_t size = 0; bytes.size > 0; bytes = span_from(bytes, size)) {
        size = bytes.size < FRAME_MAX_PAYLOAD ? bytes.size : FRAME_MAX_PAYLOAD;
        frame_add(&run->to_server, type, (struct span){bytes.data, size});
        /* Output cannot wait, since the guest may now compute until it is killed. */
        if (type == FRAME_STDOUT || type == FRAME_STDERR ||
            run->to_server.size >= FRAME_MAX_PAYLOAD)
            flush(run);
    }
}

static _Noreturn void finish(struct host *host, int code)
{
    struct run *run = (struct run *)host;
    if (!run->is_ready)
        say_last(run, FRAME_FAILED, span_trim(buffer_span(&run->early_words)));
    layout_collect(host, &run->inputs, &run->artifact_rules);
    struct rusage usage = {0};
    (void)getrusage(RUSAGE_SELF, &usage);
    struct frame_end end = frame_end_from_wait(0, &usage);
    end.exit_code = code;
    end.disk_full = code != 0 && host->tree.was_full;
    end.out_of_memory = run->out_of_memory || (code > 128 && machine_is_full(&host->machine));
    say_last(run, FRAME_END, (struct span){(const char *)&end, sizeof end});
}

/*
 * The server polls /proc for our size, which misses what is swapped out, and all of it under
 * hidepid. This is well above what a run within its limits maps.
 */
static int cap_memory(struct sandbox_shape shape, struct error *err)
{
    rlim_t most = MACHINE_STACK_SIZE +
                  (OWN_MAPPINGS_MB + 2 * ((rlim_t)shape.memory_mb + shape.disk_mb)) * MIB;
    /* EPERM: the host's own limit is lower, and stays. */
    if (setrlimit(RLIMIT_DATA, &(struct rlimit){most, most}) < 0 && errno != EPERM)
        return error_errno(err, "limit the process's memory");
    return 0;
}

/* What a native sandbox would have seen to. */
static int leave_server(const struct briefing *briefing, struct error *err)
{
    uid_t user = briefing->user;
    AUTO(fd_drop) int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (dup2(null, fd) < 0)
            return error_errno(err, "open /dev/null");
    if (geteuid() == 0 && user != (uid_t)-1 &&
        (setgroups(0, NULL) < 0 || setresgid(user, user, user) < 0 ||
         setresuid(user, user, user) < 0))
        return error_errno(err, "give up root");
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    if (syscall(SYS_capset, &header, none) < 0)
        return error_errno(err, "drop capabilities");
    if (setsid() < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return error_errno(err, "leave the server's session");
    /* A score that is higher already cannot be a fault. */
    (void)file_set(AT_FDCWD, "/proc/self/oom_score_adj", &(struct error){0}, "1000");
    return cap_memory(briefing->shape, err);
}

static int take_briefing(struct briefing *briefing, struct packet_fds *fds,
                         struct shown_folders *shown, struct error *err)
{
    if (fd_close_range(INIT_SERVER_FD + 1, ~0U) < 0)
        return error_errno(err, "close the server's descriptors");
    if (packet_receive(INIT_SERVER_FD, briefing, sizeof *briefing, fds) != sizeof *briefing ||
        fds->count < BRIEFING_INSTALLATION)
        return error_set(err, EPROTO, "no briefing came");
    bool is_bare = fds->count > BRIEFING_INSTALLATION;
    if (!is_bare) {
        fds->fd[BRIEFING_INSTALLATION] = open(briefing->installation, O_PATH | O_CLOEXEC);
        fds->fd[BRIEFING_PROGRAMS] = open(GUEST_PROGRAMS, O_PATH | O_CLOEXEC);
        fds->fd[BRIEFING_PACKAGES] = open(GUEST_PYTHON_PACKAGES, O_PATH | O_CLOEXEC);
        fds->count = BRIEFING_PACKAGES + (fds->fd[BRIEFING_PACKAGES] >= 0);
    }
    for (size_t i = BRIEFING_PROGRAMS; i < fds->count; i++)
        shown->opened[shown->count++] = fds->fd[i];
    shown->has_own_packages = fds->count > BRIEFING_PACKAGES;
    layout_find_host_packages(shown, briefing->python);
    return is_bare ? leave_server(briefing, err) : 0;
}

static int start_afresh(struct host *host, struct span variables, struct error *err)
{
    if (python_boot(host, variables, err) < 0)
        return error_result(err);
    python_prepare(host, false);
    return 0;
}

static int get_ready(struct host *host, struct error *err)
{
    struct briefing briefing = {0};
    struct packet_fds fds = {0};
    struct shown_folders shown = {0};
    if (take_briefing(&briefing, &fds, &shown, err) < 0)
        return error_result(err);
    host->line = fds.fd[BRIEFING_LINE];
    AUTO(fd_drop) int installation = fds.fd[BRIEFING_INSTALLATION];
    if (fchdir(installation) < 0)
        return error_set(err, EACCES, "%s must be readable by everyone", briefing.installation);
    if (python_load(host, briefing.shape, err) < 0 ||
        archive_plant(&host->tree, host->tree.root, "usr", WASM_ARCHIVE, err) < 0)
        return error_result(err);
    layout_plant(host, &shown);
    layout_plant_ca_bundle(host, fds.fd[BRIEFING_CA_BUNDLE]);
    fd_drop(&fds.fd[BRIEFING_CA_BUNDLE]);
    tls_load();
    AUTO(string_drop) char *snapshot = python_snapshot_name(host);
    int restored = python_restore(host, snapshot, err);
    if ((restored < 0 && restored != -ENOENT) ||
        lockdown_wasm(shown.opened, shown.count, err) < 0 ||
        (restored < 0 && start_afresh(host, USUAL_VARIABLES, err) < 0))
        return error_result(err);
    if (python_call(host, "wake", span_of(briefing.rehearse ? "rehearse" : "")) < 0)
        finish(host, EXIT_FAILURE);
    return 0;
}

/* Returns 1 at the start of the run, or a negative errno. */
static int obey(struct run *run, const struct frame *frame)
{
    switch (frame->type) {
    case FRAME_FILE:
        return layout_begin_input(&run->host, &run->inputs, frame->payload);
    case FRAME_FILE_DATA:
        return layout_extend_input(&run->host, &run->inputs, frame->payload);
    case FRAME_STDIN:
        buffer_add_span(&run->host.input, frame->payload);
        return 0;
    case FRAME_CALL:
        buffer_add_span(&run->host.call, frame->payload);
        return 0;
    case FRAME_VARIABLE:
        buffer_add_span(&run->variables, frame->payload);
        return 0;
    case FRAME_FETCH:
        buffer_add_span(&run->inputs.fetched, frame->payload);
        return 0;
    case FRAME_ARGUMENT: /* it names the host's interpreter */
        return 0;
    case FRAME_CPU_WAIT: /* only /proc could tell */
        frame_add(&run->to_server, FRAME_CPU_WAIT, (struct span){0});
        flush(run);
        return 0;
    case FRAME_START:
        if (frame->payload.size != sizeof run->artifact_rules)
            return -EPROTO;
        memcpy(&run->artifact_rules, frame->payload.data, frame->payload.size);
        return 1;
    default:
        return -EPROTO;
    }
}

static int take_request(struct run *run)
{
    AUTO(buffer_drop) struct buffer inbox = {0};
    int result = 0;
    while (result == 0) {
        ssize_t got =
            read(INIT_SERVER_FD, buffer_reserve(&inbox, FRAME_MAX_PAYLOAD), FRAME_MAX_PAYLOAD);
        if (got <= 0)
            _exit(EXIT_SUCCESS);
        buffer_commit(&inbox, (size_t)got);
        struct span rest = buffer_span(&inbox);
        for (struct frame frame; result == 0 && frame_next(&rest, &frame) > 0;)
            result = obey(run, &frame);
        buffer_consume(&inbox, inbox.size - rest.size);
    }
    return result;
}

/* Whether the interpreter would have started otherwise than the snapshot's did. */
static bool has_start_up_variable(struct span variables)
{
    for (struct span variable; span_split(&variables, '\0', &variable);)
        if ((span_starts_with(variable, "PYTHON") || span_starts_with(variable, "LC_") ||
             span_starts_with(variable, "LANG=")) &&
            !span_has_entry(USUAL_VARIABLES, variable.data))
            return true;
    return false;
}

void serve_run(void)
{
    static struct run run = {.host = {.emit = emit, .exit = finish}};
    struct host *host = &run.host;
    struct error err;
    if (get_ready(host, &err) < 0)
        say_last(&run, FRAME_FAILED, span_of(err.text));
    frame_add(&run.to_server, FRAME_READY, (struct span){0});
    flush(&run);
    run.is_ready = true;

    int result = take_request(&run);
    if (result == -ENOSPC)
        finish(host, EXIT_FAILURE);
    if (result < 0)
        say_last(&run, FRAME_FAILED,
                 span_of(string_format("write the input files: %s", strerror(-result))));
    gateway_meet(host);
    struct span variables = buffer_span(&run.variables);
    if (has_start_up_variable(variables) && start_afresh(host, variables, &err) < 0)
        say_last(&run, FRAME_FAILED, span_of(err.text));

    int32_t outcome = python_call(host, "run", variables);
    run.out_of_memory = outcome < 0 ? machine_is_full(&host->machine) : outcome & RAN_OUT_OF_MEMORY;
    if (outcome > 0 && outcome & NEEDS_FINALISING &&
        machine_call(&host->machine, "Py_FinalizeEx", NULL, 0) != 0)
        outcome = EXIT_UNFLUSHED;
    finish(host, outcome < 0 ? EXIT_FAILURE : outcome & 0xFF);
}
