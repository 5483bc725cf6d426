#include "api/ports/ports.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "api/native/native_api.h"
#include "api/ports/heads.h"
#include "api/ports/visit.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/timer.h"
#include "engine/directory.h"
#include "net/linger.h"
#include "net/listener.h"

#define PAUSE_WITHOUT_DESCRIPTORS_MS 100

struct ports {
    struct visits visits;
    struct buffer url;
    int listener;
    struct event *arrival;
    struct event *resume;
};

static void on_arrival(evutil_socket_t fd, UNUSED short what, void *context)
{
    struct ports *ports = context;
    int client = accept4(fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (client >= 0) {
        visits_add(&ports->visits, client);
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
        (void)event_del(ports->arrival);
        timer_arm(ports->resume, PAUSE_WITHOUT_DESCRIPTORS_MS);
    }
}

static void on_resume(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    const struct ports *ports = context;
    (void)event_add(ports->arrival, NULL);
}

int ports_open(struct api *api, const char *api_address, struct ports **out, struct error *err)
{
    const char *address = api->config.ports.listen;
    if (span_is(span_of(address), "off"))
        return 0;
    AUTO(string_drop)
    char *beside_api =
        string_format("%.*s:0", (int)(strrchr(api_address, ':') - api_address), api_address);
    AUTO(buffer_drop) struct buffer url = {0};
    AUTO(fd_drop)
    int listener = listen_tcp(address ? address : beside_api, "--ports-listen", &url, err);
    struct port_site site;
    if (listener < 0 ||
        port_site_parse(api->config.ports.domain,
                        port_number_of(span_of(strrchr(url.data, ':') + 1)), &site, err) < 0)
        return error_result(err);

    struct ports *ports = NEW(struct ports);
    ports->visits = (struct visits){.api = api, .site = site, .linger = linger_new(api->loop)};
    TAILQ_INIT(&ports->visits.all);
    ports->url = buffer_take(&url);
    ports->listener = fd_take(&listener);
    ports->arrival = event_new(api->loop, ports->listener, EV_READ | EV_PERSIST, on_arrival, ports);
    ports->resume = evtimer_new(api->loop, on_resume, ports);
    (void)event_add(ports->arrival, NULL);
    *out = ports;
    return 0;
}

void ports_drop(struct ports **ports)
{
    struct ports *dropped = *ports;
    *ports = NULL;
    if (!dropped)
        return;
    visits_end_all(&dropped->visits);
    linger_free(dropped->visits.linger);
    event_free(dropped->arrival);
    event_free(dropped->resume);
    fd_drop(&dropped->listener);
    buffer_drop(&dropped->url);
    free(dropped);
}

void ports_write_domain(const struct ports *ports, struct buffer *out)
{
    port_site_write_domain(&ports->visits.site, out);
}

const char *ports_address(const struct ports *ports)
{
    return ports->url.data + strlen("http://");
}

static void reply_with_link(const struct ports *ports, struct listing *listing, uint16_t port,
                            struct http_request *request)
{
    const char *token = listing_issue_token(listing, port);
    AUTO(buffer_drop) struct buffer url = {0};
    port_site_write_url(&ports->visits.site, listing->id.text, port, &url);
    struct buffer body = {0};
    buffer_add_text(&body, "{");
    json_write_text_member(&body, "url", url.data);
    buffer_printf(&url, "/?" PORT_TOKEN_NAME "=%s", token);
    json_write_text_member(&body, "browser_url", url.data);
    json_write_text_member(&body, "token", token);
    buffer_add_text(&body, "}");
    http_add_header(request, "Cache-Control", "no-store");
    api_reply_json(request, 200, &body);
}

void ports_get_link(struct api *api, struct http_request *request)
{
    struct span id = api_path_value(request, "id");
    struct span number = api_path_value(request, "port");
    uint16_t port = port_number_of(number);
    struct listing *listing = directory_find(engine_directory(api->engine), id);
    AUTO(string_drop) char *message = NULL;
    if (!api->ports) {
        native_refuse(request, (struct refusal){403, "ports_off",
                                                "sandboxes' ports cannot be reached; give the "
                                                "setting ports.listen an address"});
    } else if (port == 0) {
        message = string_format("the port must be a number from 1 to 65535, not \"%.*s\"",
                                SPAN_FORMAT(number));
        native_refuse(request, (struct refusal){400, "invalid_request", message});
    } else if (!listing) {
        message = string_format("there is no sandbox \"%.*s\"; it may have ended", SPAN_FORMAT(id));
        native_refuse(request, (struct refusal){404, "sandbox_not_found", message});
    } else {
        reply_with_link(api->ports, listing, port, request);
    }
}
