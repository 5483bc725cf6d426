#include "guest/service/file_child.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/fd.h"
#include "guest/service/file_job.h"
#include "guest/service/spawn.h"

static _Noreturn void become_job(const struct child *child, const struct stream_ends *ends)
{
    static const int numbers[] = {0, 1, 2};
    const int *theirs = ends->theirs;
    int input = theirs[STREAM_STDIN] >= 0 ? theirs[STREAM_STDIN] : 0;
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    (void)close(INIT_SERVER_FD);
    if (fd_arrange((int[]){input, theirs[STREAM_STDOUT], theirs[STREAM_CHANNEL]}, numbers, 3) < 0)
        _exit(EXIT_FAILURE);
    struct file_job job = {.input = 0, .output = 1, .channel = 2};
    file_job_run(&job, buffer_span(&child->request[PART_ARGUMENTS]),
                 buffer_text(&child->request[PART_USER]));
    _exit(EXIT_SUCCESS);
}

int file_child_start(struct child *child, struct error *err)
{
    AUTO(stream_ends_drop) struct stream_ends ends;
    if (stream_ends_open(&ends, &child->options, err) < 0)
        return error_result(err);
    pid_t pid = spawn_fork(err);
    if (pid == 0)
        become_job(child, &ends);
    if (pid > 0) {
        stream_ends_attach(&ends, child, pid);
        child_announce(child);
        return 0;
    }
    if (file_job_is_endless(buffer_span(&child->request[PART_ARGUMENTS])))
        return error_result(err);
    child->waits_to_borrow = true;
    return 0;
}

static void note_ready(void *context, UNUSED short ready)
{
    *(bool *)context = true;
}

static void turn_until_ready(struct file_job *job, int fd, short events)
{
    struct service *service = job->context;
    struct watcher watcher;
    bool ready = false;
    struct error ignored;
    user_stop_acting(&job->user);
    watcher_start(&watcher, &service->watchers, fd, events, note_ready, &ready);
    while (!ready)
        service_turn(service);
    (void)watcher_release(&watcher);
    /* It worked when the job began. */
    if (user_act_as(&job->user, &ignored) < 0)
        _exit(EXIT_FAILURE);
}

static void borrow_service(struct child *child)
{
    struct service *service = child->service;
    uint32_t number = child->number;
    AUTO(stream_ends_drop) struct stream_ends ends;
    struct error err;
    child->waits_to_borrow = false;
    if (stream_ends_open(&ends, &child->options, &err) < 0) {
        child_refuse(child, &err);
        return;
    }
    for (int stream = 0; stream < STREAM_COUNT; stream++)
        (void)fd_set_nonblocking(ends.theirs[stream]);
    AUTO(buffer_drop) struct buffer order = buffer_take(&child->request[PART_ARGUMENTS]);
    AUTO(buffer_drop) struct buffer user = buffer_take(&child->request[PART_USER]);
    stream_ends_attach(&ends, child, 1);
    child_announce(child);
    struct file_job job = {.input = ends.theirs[STREAM_STDIN],
                           .output = ends.theirs[STREAM_STDOUT],
                           .channel = ends.theirs[STREAM_CHANNEL],
                           .wait = turn_until_ready,
                           .context = service};
    file_job_run(&job, buffer_span(&order), buffer_text(&user));
    child = child_find(service, number);
    if (child)
        child_exited(child, (struct process_exit){0});
}

static struct child *first_waiting(struct service *service)
{
    struct child *child = NULL;
    TAILQ_FOREACH(child, &service->children, entry)
    if (child->waits_to_borrow)
        break;
    return child;
}

void file_children_borrow_service(struct service *service)
{
    for (struct child *child; (child = first_waiting(service));)
        borrow_service(child);
}
