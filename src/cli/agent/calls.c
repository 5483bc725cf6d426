/* Starts runs on a server, with their uploads, and cancels them on Ctrl-C. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/agent/parts.h"
#include "cli/terminal.h"
#include "cli/transfer.h"

char *run_route(const char *id, const char *tail)
{
    struct buffer route = {0};
    buffer_add_text(&route, "/v1/agent-runs/");
    remote_add_escaped(&route, span_of(id));
    buffer_add_text(&route, tail);
    return route.data;
}

static void cancel(const struct agent_client *client, const char *id)
{
    AUTO(string_drop) char *route = run_route(id, "/cancel");
    struct remote_request request = {.path = route, .json = span_of("{}")};
    struct error err;
    if (remote_call(&client->invocation->settings, &request, NULL, &err) < 0)
        log_warning("cannot cancel %s: %s", id, err.text);
}

static void interrupt(struct agent_client *client)
{
    (void)pthread_mutex_lock(&client->lock);
    AUTO(buffer_drop) struct buffer ids = buffer_take(&client->started);
    client->is_interrupted = true;
    (void)pthread_mutex_unlock(&client->lock);
    log_info("cancelling; press Ctrl-C twice to leave at once");
    for (struct span rest = buffer_span(&ids), id; span_split(&rest, '\0', &id);)
        cancel(client, id.data);
}

static void *listen_for_signals(void *context)
{
    struct agent_client *client = context;
    struct pollfd sources[] = {{.fd = client->signals, .events = POLLIN},
                               {.fd = client->quit, .events = POLLIN}};
    while (TEMP_FAILURE_RETRY(poll(sources, COUNT(sources), -1)) > 0 && !sources[1].revents) {
        char signal = 0;
        if (read(client->signals, &signal, 1) == 1 && signal != SIGWINCH)
            interrupt(client);
    }
    return NULL;
}

bool client_is_interrupted(struct agent_client *client)
{
    (void)pthread_mutex_lock(&client->lock);
    bool is_interrupted = client->is_interrupted;
    (void)pthread_mutex_unlock(&client->lock);
    return is_interrupted;
}

void client_adopt(struct agent_client *client, struct span run)
{
    AUTO(string_drop) char *id = json_copy_string(json_get(run, "id"));
    (void)pthread_mutex_lock(&client->lock);
    bool is_too_late = client->is_interrupted;
    if (id && !is_too_late)
        buffer_add_entry(&client->started, id);
    (void)pthread_mutex_unlock(&client->lock);
    if (id && is_too_late)
        cancel(client, id);
}

void client_release(struct agent_client *client, struct span run)
{
    (void)pthread_mutex_lock(&client->lock);
    AUTO(buffer_drop) struct buffer ids = buffer_take(&client->started);
    for (struct span rest = buffer_span(&ids), id; span_split(&rest, '\0', &id);)
        if (!json_string_is(json_get(run, "id"), id.data))
            buffer_add_entry(&client->started, id.data);
    (void)pthread_mutex_unlock(&client->lock);
}

int client_open(struct agent_client *client, const struct invocation *invocation, struct error *err)
{
    *client = (struct agent_client){.invocation = invocation,
                                    .submitting = PTHREAD_MUTEX_INITIALIZER,
                                    .lock = PTHREAD_MUTEX_INITIALIZER};
    return own_server_start(invocation, &client->server, err);
}

int client_prepare(struct agent_client *client, struct error *err)
{
    buffer_add_text(&client->shared, "{");
    if (write_shared_options(client->invocation, client->server.pid > 0, &client->shared, err) <
        0) {
        err->code = EINVAL;
        return error_result(err);
    }
    buffer_add_text(&client->shared, "}");
    client->signals = terminal_catch_signals(err);
    if (client->signals < 0)
        return error_result(err);
    client->quit = eventfd(0, EFD_CLOEXEC);
    if (client->quit > 0 &&
        (errno = pthread_create(&client->listener, NULL, listen_for_signals, client)) == 0)
        return 0;
    fd_drop(&client->quit);
    return error_errno(err, "start a thread");
}

static void memo_drop(struct upload_memo *memo)
{
    string_drop(&memo->folder);
    string_drop(&memo->id);
}

void client_drop(struct agent_client *client)
{
    if (client->quit > 0 && eventfd_write(client->quit, 1) == 0) {
        (void)pthread_join(client->listener, NULL);
        fd_drop(&client->quit);
        (void)signal(SIGINT, SIG_DFL);
    }
    (void)fflush(stdout);
    if (client->invocation)
        own_server_stop(&client->invocation->settings, &client->server);
    memo_drop(&client->project);
    memo_drop(&client->source);
    buffer_drop(&client->shared);
    buffer_drop(&client->started);
}

static int write_upload(const struct settings *settings, struct upload_memo *memo, const char *name,
                        const char *folder, struct buffer *out, struct error *err)
{
    AUTO(buffer_drop) struct buffer reply = {0};
    if (!folder)
        return 0;
    if (!memo->id || strcmp(memo->folder, folder) != 0) {
        memo_drop(memo);
        if (transfer_post_folder(settings, "/v1/uploads", folder, &reply, err) < 0)
            return error_context(err, "cannot send %.200s", folder);
        memo->folder = span_copy(span_of(folder));
        memo->id = json_copy_string(json_get(buffer_span(&reply), "upload"));
    }
    json_write_text_member(out, name, memo->id);
    return 0;
}

static void write_members(struct buffer *out, struct span object, struct span overriding)
{
    for (struct span key, value; json_next_member(&object, &key, &value);) {
        AUTO(string_drop) char *name = json_copy_string(key);
        if (json_get(overriding, name).size > 0)
            continue;
        json_write_key(out, name);
        buffer_add_span(out, value);
    }
}

static int send_request(struct agent_client *client, struct remote_request request, struct span own,
                        const char *project, struct buffer *reply, struct error *err)
{
    const struct settings *settings = &client->invocation->settings;
    const char *source = invocation_option(client->invocation, "source");
    AUTO(buffer_drop) struct buffer body = {0};
    buffer_add_text(&body, "{");
    write_members(&body, buffer_span(&client->shared), own);
    write_members(&body, own, span_of("{}"));
    if (write_upload(settings, &client->source, "source_upload", is_folder(source) ? source : NULL,
                     &body, err) < 0 ||
        write_upload(settings, &client->project, "project_upload", project, &body, err) < 0)
        return error_result(err);
    buffer_add_text(&body, "}");
    request.json = buffer_span(&body);
    return client_is_interrupted(client) ? error_set(err, ECANCELED, "cancelled")
                                         : remote_call(settings, &request, reply, err);
}

int client_submit(struct agent_client *client, struct remote_request request, struct span own,
                  const char *project, struct buffer *reply, struct error *err)
{
    (void)pthread_mutex_lock(&client->submitting);
    int result = send_request(client, request, own, project, reply, err);
    if (result == -EINVAL &&
        span_contains(span_of(err->text), "_upload: there is no such upload")) {
        memo_drop(&client->project);
        memo_drop(&client->source);
        result = send_request(client, request, own, project, reply, err);
    }
    (void)pthread_mutex_unlock(&client->submitting);
    return result;
}
