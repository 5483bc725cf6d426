/* Gives the end event when a process of the sandbox exits. */
#include "agent/model/parts.h"
#include "engine/command.h"

void service_stop_watching(struct model_service *service)
{
    attachment_drop(&service->watched_command);
    process_drop(&service->watcher);
}

static void on_command_ended(void *service, const struct command_result *result)
{
    model_service_end(service, (struct model_end){.reason = "exited",
                                                  .has_exit_code = !result->failure.code,
                                                  .exit_code = result->exit.code});
}

static void on_watcher_ended(void *service, const struct process_end *end)
{
    bool saw_it = !end->failure.code && end->exit.code == 0;
    model_service_end(service, (struct model_end){.reason = saw_it ? "exited" : "watch_lost"});
}

/* Only a command's exit code is known, since only its parent can learn one. */
static int watch_command(struct model_service *service, struct command *command, struct error *err)
{
    struct command_events events = {.ended = on_command_ended, .context = service};
    if (command_attach(command, false, events, &service->watched_command, err) < 0)
        return error_result(err);
    attachment_mark_passing(service->watched_command);
    return 0;
}

int model_service_watch(struct model_service *service, int pid, struct error *err)
{
    struct box *box = service->stay.box;
    struct command *command = NULL;
    service_stop_watching(service);
    service->has_ended = false;
    if (commands_find(box_commands(box), pid, &command, err) == 0)
        return watch_command(service, command, err);
    AUTO(buffer_drop) struct buffer words = {0};
    buffer_add_entry(&words, GUEST_PROGRAMS "/hutch-rock");
    buffer_add_entry(&words, "model-service");
    buffer_add_entry(&words, "await-exit");
    buffer_printf(&words, "--pid=%d%c", pid, 0);
    struct process_spec spec = {.arguments = buffer_span(&words), .folder = "/"};
    struct process_events events = {.ended = on_watcher_ended, .context = service};
    return process_start(box_service(box), &spec, events, &service->watcher, err);
}
