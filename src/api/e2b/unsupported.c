/* The parts of E2B that Hutch lacks, each refused by name. */
#include "api/e2b/common.h"

#define REFUSER(name, text)                                                                        \
    static void name(UNUSED struct api *api, struct http_request *request)                         \
    {                                                                                              \
        e2b_refuse(request, (struct refusal){.status = 501, .message = (text)});                   \
    }

REFUSER(templates, "template builds and tags are not supported by Hutch; make an environment with "
                   "`hutch env create`, and give its name as the template")
REFUSER(volumes, "volumes are not supported by Hutch; keep shared files in a snapshot")
REFUSER(secrets, "secrets are not supported by Hutch; pass them as environment variables")
REFUSER(forks, "fork needs a memory snapshot, which is not supported by Hutch; take a snapshot of "
               "the files, and create sandboxes from that")
REFUSER(logs, "sandbox logs are not supported by Hutch; read each command's own output")
REFUSER(retention, "paused retention is not supported by Hutch; kill the sandbox when it is done")

#define ROUTE(verb, pattern, handler)                                                              \
    E2B_CONTROL_ROUTE(verb, pattern, .takes_body = true, .handle = (handler))

const struct route e2b_unsupported_routes[] = {
    ROUTE("POST", "/v3/templates", templates),
    ROUTE("POST", "/v2/templates", templates),
    ROUTE("GET", "/v2/templates", templates),
    ROUTE("GET", "/v2/templates/{id}", templates),
    ROUTE("GET", "/templates", templates),
    ROUTE("GET", "/templates/{id}", templates),
    ROUTE("GET", "/templates/{id}/{part}", templates),
    ROUTE("POST", "/templates/tags", templates),
    ROUTE("DELETE", "/templates/tags", templates),
    ROUTE("GET", "/volumes", volumes),
    ROUTE("POST", "/volumes", volumes),
    ROUTE("GET", "/volumes/{id}", volumes),
    ROUTE("DELETE", "/volumes/{id}", volumes),
    ROUTE("GET", "/secrets", secrets),
    ROUTE("POST", "/secrets", secrets),
    ROUTE("GET", "/secrets/{id}", secrets),
    ROUTE("POST", "/secrets/{id}", secrets),
    ROUTE("DELETE", "/secrets/{id}", secrets),
    ROUTE("POST", "/sandboxes/{id}/fork", forks),
    ROUTE("GET", "/sandboxes/{id}/logs", logs),
    ROUTE("GET", "/v2/sandboxes/{id}/logs", logs),
    ROUTE("PUT", "/sandboxes/{id}/paused-retention", retention),
    {0},
};
