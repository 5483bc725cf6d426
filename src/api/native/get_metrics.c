/* GET /metrics: the counters that the parts keep, and gauges that are read for the occasion. */
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/monitor.h"
#include "api/native/native_api.h"
#include "api/ports/ports.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/log_writer.h"
#include "build_info.h"

static const struct metric build_info =
    GAUGE("hutch_build_info", .labels = {"version", "isolation", "enforcement"},
          .help = "Always 1. The labels say what this server is.");
static const struct metric healthy =
    GAUGE("hutch_healthy", .help = "1 while a run could succeed, and otherwise 0.");
static const struct metric connections =
    GAUGE("hutch_http_connections", .labels = {"state"}, .help = "Open connections to the API.");
static const struct metric max_connections =
    GAUGE("hutch_http_max_connections", .help = "The most connections that the port holds.");
static const struct metric buffered =
    GAUGE("hutch_http_buffered_bytes", .help = "Request bodies and unsent replies.");
static const struct metric max_buffered =
    GAUGE("hutch_http_max_buffered_bytes", .help = "The limit on hutch_http_buffered_bytes.");
static const struct metric dismissed = {.name = "hutch_http_connections_dropped_total",
                                        .labels = {"reason"},
                                        .help = "Connections that the server hung up on."};
static const struct metric port_connections =
    GAUGE("hutch_port_connections", .help = "Open connections to sandboxes' ports.");
static const struct metric dropped_lines = {.name = "hutch_log_lines_dropped_total",
                                            .help = "Lines that stderr did not take in time."};
static const struct metric loop_seconds = {.name = "hutch_event_loop_cpu_seconds_total",
                                           .help = "CPU time of the one thread that serves."};
static const struct metric cpu_seconds = {.name = "process_cpu_seconds_total",
                                          .help = "CPU time of the server, without sandboxes."};
static const struct metric resident =
    GAUGE("process_resident_memory_bytes", .help = "Memory of the server, without sandboxes.");
static const struct metric open_fds = GAUGE("process_open_fds", .help = "Open descriptors.");
static const struct metric max_fds =
    GAUGE("process_max_fds", .help = "The limit on open descriptors.");
static const struct metric start_time =
    GAUGE("process_start_time_seconds", .help = "When the server started, since 1970.");

static void measure_http(const struct api *api, struct metrics *out)
{
    static const char *const states[HTTP_CLOSING] = {
        [HTTP_STRANGER] = "anonymous", [HTTP_IDLE] = "idle", [HTTP_BUSY] = "busy"};
    static const char *const reasons[HTTP_DISMISSAL_COUNT] = {[HTTP_EVICTED] = "evicted",
                                                              [HTTP_TOO_SLOW] = "timeout",
                                                              [HTTP_NOT_READING] = "not_reading"};
    for (size_t i = 0; i < api->monitor->server_count; i++) {
        if (!api->monitor->servers[i])
            continue;
        struct http_census census = http_server_census(api->monitor->servers[i]);
        for (size_t state = 0; state < COUNT(states); state++)
            metrics_add(out, &connections, LABELS(states[state]),
                        (double)census.connections[state]);
        for (size_t why = 0; why < COUNT(reasons); why++)
            metrics_add(out, &dismissed, LABELS(reasons[why]), (double)census.dismissed[why]);
        metrics_add(out, &buffered, NO_LABELS, (double)census.buffered);
    }
    struct http_limits limits = api_http_limits(&api->config);
    metrics_add(out, &max_connections, NO_LABELS, (double)limits.connections);
    metrics_add(out, &max_buffered, NO_LABELS, (double)limits.buffered);
    metrics_add(out, &port_connections, NO_LABELS,
                api->ports ? (double)ports_count(api->ports) : 0);
}

/* Since Linux 6.2 the folder's size is the count, which spares listing thousands. */
static double count_descriptors(void)
{
    struct stat status;
    if (stat("/proc/self/fd", &status) == 0 && status.st_size > 0)
        return (double)status.st_size;
    AUTO(fd_drop) int folder = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO(buffer_drop) struct buffer names = {0};
    folder_list(folder, &names);
    size_t count = 0;
    for (size_t i = 0; i < names.size; i++)
        count += names.data[i] == '\0';
    return (double)count;
}

static void measure_process(const struct api *api, struct metrics *out)
{
    char text[4 * KIB];
    struct span status = file_peek(AT_FDCWD, "/proc/self/status", text, sizeof text);
    struct timespec cpu = {0};
    struct rlimit files = {0};
    (void)clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    (void)getrlimit(RLIMIT_NOFILE, &files);
    metrics_add(out, &dropped_lines, NO_LABELS, (double)log_writer_dropped());
    metrics_add(out, &loop_seconds, NO_LABELS, cpu_clock_ms() / 1e3);
    metrics_add(out, &cpu_seconds, NO_LABELS, (double)cpu.tv_sec + (double)cpu.tv_nsec / 1e9);
    metrics_add(out, &resident, NO_LABELS, (double)(text_field(status, "VmRSS:", 10) * KIB));
    metrics_add(out, &open_fds, NO_LABELS, count_descriptors());
    metrics_add(out, &max_fds, NO_LABELS, (double)files.rlim_cur);
    metrics_add(out, &start_time, NO_LABELS, api->monitor->started_s);
}

void native_get_metrics(struct api *api, struct http_request *request)
{
    struct engine_status status = engine_status_of(api->engine);
    AUTO(metrics_drop) struct metrics gauges = {0};
    metrics_add(&gauges, &build_info,
                LABELS(HUTCH_VERSION, status.isolation, status.traits->enforcement), 1);
    metrics_add(&gauges, &healthy, NO_LABELS, status.healthy);
    engine_measure(api->engine, &gauges);
    measure_http(api, &gauges);
    measure_process(api, &gauges);
    struct buffer body = {0};
    metrics_write(&gauges, &body);
    metrics_write(engine_metrics(api->engine), &body);
    metrics_write(&api->monitor->metrics, &body);
    http_reply(request, 200, METRICS_CONTENT_TYPE, &body);
}
