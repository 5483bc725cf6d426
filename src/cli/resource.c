#include "cli/resource.h"

#include <stdlib.h>

#include "base/log.h"
#include "cli/remote.h"

int resource_call(const struct invocation *invocation, const char *method, const char *path,
                  struct span body, struct buffer *reply, struct error *err)
{
    struct remote_request request = {.method = method, .path = path, .json = body};
    if (remote_call(&invocation->settings, &request, reply, err) == -ENOENT)
        return error_set(err, ECONNREFUSED,
                         "this needs a server, and none is up; start one with `hutch serve`");
    return reply->size > 0 ? 0 : error_result(err);
}

int resource_fail(const struct error *err)
{
    log_error("%s", err->text);
    return err->code == EINVAL ? EXIT_USAGE : EXIT_HUTCH_FAILED;
}

int resource_print(const struct invocation *invocation, struct span reply,
                   void (*report)(struct span reply))
{
    if (invocation_option(invocation, "json"))
        printf("%.*s\n", (int)reply.size, reply.data);
    else if (report)
        report(reply);
    return EXIT_SUCCESS;
}

int resource_ask(const struct invocation *invocation, const char *method, const char *collection,
                 const char *id, const char *tail, struct span body,
                 void (*report)(struct span reply))
{
    AUTO(buffer_drop) struct buffer path = {0};
    AUTO(buffer_drop) struct buffer reply = {0};
    struct error err;
    buffer_printf(&path, "/v1/%s%s", collection, id ? "/" : "");
    remote_add_escaped(&path, span_of(id));
    buffer_add_text(&path, tail);
    if (resource_call(invocation, method, path.data, body, &reply, &err) < 0)
        return resource_fail(&err);
    return resource_print(invocation, buffer_span(&reply), report);
}
