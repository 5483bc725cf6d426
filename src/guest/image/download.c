#include "guest/image/download.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/memory.h"
#include "build_info.h"
#include "guest/image/progress.h"

#define MAX_REDIRECTS 10
#define MAX_ATTEMPTS 4
#define FIRST_PAUSE_MS 250
#define MAX_PAUSE_MS 10000
#define CONNECT_TIMEOUT_S 20L
#define STALL_TIMEOUT_S 60L
#define MAX_ERROR_BODY (64 * KIB)
#define MAX_CHALLENGES_SIZE (16 * KIB)
#define PROGRESS_INTERVAL_MS 2000

struct transfer {
    struct downloader *downloader;
    const struct download *request;
    struct reply *reply;
    bool same_origin;
    double next_progress_ms;
    struct error error;
};

int downloader_open(struct downloader *downloader, int draft, struct error *err)
{
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK || !(downloader->curl = curl_easy_init()))
        return error_set(err, EIO, "libcurl could not start");
    downloader->file = scratch_open(draft, err);
    return downloader->file < 0 ? error_result(err) : 0;
}

void downloader_drop(struct downloader *downloader)
{
    curl_easy_cleanup(downloader->curl);
    fd_drop(&downloader->file);
}

void reply_drop(struct reply *reply)
{
    buffer_drop(&reply->challenges);
    buffer_drop(&reply->digest);
}

static size_t take_header(char *bytes, UNUSED size_t one, size_t size, void *context)
{
    struct transfer *transfer = context;
    struct reply *reply = transfer->reply;
    struct span value = {bytes, size};
    struct span name;
    /* A challenge from elsewhere could name a token server of its choice, and get the login. */
    if (!transfer->same_origin || !span_split(&value, ':', &name))
        return size;
    if (span_is_any_case(name, "WWW-Authenticate") &&
        reply->challenges.size + size < MAX_CHALLENGES_SIZE) {
        buffer_add_span(&reply->challenges, span_trim(value));
        buffer_add_entry(&reply->challenges, "");
    }
    if (span_is_any_case(name, "Docker-Content-Digest") && reply->digest.size == 0)
        buffer_add_span(&reply->digest, span_trim(value));
    return size;
}

static size_t take_body(char *bytes, UNUSED size_t one, size_t size, void *context)
{
    struct transfer *transfer = context;
    struct reply *reply = transfer->reply;
    (void)curl_easy_getinfo(transfer->downloader->curl, CURLINFO_RESPONSE_CODE, &reply->status);
    uint64_t limit = reply->status == 200 ? transfer->request->max_size : MAX_ERROR_BODY;
    if (size > limit - reply->body.size) {
        (void)error_set(&transfer->error, EFBIG,
                        "the reply (HTTP %ld) is larger than the %" PRIu64 " bytes expected",
                        reply->status, limit);
        return 0;
    }
    if (fd_write_all(reply->body.fd, bytes, size) < 0) {
        (void)error_errno(&transfer->error, "write a temporary file");
        return 0;
    }
    reply->body.size += size;
    if (limit > MAX_DOCUMENT_SIZE && clock_ms() > transfer->next_progress_ms) {
        progress("  %.1f of %.1f MiB", in_mib(reply->body.size), in_mib(limit));
        transfer->next_progress_ms = clock_ms() + PROGRESS_INTERVAL_MS;
    }
    return size;
}

/* "scheme://host:port", as libcurl itself reads the URL, or NULL. It is safe to show. */
static char *origin_of(const char *url)
{
    static const CURLUPart wanted[] = {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT};
    char *parts[COUNT(wanted)] = {0};
    CURLU *parsed = curl_url();
    bool valid = parsed && curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK;
    for (size_t i = 0; valid && i < COUNT(wanted); i++)
        valid = curl_url_get(parsed, wanted[i], &parts[i], CURLU_DEFAULT_PORT) == CURLUE_OK;
    char *origin = valid ? string_format("%s://%s:%s", parts[0], parts[1], parts[2]) : NULL;
    for (size_t i = 0; i < COUNT(wanted); i++)
        curl_free(parts[i]);
    curl_url_cleanup(parsed);
    return origin;
}

static struct curl_slist *add_header(struct curl_slist *list, const char *name, const char *value)
{
    if (!value)
        return list;
    AUTO(string_drop) char *line = string_format("%s: %s", name, value);
    list = curl_slist_append(list, line);
    if (!list)
        abort();
    return list;
}

static CURLcode perform(struct transfer *transfer, const char *url, char *detail)
{
    CURL *curl = transfer->downloader->curl;
    struct curl_slist *headers = add_header(NULL, "Accept", transfer->request->accept);
    if (transfer->same_origin)
        headers = add_header(headers, "Authorization", transfer->request->authorization);
    curl_easy_reset(curl);
    CURLcode code = curl_easy_setopt(curl, CURLOPT_URL, url)
                        ?: curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers)
                        ?: curl_easy_setopt(curl, CURLOPT_CAINFO, transfer->downloader->ca_file);
    (void)curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    (void)curl_easy_setopt(curl, CURLOPT_PROXY, "");
    (void)curl_easy_setopt(curl, CURLOPT_USERAGENT, "hutch/" HUTCH_VERSION);
    (void)curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
    (void)curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    (void)curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, STALL_TIMEOUT_S);
    (void)curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)CHUNK_SIZE);
    (void)curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
    (void)curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
    (void)curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
    (void)curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
    (void)curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    code = code ?: curl_easy_perform(curl);
    (void)curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &transfer->reply->status);
    (void)curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    curl_slist_free_all(headers);
    return code;
}

/* EAGAIN and ENOTCONN are the faults that may pass. */
static int explain(CURLcode code, const char *origin, const char *detail, struct error *err)
{
    detail = detail[0] ? detail : curl_easy_strerror(code);
    switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
        return error_set(err, EACCES, "%s is not trusted (%s); name its CA in network.ca_file",
                         origin, detail);
    case CURLE_SSL_CACERT_BADFILE:
        return error_set(err, ENOTCONN,
                         "there are no CAs to check %s against; install ca-certificates, or set "
                         "network.ca_file",
                         origin);
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
        return error_set(err, ENOTCONN,
                         "cannot reach %s (%s); check the name, and that install.network allows it",
                         origin, detail);
    case CURLE_SSL_CONNECT_ERROR:
        return error_set(err, ENOTCONN,
                         "cannot reach %s over TLS (%s); for a registry that has none, start the "
                         "reference with http://",
                         origin, detail);
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
        return error_set(err, EAGAIN, "the transfer from %s broke off (%s)", origin, detail);
    default:
        return error_set(err, EIO, "%s: %s", origin, detail);
    }
}

static int get_once(struct downloader *downloader, const struct download *request, const char *url,
                    struct reply *out, struct error *err)
{
    AUTO(string_drop) char *first_origin = origin_of(request->url);
    AUTO(string_drop) char *origin = origin_of(url);
    if (!origin || !first_origin)
        return error_set(err, EINVAL, "the registry named a malformed URL");
    if (!span_starts_with(span_of(origin), "https://") &&
        !(downloader->allows_plain_http && span_starts_with(span_of(origin), "http://")))
        return error_set(err, EPERM, "the registry sent us to %s, which is not HTTPS", origin);
    if (ftruncate(downloader->file, 0) < 0 || lseek(downloader->file, 0, SEEK_SET) < 0)
        return error_errno(err, "empty a temporary file");
    reply_drop(out);
    *out = (struct reply){.body.fd = downloader->file};

    struct transfer transfer = {
        .downloader = downloader,
        .request = request,
        .reply = out,
        .same_origin = strcasecmp(origin, first_origin) == 0,
        .next_progress_ms = clock_ms() + PROGRESS_INTERVAL_MS,
    };
    char detail[CURL_ERROR_SIZE] = "";
    CURLcode code = perform(&transfer, url, detail);
    /* A long error page is only cut short. */
    if (code == CURLE_OK || (transfer.error.code == EFBIG && out->status != 200))
        return 0;
    *err = transfer.error;
    return err->code ? error_result(err) : explain(code, origin, detail, err);
}

static int follow(struct downloader *downloader, const struct download *request, struct reply *out,
                  struct error *err)
{
    AUTO(string_drop) char *url = span_copy(span_of(request->url));
    for (int redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
        if (get_once(downloader, request, url, out, err) < 0)
            return error_result(err);
        char *location = NULL;
        (void)curl_easy_getinfo(downloader->curl, CURLINFO_REDIRECT_URL, &location);
        if (out->status / 100 != 3 || !location)
            return 0;
        string_drop(&url);
        url = span_copy(span_of(location));
    }
    return error_set(err, ELOOP, "the registry redirected more than %d times", MAX_REDIRECTS);
}

int download(struct downloader *downloader, const struct download *request, struct reply *out,
             struct error *err)
{
    for (int attempt = 1;; attempt++) {
        int result = follow(downloader, request, out, err);
        bool may_pass = result < 0 ? result == -EAGAIN || result == -ENOTCONN
                                   : out->status == 408 || out->status == 429 || out->status >= 500;
        if (!may_pass || request->is_probe || attempt == MAX_ATTEMPTS)
            return result;
        curl_off_t asked_s = 0;
        (void)curl_easy_getinfo(downloader->curl, CURLINFO_RETRY_AFTER, &asked_s);
        if (asked_s > MAX_PAUSE_MS / 1000)
            return result;
        if (result < 0)
            progress("Retrying: %s", err->text);
        else
            progress("Retrying: HTTP %ld", out->status);
        long pause_ms = asked_s > 0 ? asked_s * 1000 : FIRST_PAUSE_MS << (attempt - 1);
        (void)nanosleep(&(struct timespec){pause_ms / 1000, pause_ms % 1000 * 1000000}, NULL);
    }
}
