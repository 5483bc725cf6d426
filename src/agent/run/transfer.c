/* Moves bytes between a run's folder and its sandbox. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "agent/run/parts.h"
#include "base/fd.h"
#include "engine/files.h"

void transfer_drop(struct runner *runner)
{
    file_task_drop(&runner->file_task);
    fd_drop(&runner->transfer.file);
}

static void on_ended(void *context, const struct error *failure)
{
    step_conclude(context, failure);
}

static int start(struct runner *runner, const struct file_request *request, const char *part,
                 struct file_events events, struct error *err)
{
    int entered = sandbox_enter(runner, err);
    if (entered != STEP_DONE)
        return entered;
    runner->transfer.size = 0;
    runner->transfer.file =
        archive_open_part(runner->agents->shelf, runner->run->id.text, part,
                          events.data ? O_WRONLY | O_CREAT | O_TRUNC : O_RDONLY);
    if (runner->transfer.file < 0)
        return error_errno(err, "open the run's %s", part);
    return file_task_start(box_service(runner->visit.box), request, events, &runner->file_task,
                           err) < 0
               ? error_result(err)
               : STEP_WAITING;
}

static void send_more(void *context)
{
    struct runner *runner = context;
    char bytes[64 * KIB];
    ssize_t size = 0;
    if (runner->transfer.file < 0)
        return;
    while ((size = read(runner->transfer.file, bytes, sizeof bytes)) > 0)
        if (!file_task_write(runner->file_task, (struct span){bytes, (size_t)size}))
            return;
    /* After a failed read the archive is cut short, which the sandbox reports. */
    fd_drop(&runner->transfer.file);
    file_task_finish(runner->file_task);
}

int transfer_unpack(struct runner *runner, const char *part, const char *folder, struct error *err)
{
    struct file_request request = {.operation = FILE_UNPACK, .path = span_of(folder)};
    struct file_events events = {.drained = send_more, .ended = on_ended, .context = runner};
    int result = start(runner, &request, part, events, err);
    if (result == STEP_WAITING)
        send_more(runner);
    return result;
}

int transfer_write(struct runner *runner, const char *path, struct span bytes, struct error *err)
{
    struct file_request request = {.operation = FILE_WRITE, .path = span_of(path)};
    struct file_events events = {.ended = on_ended, .context = runner};
    int entered = sandbox_enter(runner, err);
    if (entered != STEP_DONE)
        return entered;
    if (file_task_start(box_service(runner->visit.box), &request, events, &runner->file_task, err) <
        0)
        return error_result(err);
    (void)file_task_write(runner->file_task, bytes);
    file_task_finish(runner->file_task);
    return STEP_WAITING;
}

static void on_data(void *context, struct span bytes)
{
    struct runner *runner = context;
    struct error failure;
    runner->transfer.size += bytes.size;
    if (runner->transfer.size > runner->transfer.limit) {
        step_conclude(runner, NULL);
    } else if (fd_write_all(runner->transfer.file, bytes.data, bytes.size) < 0) {
        (void)error_errno(&failure, "cannot keep the file");
        step_conclude(runner, &failure);
    }
}

int transfer_fetch(struct runner *runner, struct span path, uint64_t limit, struct error *err)
{
    struct file_request request = {.operation = FILE_READ, .path = path};
    struct file_events events = {.data = on_data, .ended = on_ended, .context = runner};
    runner->transfer.limit = limit;
    return start(runner, &request, FETCHED_PART, events, err);
}

int transfer_keep(struct runner *runner, const char *part, struct error *err)
{
    AUTO(fd_drop) int folder = archive_open_folder(runner->agents->shelf, runner->run->id.text);
    return renameat(folder, FETCHED_PART, folder, part) < 0 ? error_errno(err, "keep the file") : 0;
}
