/* The processes that the server has asked for, and what it may ask about them. */
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/memory.h"
#include "guest/service/arrival.h"
#include "guest/service/file_child.h"
#include "guest/service/service.h"
#include "guest/service/spawn.h"

/* Each goes on, now or later, to adopt the child or refuse it. An error refuses it. */
static int (*const starters[PROCESS_KIND_COUNT])(struct child *child, struct error *err) = {
    [PROCESS_PROGRAM] = spawn_program,
    [PROCESS_FILES] = file_child_start,
    [PROCESS_ARRIVAL] = arrival_expect,
};

struct child *child_find(struct service *service, uint32_t number)
{
    struct child *child = NULL;
    TAILQ_FOREACH(child, &service->children, entry)
    if (child->number == number)
        break;
    return child;
}

static struct child *child_new(struct service *service, uint32_t number)
{
    struct child *child = NEW(struct child);
    *child = (struct child){.service = service, .number = number, .relay.credit = SERVICE_WINDOW};
    TAILQ_INSERT_TAIL(&service->children, child, entry);
    return child;
}

static void forget_request(struct child *child)
{
    for (int part = 0; part < PART_COUNT; part++)
        buffer_drop(&child->request[part]);
}

void child_free(struct child *child)
{
    TAILQ_REMOVE(&child->service->children, child, entry);
    forget_request(child);
    watcher_stop(&child->birth);
    relay_close(child);
    family_drop(&child->family);
    free(child);
}

void child_send(struct child *child, enum message_type type, uint32_t detail, struct span body)
{
    service_send(child->service, (struct message){type, child->number, detail, body});
}

void child_announce(struct child *child)
{
    forget_request(child);
    child->started = true;
    child_send(child, MESSAGE_STARTED, (uint32_t)child->first_pid, (struct span){0});
    relay_advance(child);
}

void child_attach(struct child *child, pid_t pid, const int streams[STREAM_COUNT])
{
    child->pid = child->first_pid = pid;
    relay_open(child, streams);
}

void child_adopt(struct child *child, pid_t pid, const int streams[STREAM_COUNT])
{
    child_attach(child, pid, streams);
    child_announce(child);
}

void child_refuse(struct child *child, const struct error *why)
{
    child_send(child, MESSAGE_REFUSED, (uint32_t)why->code, span_of(why->text));
    child_free(child);
}

void child_exited(struct child *child, struct process_exit exit)
{
    if (child->exited)
        return;
    if (child->family.pursues_offspring)
        family_signal(&child->family, child->pid, SIGKILL, false);
    child->pid = 0;
    child->exited = true;
    child->exit = exit;
    relay_owe_everything(child);
    relay_advance(child);
}

void children_reap(struct service *service)
{
    int status = 0;
    struct rusage usage;
    for (pid_t pid; (pid = wait4(-1, &status, WNOHANG | __WALL, &usage)) > 0;) {
        struct child *child = NULL;
        TAILQ_FOREACH(child, &service->children, entry)
        if (child->pid == pid)
            break;
        struct frame_end end = frame_end_from_wait(status, &usage);
        if (child)
            child_exited(child, (struct process_exit){
                                    .code = end.exit_code,
                                    .signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0,
                                    .cpu_us = end.cpu_us,
                                    .peak_memory_kb = end.peak_memory_kb,
                                });
    }
}

static void start(struct child *child, const struct message *message)
{
    struct error err = {EPROTO, "this kind of process cannot be started"};
    child->kind = message->detail;
    if (child->kind >= PROCESS_KIND_COUNT || !starters[child->kind] ||
        !message_read_body(message, &child->options, sizeof child->options) ||
        starters[child->kind](child, &err) < 0)
        child_refuse(child, &err);
}

static void send_signal(struct child *child, int signal, enum signal_reach reach)
{
    if (child->pid <= 1)
        return;
    if (reach == REACH_FAMILY || reach == REACH_OFFSPRING) {
        family_signal(&child->family, child->pid, signal, reach == REACH_FAMILY);
        return;
    }
    pid_t group = reach == REACH_GROUP ? relay_foreground_group(child) : 0;
    /* The newborn may not have its own group yet. */
    if (group <= 1 || kill(-group, signal) < 0)
        (void)kill(child->pid, signal);
}

static void drop(struct child *child, enum signal_reach reach)
{
    /* A file operation sees its streams close, and tidies up after itself. */
    if (child->kind != PROCESS_FILES)
        send_signal(child, SIGKILL, reach);
    child_free(child);
}

void children_obey(struct service *service, const struct message *message)
{
    struct child *child = child_find(service, message->process);
    if (!child && message->type != MESSAGE_REQUEST && message->type != MESSAGE_START)
        return;
    child = child ?: child_new(service, message->process);
    uint32_t signal = 0;
    switch (message->type) {
    case MESSAGE_REQUEST:
        if (message->detail < PART_COUNT)
            buffer_add_span(&child->request[message->detail], message->body);
        break;
    case MESSAGE_START:
        start(child, message);
        break;
    case MESSAGE_SIGNAL:
        if (message_read_body(message, &signal, sizeof signal))
            send_signal(child, (int)signal, message->detail);
        break;
    case MESSAGE_MARK:
        family_mark(&child->family);
        break;
    case MESSAGE_DROP:
        drop(child, message->detail);
        break;
    default:
        relay_obey(child, message);
    }
}
