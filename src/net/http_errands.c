/* Counts the requests under way, for a server that wants to stop without cutting any short. */
#include "net/acceptor.h"
#include "net/http_parts.h"

void http_set_errand(struct http_request *request, enum http_errand errand)
{
    request->server->errands[request->errand]--;
    request->server->errands[errand]++;
    request->errand = errand;
}

unsigned http_server_count(const struct http_server *server, enum http_errand errand)
{
    unsigned count = server->errands[errand];
    for (const struct http_request *request = LIST_FIRST(&server->suspended);
         request && errand == HTTP_WATCH; request = LIST_NEXT(request, entry))
        count -= request->errand == HTTP_WATCH;
    return count;
}

void http_server_stop_listening(struct http_server *server)
{
    acceptor_finish(&server->acceptor);
}
