#include "api/ports/ports.h"

#include <stdlib.h>
#include <string.h>

#include "api/native/native_api.h"
#include "api/ports/heads.h"
#include "api/ports/visit.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"
#include "engine/directory.h"
#include "net/acceptor.h"
#include "net/linger.h"
#include "net/listener.h"

struct ports {
    struct visits visits;
    struct buffer url;
    struct acceptor *acceptor;
};

static void on_arrived(void *visits, int client, UNUSED const struct sockaddr *peer,
                       UNUSED socklen_t peer_size)
{
    visits_add(visits, client);
}

static void on_starved(void *visits)
{
    visits_free_descriptors(visits);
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
    ports->visits = (struct visits){.api = api,
                                    .site = site,
                                    .linger = linger_new(api->loop),
                                    .max_strangers = descriptor_share(PORT_MAX_STRANGERS, 8)};
    TAILQ_INIT(&ports->visits.all);
    ports->url = buffer_take(&url);
    struct acceptor_events events = {
        .arrived = on_arrived, .starved = on_starved, .context = &ports->visits};
    ports->acceptor = acceptor_new(api->loop, fd_take(&listener), events);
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
    acceptor_drop(&dropped->acceptor);
    buffer_drop(&dropped->url);
    free(dropped);
}

void ports_write_domain(const struct ports *ports, struct buffer *out)
{
    port_site_write_domain(&ports->visits.site, out);
}

size_t ports_count(const struct ports *ports)
{
    return ports->visits.count;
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
    struct listing *listing =
        directory_find(engine_directory(api->engine), api_key_of(request), id);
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
