#include "net/fetch.h"

#include <curl/curl.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/memory.h"
#include "base/timer.h"
#include "net/http_head.h"

#define MAX_KEPT_CONNECTIONS 256L

struct fetcher {
    struct event_base *loop;
    CURLM *multi;
    struct event *timer;
    struct curl_slist *no_lookup;
    const struct upstream_config *upstream;
    struct upstream_config direct;
    struct lookup_pool lookups;
    struct resolver resolver;
    struct buffer authorities;
};

struct site {
    struct destination to;
    bool is_secure;
};

struct fetch {
    struct fetcher *fetcher;
    struct fetch_events events;
    struct site site;
    struct permit permit;
    struct dial *dial;
    int socket; /* from the dial, until libcurl takes it */
    bool has_dialled;
    bool lacks_socket;

    CURL *curl;
    struct curl_slist *headers;
    char reason[CURL_ERROR_SIZE];
    bool is_added;
    bool is_paused;

    struct event *news; /* tells the owner one thing at a time */
    struct event *clock;
    double silence_s;
    double timeout_s;
    double started_ms;
    double heard_ms;
    bool is_held;

    struct buffer head;
    unsigned status; /* zero until the head is whole */
    bool head_told;
    struct buffer unread;
    bool has_ended;
    struct error failure;
};

static void string_drop_for_curl(char **text)
{
    curl_free(*text);
}

static void url_drop(CURLU **url)
{
    curl_url_cleanup(*url);
}

static bool has_part(CURLU *url, CURLUPart part)
{
    AUTO(string_drop_for_curl) char *text = NULL;
    return curl_url_get(url, part, &text, 0) == CURLUE_OK;
}

static int read_site(const char *text, struct site *out, struct error *err)
{
    AUTO(url_drop) CURLU *url = curl_url();
    AUTO(string_drop_for_curl) char *host = NULL;
    AUTO(string_drop_for_curl) char *port = NULL;
    out->is_secure = span_starts_with(span_of(text), "https://");
    if (!out->is_secure && !span_starts_with(span_of(text), "http://"))
        return error_set(err, EINVAL, "must start with http:// or https://");
    uint16_t number = 0;
    if (curl_url_set(url, CURLUPART_URL, text, 0) || curl_url_get(url, CURLUPART_HOST, &host, 0) ||
        curl_url_get(url, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) ||
        !port_parse(span_of(port), &number))
        return error_set(err, EINVAL, "must be a URL such as http://127.0.0.1:8000/v1");
    if (has_part(url, CURLUPART_USER) || has_part(url, CURLUPART_FRAGMENT))
        return error_set(err, EINVAL, "must not hold a user, a password or a #");
    struct span name = span_of(host);
    if (span_starts_with(name, "["))
        name = (struct span){name.data + 1, name.size - 2};
    if (!destination_parse(name, number, &out->to))
        return error_set(err, EINVAL, "must have a host name or an address in ASCII");
    return 0;
}

int fetch_check_url(const char *url, struct error *err)
{
    return read_site(url, &(struct site){0}, err);
}

static void withdraw(struct fetch *fetch)
{
    if (fetch->is_added)
        (void)curl_multi_remove_handle(fetch->fetcher->multi, fetch->curl);
    fetch->is_added = fetch->is_paused = false;
    dial_drop(&fetch->dial);
}

static void conclude(struct fetch *fetch, int code, const char *why)
{
    withdraw(fetch);
    (void)evtimer_del(fetch->clock);
    fetch->has_ended = true;
    if (code) {
        AUTO(buffer_drop) struct buffer place = {0};
        destination_write(&place, &fetch->site.to);
        (void)error_set(&fetch->failure, code, "%s: %s", place.data, why);
    }
    event_active(fetch->news, 0, 0);
}

static void submit(struct fetch *fetch)
{
    fetch->lacks_socket = false;
    fetch->is_added = curl_multi_add_handle(fetch->fetcher->multi, fetch->curl) == CURLM_OK;
    if (!fetch->is_added)
        conclude(fetch, EIO, "libcurl refused the request");
}

static void on_dialled(void *context, const struct dial_outcome *outcome)
{
    struct fetch *fetch = context;
    fetch->socket = outcome->socket;
    if (outcome->socket >= 0) {
        dial_drop(&fetch->dial);
        submit(fetch);
        return;
    }
    const struct objection *why = &outcome->why;
    AUTO(string_drop)
    char *text = string_format("%s%s%s", why->reason, why->fix[0] ? "; " : "", why->fix);
    conclude(fetch, outcome->judged.count == 0 && why->fix[0] ? ENONET : ECONNREFUSED, text);
}

static void dial(struct fetch *fetch)
{
    struct fetcher *fetcher = fetch->fetcher;
    struct dial_order order = {.upstream =
                                   fetch->site.is_secure ? fetcher->upstream : &fetcher->direct,
                               .permit = &fetch->permit,
                               .resolver = &fetcher->resolver,
                               .to = fetch->site.to,
                               .done = on_dialled,
                               .context = fetch};
    fetch->has_dialled = true;
    fetch->dial = dial_start(fetcher->loop, &order);
}

/* libcurl asks only when it has no kept connection, and is refused until there has been a dial. */
static curl_socket_t lend_socket(void *context, UNUSED curlsocktype purpose,
                                 UNUSED struct curl_sockaddr *address)
{
    struct fetch *fetch = context;
    fetch->lacks_socket = fetch->socket < 0;
    return fd_take(&fetch->socket);
}

static int say_connected(UNUSED void *context, UNUSED curl_socket_t fd, UNUSED curlsocktype purpose)
{
    return CURL_SOCKOPT_ALREADY_CONNECTED;
}

static void on_transfer_done(struct fetch *fetch, CURLcode outcome)
{
    if (outcome != CURLE_OK && fetch->lacks_socket && !fetch->has_dialled) {
        withdraw(fetch);
        dial(fetch);
    } else if (outcome == CURLE_OK && fetch->status) {
        conclude(fetch, 0, NULL);
    } else {
        conclude(fetch, outcome == CURLE_PEER_FAILED_VERIFICATION ? EKEYREJECTED : EIO,
                 outcome == CURLE_OK   ? "the reply has no end to its head"
                 : fetch->lacks_socket ? "the connection was closed"
                 : fetch->reason[0]    ? fetch->reason
                                       : curl_easy_strerror(outcome));
    }
}

static void act(struct fetcher *fetcher, curl_socket_t fd, int happened)
{
    int count = 0;
    (void)curl_multi_socket_action(fetcher->multi, fd, happened, &count);
    for (const CURLMsg *message; (message = curl_multi_info_read(fetcher->multi, &count));) {
        void *fetch = NULL;
        (void)curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &fetch);
        on_transfer_done(fetch, message->data.result);
    }
}

static void on_socket(evutil_socket_t fd, short what, void *fetcher)
{
    act(fetcher, fd,
        (what & EV_READ ? CURL_CSELECT_IN : 0) | (what & EV_WRITE ? CURL_CSELECT_OUT : 0));
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *fetcher)
{
    act(fetcher, CURL_SOCKET_TIMEOUT, 0);
}

static int watch_socket(UNUSED CURL *curl, curl_socket_t fd, int wanted, void *context, void *watch)
{
    struct fetcher *fetcher = context;
    if (watch)
        event_free(watch);
    watch = NULL;
    if (wanted != CURL_POLL_REMOVE) {
        short what = (short)((wanted & CURL_POLL_IN ? EV_READ : 0) |
                             (wanted & CURL_POLL_OUT ? EV_WRITE : 0) | EV_PERSIST);
        watch = event_new(fetcher->loop, fd, what, on_socket, fetcher);
        (void)event_add(watch, NULL);
    }
    (void)curl_multi_assign(fetcher->multi, fd, watch);
    return 0;
}

static int set_timer(UNUSED CURLM *multi, long ms, void *context)
{
    struct fetcher *fetcher = context;
    if (ms < 0)
        (void)evtimer_del(fetcher->timer);
    else
        timer_arm(fetcher->timer, (double)ms);
    return 0;
}

struct fetcher *fetcher_new(struct event_base *loop, const struct upstream_config *upstream,
                            struct span authorities)
{
    struct fetcher *fetcher = NEW(struct fetcher);
    fetcher->loop = loop;
    fetcher->upstream = upstream;
    fetcher->direct.pins = upstream->pins;
    lookup_pool_init(&fetcher->lookups, loop);
    fetcher->resolver.pool = &fetcher->lookups;
    buffer_add_span(&fetcher->authorities, authorities);
    return fetcher;
}

/* Only on first use, since that sets up the TLS library. */
static bool start_libcurl(struct fetcher *fetcher)
{
    if (fetcher->multi)
        return true;
    fetcher->multi = curl_multi_init();
    if (!fetcher->multi)
        return false;
    fetcher->timer = evtimer_new(fetcher->loop, on_timer, fetcher);
    /* Its own resolver would block the loop when a request is given up. */
    fetcher->no_lookup = curl_slist_append(NULL, "::127.0.0.1:");
    (void)curl_multi_setopt(fetcher->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    (void)curl_multi_setopt(fetcher->multi, CURLMOPT_SOCKETDATA, fetcher);
    (void)curl_multi_setopt(fetcher->multi, CURLMOPT_TIMERFUNCTION, set_timer);
    (void)curl_multi_setopt(fetcher->multi, CURLMOPT_TIMERDATA, fetcher);
    (void)curl_multi_setopt(fetcher->multi, CURLMOPT_MAXCONNECTS, MAX_KEPT_CONNECTIONS);
    return true;
}

void fetcher_drop(struct fetcher **fetcher)
{
    struct fetcher *dropped = *fetcher;
    *fetcher = NULL;
    if (!dropped)
        return;
    if (dropped->multi) {
        (void)curl_multi_cleanup(dropped->multi);
        event_free(dropped->timer);
    }
    curl_slist_free_all(dropped->no_lookup);
    resolver_drop(&dropped->resolver);
    lookup_pool_drop(&dropped->lookups);
    buffer_drop(&dropped->authorities);
    free(dropped);
}

static size_t on_header(char *bytes, size_t size, size_t count, void *context)
{
    struct fetch *fetch = context;
    struct span line = {bytes, size * count};
    long status = 0;
    if (fetch->status)
        return line.size; /* a trailer */
    if (fetch->head.size + line.size > HTTP_HEAD_MAX_SIZE)
        return 0;
    buffer_add_span(&fetch->head, line);
    if (span_trim(line).size > 0)
        return line.size;
    (void)curl_easy_getinfo(fetch->curl, CURLINFO_RESPONSE_CODE, &status);
    if (status >= 200) {
        fetch->status = (unsigned)status;
        fetch->heard_ms = clock_ms();
        event_active(fetch->news, 0, 0);
    }
    return line.size;
}

static size_t on_data(char *bytes, size_t size, size_t count, void *context)
{
    struct fetch *fetch = context;
    fetch->heard_ms = clock_ms();
    if (fetch->unread.size >= FETCH_BACKLOG) {
        fetch->is_paused = true;
        return CURL_WRITEFUNC_PAUSE;
    }
    buffer_add(&fetch->unread, bytes, size * count);
    event_active(fetch->news, 0, 0);
    return size * count;
}

static void on_news(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct fetch *fetch = context;
    if (fetch->is_held)
        return;
    if (fetch->status && !fetch->head_told) {
        fetch->head_told = true;
        event_active(fetch->news, 0, 0);
        fetch->events.head(fetch->events.context, fetch->status);
    } else if (fetch->unread.size > 0) {
        AUTO(buffer_drop) struct buffer bytes = buffer_take(&fetch->unread);
        if (fetch->is_paused) {
            fetch->is_paused = false;
            (void)curl_easy_pause(fetch->curl, CURLPAUSE_CONT);
        }
        event_active(fetch->news, 0, 0);
        fetch->events.data(fetch->events.context, buffer_span(&bytes));
    } else if (fetch->has_ended) {
        struct error failure = fetch->failure;
        fetch->is_held = true;
        fetch->events.ended(fetch->events.context, failure.code ? &failure : NULL);
    }
}

static void on_clock(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct fetch *fetch = context;
    double now = clock_ms();
    double for_ever = 1e12;
    double silent_ms = fetch->is_held ? 0 : now - fetch->heard_ms;
    double silence_left = fetch->silence_s > 0 ? fetch->silence_s * 1e3 - silent_ms : for_ever;
    double left =
        fetch->timeout_s > 0 ? fetch->started_ms + fetch->timeout_s * 1e3 - now : for_ever;
    if (left > 0 && silence_left > 0) {
        timer_arm(fetch->clock, left < silence_left ? left : silence_left);
        return;
    }
    AUTO(string_drop)
    char *why = left > 0 ? string_format("it sent nothing for %g s", fetch->silence_s)
                         : string_format("its reply took more than %g s", fetch->timeout_s);
    conclude(fetch, ETIMEDOUT, why);
}

static int set_headers(struct fetch *fetch, struct span headers, struct error *err)
{
    fetch->headers = curl_slist_append(NULL, "Expect:");
    for (struct span line; span_split(&headers, '\0', &line);) {
        for (size_t i = 0; i < line.size; i++)
            if ((unsigned char)line.data[i] < ' ' || line.data[i] == 0x7F)
                return error_set(err, EINVAL, "a header must not hold a control character");
        fetch->headers = curl_slist_append(fetch->headers, line.data);
    }
    (void)curl_easy_setopt(fetch->curl, CURLOPT_HTTPHEADER, fetch->headers);
    return 0;
}

static void set_options(struct fetch *fetch, const struct fetch_request *request)
{
    CURL *curl = fetch->curl;
    const struct buffer *authorities = &fetch->fetcher->authorities;
    (void)curl_easy_setopt(curl, CURLOPT_URL, request->url);
    (void)curl_easy_setopt(curl, CURLOPT_PRIVATE, fetch);
    (void)curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, fetch->reason);
    (void)curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    (void)curl_easy_setopt(curl, CURLOPT_PROXY, "");
    /* A paused HTTP/2 stream goes on filling memory. */
    (void)curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    (void)curl_easy_setopt(curl, CURLOPT_CONNECT_TO, fetch->fetcher->no_lookup);
    (void)curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, lend_socket);
    (void)curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, fetch);
    (void)curl_easy_setopt(curl, CURLOPT_SOCKOPTFUNCTION, say_connected);
    (void)curl_easy_setopt(curl, CURLOPT_FRESH_CONNECT, (long)!request->is_trusted);
    (void)curl_easy_setopt(curl, CURLOPT_FORBID_REUSE, (long)!request->is_trusted);
    (void)curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    (void)curl_easy_setopt(curl, CURLOPT_HEADERDATA, fetch);
    (void)curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    (void)curl_easy_setopt(curl, CURLOPT_WRITEDATA, fetch);
    if (request->body.data) {
        (void)curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body.size);
        (void)curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->body.data);
    }
    if (authorities->size > 0) {
        struct curl_blob blob = {authorities->data, authorities->size, CURL_BLOB_NOCOPY};
        (void)curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &blob);
        (void)curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    }
}

static int set_permit(struct fetch *fetch, const struct fetch_request *request, struct error *err)
{
    if (!request->is_trusted) {
        fetch->permit = permit_of(request->policy, NULL);
        return 0;
    }
    AUTO(buffer_drop) struct buffer host = {0};
    struct destination portless = fetch->site.to;
    portless.port = 0;
    destination_write(&host, &portless);
    return policy_trust(&fetch->permit.allowed, buffer_span(&host), fetch->site.to.port, err);
}

int fetch_start(struct fetcher *fetcher, const struct fetch_request *request,
                struct fetch_events events, struct fetch **out, struct error *err)
{
    AUTO(fetch_drop) struct fetch *fetch = NEW(struct fetch);
    *fetch = (struct fetch){.fetcher = fetcher,
                            .events = events,
                            .socket = -1,
                            .curl = curl_easy_init(),
                            .news = event_new(fetcher->loop, -1, 0, on_news, fetch),
                            .clock = evtimer_new(fetcher->loop, on_clock, fetch),
                            .silence_s = request->silence_s,
                            .timeout_s = request->timeout_s};
    if (!fetch->curl || !start_libcurl(fetcher))
        return error_set(err, ENOMEM, "cannot start libcurl");
    if (read_site(request->url, &fetch->site, err) < 0)
        return error_context(err, "the URL");
    if (set_permit(fetch, request, err) < 0 || set_headers(fetch, request->headers, err) < 0)
        return error_result(err);
    set_options(fetch, request);
    fetch->started_ms = fetch->heard_ms = clock_ms();
    timer_arm(fetch->clock, 0);
    if (request->is_trusted)
        submit(fetch);
    else
        dial(fetch);
    *out = fetch;
    fetch = NULL;
    return 0;
}

void fetch_drop(struct fetch **fetch)
{
    struct fetch *dropped = *fetch;
    *fetch = NULL;
    if (!dropped)
        return;
    withdraw(dropped);
    curl_easy_cleanup(dropped->curl);
    curl_slist_free_all(dropped->headers);
    event_free(dropped->news);
    event_free(dropped->clock);
    fd_drop(&dropped->socket);
    permit_drop(&dropped->permit);
    buffer_drop(&dropped->head);
    buffer_drop(&dropped->unread);
    free(dropped);
}

struct span fetch_header(const struct fetch *fetch, const char *name)
{
    struct span lines = buffer_span(&fetch->head);
    for (struct span line, label; span_split(&lines, '\n', &line);)
        if (span_split(&line, ':', &label) && span_is_any_case(label, name))
            return span_trim(line);
    return (struct span){0};
}

void fetch_hold(struct fetch *fetch, bool held)
{
    if (fetch->is_held && !held) {
        fetch->heard_ms = clock_ms();
        event_active(fetch->news, 0, 0);
    }
    fetch->is_held = held;
}
