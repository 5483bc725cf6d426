#include "base/log_writer.h"

#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/log.h"
#include "base/work.h"

/* Routine lines leave room for the others. */
#define MAX_BACKLOG (1 * MIB)
#define MAX_ROUTINE_BACKLOG (MAX_BACKLOG / 4 * 3)
/* Routine lines gather for so long, so that a busy server seldom has to wake the thread. */
#define GATHER_MS 20
#define FAREWELL_MS 500

/* A process has one stderr, and so one of these. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t stirred;
    pthread_t thread;
    bool is_started;
    bool is_file;
    bool is_urgent;
    bool is_stopping;
    struct buffer backlog;
    uint64_t dropped;
    uint64_t dropped_and_told;
} writer = {.lock = PTHREAD_MUTEX_INITIALIZER, .stirred = PTHREAD_COND_INITIALIZER};

static struct timespec from_now(clockid_t clock, long ms)
{
    struct timespec now;
    (void)clock_gettime(clock, &now);
    long ns = now.tv_nsec + ms * 1000000;
    return (struct timespec){now.tv_sec + ns / 1000000000, ns % 1000000000};
}

/* Whole lines, and no more than a pipe takes at once: others may be writing to it too. */
static size_t next_piece_size(struct span lines)
{
    const char *end =
        writer.is_file || lines.size <= PIPE_BUF ? NULL : memrchr(lines.data, '\n', PIPE_BUF);
    return end ? (size_t)(end + 1 - lines.data) : lines.size;
}

/* Returns how many were lost. */
static uint64_t write_lines(struct span lines)
{
    while (lines.size > 0) {
        ssize_t written = write(STDERR_FILENO, lines.data, next_piece_size(lines));
        if (written > 0)
            lines = span_from(lines, (size_t)written);
        else if (written < 0 && errno == EAGAIN)
            (void)poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        else if (written == 0 || errno != EINTR)
            break;
    }
    uint64_t lost = 0;
    for (size_t at = 0; at < lines.size; at++)
        lost += lines.data[at] == '\n';
    return lost;
}

/* With the lock held. False when it is time to stop. */
static bool await_lines(void)
{
    while (writer.backlog.size == 0 && !writer.is_stopping)
        (void)pthread_cond_wait(&writer.stirred, &writer.lock);
    struct timespec end = from_now(CLOCK_MONOTONIC, GATHER_MS);
    while (!writer.is_urgent && !writer.is_stopping &&
           pthread_cond_clockwait(&writer.stirred, &writer.lock, CLOCK_MONOTONIC, &end) == 0)
        continue;
    writer.is_urgent = false;
    return writer.backlog.size > 0;
}

static void *keep_writing(UNUSED void *context)
{
    (void)pthread_mutex_lock(&writer.lock);
    while (await_lines()) {
        AUTO(buffer_drop) struct buffer lines = buffer_take(&writer.backlog);
        AUTO(buffer_drop) struct buffer notice = {0};
        uint64_t untold = writer.dropped - writer.dropped_and_told;
        (void)pthread_mutex_unlock(&writer.lock);
        uint64_t lost = write_lines(buffer_span(&lines));
        if (untold > 0)
            log_write_loss(&notice, untold);
        bool is_told = write_lines(buffer_span(&notice)) == 0;
        (void)pthread_mutex_lock(&writer.lock);
        writer.dropped += lost;
        writer.dropped_and_told += is_told ? untold : 0;
    }
    (void)pthread_mutex_unlock(&writer.lock);
    return NULL;
}

static void take_line(struct span line, bool is_routine)
{
    /* A file has no reader to wait for, and this way a crash does not lose the line before it. */
    bool is_direct = writer.is_file && !is_routine;
    uint64_t lost = is_direct ? write_lines(line) : 0;
    (void)pthread_mutex_lock(&writer.lock);
    bool must_wake = writer.backlog.size == 0 || !is_routine;
    if (is_direct) {
        writer.dropped += lost;
    } else if (writer.backlog.size + line.size > (is_routine ? MAX_ROUTINE_BACKLOG : MAX_BACKLOG)) {
        writer.dropped++;
    } else {
        buffer_add_span(&writer.backlog, line);
        writer.is_urgent |= !is_routine;
    }
    (void)pthread_mutex_unlock(&writer.lock);
    if (must_wake && !is_direct)
        (void)pthread_cond_signal(&writer.stirred);
}

int log_writer_start(struct error *err)
{
    struct stat status;
    writer.is_file = fstat(STDERR_FILENO, &status) == 0 && S_ISREG(status.st_mode);
    int failure = -thread_start(&writer.thread, keep_writing, NULL);
    if (failure)
        return error_set(err, failure, "start the log's thread: %s", strerror(failure));
    writer.is_started = true;
    log_divert(take_line);
    return 0;
}

void log_writer_stop(void)
{
    if (!writer.is_started)
        return;
    writer.is_started = false;
    (void)pthread_mutex_lock(&writer.lock);
    writer.is_stopping = true;
    (void)pthread_mutex_unlock(&writer.lock);
    (void)pthread_cond_signal(&writer.stirred);
    struct timespec end = from_now(CLOCK_REALTIME, FAREWELL_MS);
    /* A thread that is stuck ends with the process, and later lines must not get stuck too. */
    if (pthread_timedjoin_np(writer.thread, NULL, &end) == 0)
        log_divert(NULL);
}

uint64_t log_writer_dropped(void)
{
    (void)pthread_mutex_lock(&writer.lock);
    uint64_t dropped = writer.dropped;
    (void)pthread_mutex_unlock(&writer.lock);
    return dropped;
}
