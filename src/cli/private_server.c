#include "cli/private_server.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/timer.h"
#include "cli/data_dir.h"
#include "engine/box.h"

#define LOG_FILE "server.log"
#define SWEEP_INTERVAL_MS 5
/* What is left after this, the folder's next server deletes. */
#define SWEEP_PATIENCE_MS 10000

struct private_server {
    struct event_base *loop;
    struct engine *engine; /* NULL until it is healthy */
    char *folder;
    int first_stderr; /* until the path is printed */
    struct event *input;
    struct event *ready;
    struct event *sweep;
    double sweep_deadline_ms;
    bool stopping;
};

static void delete_sandbox(struct boxes *boxes, const struct key *key, const char *id)
{
    struct box *box = NULL;
    if (boxes_find(boxes, key, span_of(id), &box, &(struct error){0}) < 0)
        return;
    struct box_task *task = box_act(box, BOX_DELETE, (struct box_task_events){0});
    box_task_drop(&task);
}

static void delete_snapshot(struct boxes *boxes, const struct key *key, const char *id)
{
    struct box_task *task =
        snapshot_delete(boxes, key, span_of(id), (struct box_task_events){0}, &(struct error){0});
    box_task_drop(&task);
}

/* An agent takes minutes to install, so its snapshot stays for the folder's next server. */
static bool is_installation(struct span item)
{
    return span_starts_with(json_get(item, "name"), "\"agent-");
}

static void delete_each(struct boxes *boxes, const struct key *key, struct span list,
                        void (*delete_one)(struct boxes *boxes, const struct key *key,
                                           const char *id))
{
    for (struct span item; json_next_element(&list, &item);) {
        AUTO(string_drop) char *id = json_copy_string(json_get(item, "id"));
        if (!is_installation(item))
            delete_one(boxes, key, id);
    }
}

static void delete_all_of(struct boxes *boxes, const struct key *key)
{
    AUTO(buffer_drop) struct buffer sandboxes = {0};
    AUTO(buffer_drop) struct buffer snapshots = {0};
    boxes_list(boxes, key, &(struct box_filter){.limit = UINT_MAX}, &sandboxes);
    delete_each(boxes, key, json_get(buffer_span(&sandboxes), "sandboxes"), delete_sandbox);
    snapshots_list(boxes, key, &snapshots);
    delete_each(boxes, key, json_get(buffer_span(&snapshots), "snapshots"), delete_snapshot);
}

static void delete_everything(const struct engine *engine)
{
    const struct key *key = NULL;
    for (size_t i = 0; (key = keys_at(engine_keys(engine), i)); i++)
        delete_all_of(engine_boxes(engine), key);
}

static bool has_files_to_delete(const struct engine *engine)
{
    AUTO(buffer_drop) struct buffer names = {0};
    folder_list(engine_store(engine)->shelves[SHELF_DRAFTS], &names);
    return names.size > 0 || boxes_are_erasing(engine_boxes(engine));
}

static void on_sweep(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct private_server *server = context;
    delete_everything(server->engine);
    if (has_files_to_delete(server->engine) && clock_ms() < server->sweep_deadline_ms)
        timer_arm(server->sweep, SWEEP_INTERVAL_MS);
    else
        (void)event_base_loopbreak(server->loop);
}

void private_server_stop(struct private_server *server)
{
    if (server->stopping)
        return;
    server->stopping = true;
    (void)event_del(server->input);
    server->sweep_deadline_ms = clock_ms() + SWEEP_PATIENCE_MS;
    if (server->engine)
        timer_arm(server->sweep, 0);
    else
        (void)event_base_loopbreak(server->loop);
}

static void on_input(evutil_socket_t fd, UNUSED short what, void *server)
{
    char ignored[256];
    ssize_t size = read(fd, ignored, sizeof ignored);
    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
        private_server_stop(server);
}

static void on_ready(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct private_server *server = context;
    delete_everything(server->engine);
    fd_drop(&server->first_stderr);
    (void)dprintf(STDOUT_FILENO, "%s/" LOCAL_SOCKET "\n", server->folder);
}

void private_server_announce(struct private_server *server, struct engine *engine)
{
    server->engine = engine;
    /* The engine is in the middle of telling us that it is healthy. */
    event_active(server->ready, 0, 0);
}

void private_server_give_up(struct private_server *server)
{
    if (server && server->first_stderr >= 0)
        (void)dup2(server->first_stderr, STDERR_FILENO);
}

static int claim_folder(const char *data_dir, char **path, struct error *err)
{
    if (!data_dir)
        return data_dir_claim(NULL, err);
    for (int number = 1; number <= MAX_PRIVATE_SERVERS; number++) {
        AUTO(string_drop) char *candidate = string_format("%s/private/%d", data_dir, number);
        AUTO(fd_drop) int folder = data_dir_claim(candidate, err);
        if (folder == -EBUSY)
            continue;
        if (folder < 0)
            return folder;
        *path = realpath(candidate, NULL);
        return *path ? fd_take(&folder) : error_errno(err, "find %s", candidate);
    }
    return error_set(err, EBUSY,
                     "%d private servers are running already; start one `hutch serve` for all",
                     MAX_PRIVATE_SERVERS);
}

static int log_to_file(struct private_server *server, int folder, struct error *err)
{
    AUTO(fd_drop)
    int log = openat(folder, LOG_FILE,
                     O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
    server->first_stderr = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (log < 0 || server->first_stderr < 0 || dup2(log, STDERR_FILENO) < 0)
        return error_errno(err, "open %s/" LOG_FILE, server->folder);
    return 0;
}

int private_server_open(struct event_base *loop, const char *data_dir, struct private_server **out,
                        struct error *err)
{
    AUTO(private_server_drop) struct private_server *server = NEW(struct private_server);
    *server = (struct private_server){
        .loop = loop,
        .first_stderr = -1,
        .input = event_new(loop, STDIN_FILENO, EV_READ | EV_PERSIST, on_input, server),
        .ready = evtimer_new(loop, on_ready, server),
        .sweep = evtimer_new(loop, on_sweep, server)};
    struct stat input;
    if (fstat(STDIN_FILENO, &input) < 0 || !(S_ISFIFO(input.st_mode) || S_ISSOCK(input.st_mode)) ||
        event_add(server->input, NULL) < 0)
        return error_set(err, EINVAL,
                         "--private stops when its standard input ends, so that must be a pipe");
    AUTO(fd_drop) int folder = claim_folder(data_dir, &server->folder, err);
    if (folder < 0 || log_to_file(server, folder, err) < 0)
        return error_result(err);
    /* Ctrl-C in the program's terminal is the program's to handle. */
    (void)setsid();
    *out = server;
    server = NULL;
    return fd_take(&folder);
}

void private_server_drop(struct private_server **server)
{
    struct private_server *dropped = *server;
    *server = NULL;
    if (!dropped)
        return;
    event_free(dropped->input);
    event_free(dropped->ready);
    event_free(dropped->sweep);
    fd_drop(&dropped->first_stderr);
    free(dropped->folder);
    free(dropped);
}

const char *private_server_folder(const struct private_server *server)
{
    return server->folder;
}
