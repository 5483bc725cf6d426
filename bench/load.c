/*
 * The benchmark's load client. Each client is a thread that calls a function with {"a": A, "b": B},
 * checks that the answer is A + B, pauses, and calls again. One wrong answer fails the whole
 * measurement. The figures are printed as JSON.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/memory.h"
#include "target.h"

#define MAX_CLIENTS 256

static const char usage[] =
    "usage: hutch-load CLIENTS SECONDS PAUSE_MS http PORT LANGUAGE CODE\n"
    "       hutch-load CLIENTS SECONDS PAUSE_MS exec /PROGRAM [WORD]...\n"
    "http takes its key from HUTCH_API_KEY. exec passes the arguments as a last word.\n";

struct load {
    size_t client_count;
    double seconds;
    double pause_ms;
    struct http_target http;
    char *const *command; /* NULL for HTTP */

    double deadline_ms;
    atomic_long next_call;
    atomic_bool failed;
};

struct client {
    struct load *load;
    pthread_t thread;
    struct buffer latencies; /* doubles, in milliseconds */
    struct error err;
};

static int call_and_check(struct client *client, int *connection)
{
    struct load *load = client->load;
    /* No two calls have the same sum, so a stale or misrouted reply cannot pass. */
    long a = atomic_fetch_add(&load->next_call, 1);
    long b = 7 * a + 3;
    AUTO(string_drop) char *arguments = string_format("{\"a\":%ld,\"b\":%ld}", a, b);
    AUTO(string_drop) char *expected = string_format("%ld", a + b);
    AUTO(buffer_drop) struct buffer reply = {0};
    struct span result = {0};

    double start_ms = clock_ms();
    int outcome = load->command ? exec_call(load->command, arguments, &reply, &result, &client->err)
                                : http_call(&load->http, connection, arguments, &reply, &result,
                                            &client->err);
    double latency_ms = clock_ms() - start_ms;
    if (outcome < 0)
        return outcome;
    if (!span_is(result, expected))
        return error_set(&client->err, EPROTO, "wrong answer for %s: got %.*s, expected %s",
                         arguments, SPAN_FORMAT(result), expected);
    buffer_add(&client->latencies, &latency_ms, sizeof latency_ms);
    return 0;
}

static void *client_main(void *data)
{
    struct client *client = data;
    struct load *load = client->load;
    AUTO(fd_drop) int connection = -1;
    do {
        if (call_and_check(client, &connection) < 0)
            load->failed = true;
        else if (load->pause_ms > 0)
            (void)usleep((useconds_t)(load->pause_ms * 1e3));
    } while (!load->failed && clock_ms() < load->deadline_ms);
    return NULL;
}

/* Adds every client's latencies to one list. Calls under way at the deadline finish and count. */
static int run_clients(struct load *load, struct buffer *latencies, struct error *err)
{
    struct client *clients = memory_zeroed(load->client_count * sizeof *clients);
    int result = 0;
    size_t started = 0;
    for (; started < load->client_count; started++) {
        clients[started].load = load;
        int code = pthread_create(&clients[started].thread, NULL, client_main, &clients[started]);
        if (code != 0) {
            load->failed = true;
            result = error_set(err, code, "start a client: %s", strerror(code));
            break;
        }
    }
    for (size_t i = 0; i < started; i++) {
        (void)pthread_join(clients[i].thread, NULL);
        if (clients[i].err.text[0] && result == 0) {
            *err = clients[i].err;
            result = error_result(err);
        }
        buffer_add_span(latencies, buffer_span(&clients[i].latencies));
        buffer_drop(&clients[i].latencies);
    }
    free(clients);
    return result;
}

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* By nearest rank, so every figure is a latency that was really seen. */
static double percentile(const double *sorted, size_t count, size_t percent)
{
    return sorted[(count * percent + 99) / 100 - 1];
}

static void print_figures(struct buffer *latencies, double seconds)
{
    double *values = (double *)latencies->data;
    size_t count = latencies->size / sizeof *values;
    qsort(values, count, sizeof *values, compare_doubles);
    printf("{\"calls\":%zu,\"rate\":%.3f,\"p50_ms\":%.4f,\"p99_ms\":%.4f}\n", count,
           (double)count / seconds, percentile(values, count, 50), percentile(values, count, 99));
}

static bool read_number(const char *text, double low, double high, double *out)
{
    return span_to_number(span_of(text), out) && *out >= low && *out <= high;
}

static bool read_command_line(int argc, char **argv, struct load *load)
{
    double clients, port;
    if (argc < 6 || !read_number(argv[1], 1, MAX_CLIENTS, &clients) ||
        !read_number(argv[2], 0, 86400, &load->seconds) ||
        !read_number(argv[3], 0, 60000, &load->pause_ms))
        return false;
    load->client_count = (size_t)clients;

    if (strcmp(argv[4], "exec") == 0) {
        load->command = argv + 5;
        return true;
    }
    if (strcmp(argv[4], "http") != 0 || argc != 8 || !read_number(argv[5], 1, UINT16_MAX, &port))
        return false;
    load->http = (struct http_target){
        .port = (uint16_t)port,
        .key = getenv("HUTCH_API_KEY"),
        .language = argv[6],
        .code = argv[7],
    };
    return load->http.key != NULL;
}

int main(int argc, char **argv)
{
    struct load load = {0};
    if (!read_command_line(argc, argv, &load)) {
        fputs(usage, stderr);
        return 2;
    }

    AUTO(buffer_drop) struct buffer latencies = {0};
    struct error err = {0};
    double start_ms = clock_ms();
    load.deadline_ms = start_ms + load.seconds * 1e3;
    if (run_clients(&load, &latencies, &err) < 0) {
        fprintf(stderr, "hutch-load: %s\n", err.text);
        return 1;
    }
    print_figures(&latencies, (clock_ms() - start_ms) / 1e3);
    return 0;
}
