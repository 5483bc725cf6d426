#include "api/monitor.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/timer.h"

#define PULSE_INTERVAL_MS 250
/* As nginx has it: the client left before there was a reply. */
#define STATUS_HUNG_UP 499

_Static_assert(NOTE_COUNT <= HTTP_MAX_NOTES, "a request has room for each note");

static const struct metric requests = {.name = "hutch_http_requests_total",
                                       .labels = {"method", "route", "status"},
                                       .help =
                                           "Requests that have ended, by their route's pattern."};
static const struct metric request_seconds = {
    .name = "hutch_http_request_duration_seconds",
    .type = METRIC_HISTOGRAM,
    .labels = {"method", "route"},
    .help = "From the headers to the reply's last byte, for requests that were served."};
static const struct metric refusals = {.name = "hutch_refusals_total",
                                       .labels = {"key", "reason"},
                                       .help = "Requests that were turned away, in any dialect."};
static const struct metric lag_seconds = {
    .name = "hutch_event_loop_lag_seconds",
    .type = METRIC_HISTOGRAM,
    .help = "How late a timer fires, sampled four times a second. Every request waits as long."};

static void await_pulse(struct monitor *monitor)
{
    monitor->pulse_due_ms = clock_ms() + PULSE_INTERVAL_MS;
    timer_arm(monitor->pulse, PULSE_INTERVAL_MS);
}

static void on_pulse(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct monitor *monitor = context;
    double lag_ms = clock_ms() - monitor->pulse_due_ms;
    metrics_add(&monitor->metrics, &lag_seconds, NO_LABELS, lag_ms > 0 ? lag_ms / 1e3 : 0);
    await_pulse(monitor);
}

struct monitor *monitor_new(struct event_base *loop, struct http_server *const *servers,
                            size_t server_count, bool is_quiet)
{
    struct monitor *monitor = NEW(struct monitor);
    *monitor = (struct monitor){.servers = servers,
                                .server_count = server_count,
                                .is_quiet = is_quiet,
                                .started_s = (double)wall_clock_us() / 1e6,
                                .pulse = evtimer_new(loop, on_pulse, monitor)};
    await_pulse(monitor);
    return monitor;
}

void monitor_drop(struct monitor **monitor)
{
    struct monitor *dropped = *monitor;
    *monitor = NULL;
    if (!dropped)
        return;
    event_free(dropped->pulse);
    metrics_drop(&dropped->metrics);
    free(dropped);
}

/* NULL if it was not refused. Dialects say "busy" with several statuses, even 200. */
static const char *refusal_reason(const struct http_summary *summary)
{
    switch (summary->status) {
    case 401:
        return "unauthorized";
    case 403:
        return "forbidden";
    case 413:
        return "too_large";
    case 429:
        return "limited";
    case 507:
        return "disk_full";
    default:
        return summary->asks_to_retry ? "busy" : NULL;
    }
}

static enum log_level level_of(const struct monitor *monitor, const struct http_summary *summary)
{
    const struct route *route = summary->route;
    if (monitor->is_quiet || (route && route_is_polled(route) && summary->status / 100 != 4))
        return LOG_DEBUGGING;
    return summary->status >= 500 ? LOG_WARNINGS : LOG_INFORMATION;
}

static const char *noted(const struct http_summary *summary, enum note note)
{
    return summary->notes[note][0] ? summary->notes[note] : NULL;
}

static void log_request(enum log_level level, const struct http_summary *summary,
                        const char *pattern, const char *status)
{
    char ms[32];
    char client[INET6_ADDRSTRLEN] = "local";
    (void)snprintf(ms, sizeof ms, "%.3f", summary->ms);
    if (summary->peer.size > 0)
        (void)inet_ntop(summary->peer.size == sizeof(struct in_addr) ? AF_INET : AF_INET6,
                        summary->peer.data, client, sizeof client);
    const struct log_field fields[] = {
        {.name = "request_id", .value = summary->id},
        {.name = "client", .value = client},
        {.name = "key", .value = noted(summary, NOTE_KEY)},
        {.name = "method", .value = summary->method},
        {.name = "route", .value = pattern},
        {.name = "status", .value = status, .is_number = true},
        {.name = "duration_ms", .value = ms, .is_number = true},
        {.name = "sandbox", .value = noted(summary, NOTE_SANDBOX)},
        {.name = "run", .value = noted(summary, NOTE_RUN)},
        {.name = "outcome", .value = noted(summary, NOTE_OUTCOME)},
        {.name = "error", .value = noted(summary, NOTE_ERROR)},
        {.name = "reply", .value = summary->status && summary->is_cut_off ? "cut_off" : NULL},
    };
    log_record(level, "request", fields, COUNT(fields));
}

void monitor_request(struct monitor *monitor, const struct http_summary *summary)
{
    const struct route *route = summary->route;
    const char *pattern = route ? route->path : "unknown";
    /* Or anybody could make a series of each method for each route. */
    const char *method = route && summary->status != 405 ? route->method : "other";
    const char *reason = route && route->any_host ? NULL : refusal_reason(summary);
    char status[16];
    (void)snprintf(status, sizeof status, "%u", summary->status ?: STATUS_HUNG_UP);
    metrics_add(&monitor->metrics, &requests, LABELS(method, pattern, status), 1);
    if (reason)
        metrics_add(&monitor->metrics, &refusals, LABELS(noted(summary, NOTE_KEY), reason), 1);
    else if (route && summary->status > 0 && summary->status < 400)
        metrics_add(&monitor->metrics, &request_seconds, LABELS(method, pattern),
                    summary->ms / 1e3);
    enum log_level level = level_of(monitor, summary);
    if (log_wants(level))
        log_request(level, summary, pattern, status);
}

void monitor_note_run(struct http_request *request, const struct run *run)
{
    if (!run)
        return;
    http_note(request, NOTE_RUN, run_id_of(run));
    http_note(request, NOTE_OUTCOME, run_outcome_of(run));
}
