#include "net/http_client.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

#define CONNECT_TIMEOUT_S 10L

struct transfer {
    const struct http_call *call;
    CURL *curl;
};

static long status_of(CURL *curl)
{
    long status = 0;
    (void)curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t on_data(char *bytes, size_t size, size_t count, void *context)
{
    const struct transfer *transfer = context;
    return transfer->call->receive(transfer->call->context, status_of(transfer->curl),
                                   (struct span){bytes, size * count})
               ? size * count
               : 0;
}

/* libcurl's own would take a failure for the end, and the server a part for the whole. */
static size_t read_upload(char *bytes, size_t size, size_t count, void *file)
{
    size_t got = fread(bytes, size, count, file);
    return ferror(file) ? CURL_READFUNC_ABORT : got;
}

static CURL *prepare(const struct http_call *call, struct error *err)
{
    if (strncmp(call->url, "http://", 7) != 0 && strncmp(call->url, "https://", 8) != 0) {
        (void)error_set(err, EINVAL, "%s does not start with http:// or https://", call->url);
        return NULL;
    }
    CURL *curl = curl_easy_init();
    if (!curl) {
        (void)error_set(err, ENOMEM, "cannot start libcurl");
        return NULL;
    }
    (void)curl_easy_setopt(curl, CURLOPT_URL, call->url);
    (void)curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, call->unix_socket);
    /* A proxy named by the environment would be shown the key. */
    (void)curl_easy_setopt(curl, CURLOPT_PROXY, "");
    /* Calls may come from several threads. */
    (void)curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    (void)curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
    return curl;
}

static int explain(const struct http_call *call, CURLcode outcome, struct error *err)
{
    return error_set(err, outcome == CURLE_COULDNT_CONNECT ? ECONNREFUSED : EIO, "%s: %s",
                     call->url,
                     outcome == CURLE_ABORTED_BY_CALLBACK ? "what is to be sent cannot be read"
                                                          : curl_easy_strerror(outcome));
}

static struct curl_slist *add_header(struct curl_slist *headers, const char *start,
                                     const char *value)
{
    AUTO(string_drop) char *line = string_format("%s%s", start, value);
    return curl_slist_append(headers, line);
}

long http_call(const struct http_call *call, struct error *err)
{
    struct transfer transfer = {.call = call, .curl = prepare(call, err)};
    CURL *curl = transfer.curl;
    if (!curl)
        return error_result(err);
    struct curl_slist *headers = add_header(NULL, "Accept: ", call->accept);
    headers = add_header(
        headers, "Content-Type: ", call->upload ? "application/octet-stream" : "application/json");
    if (call->header)
        headers = curl_slist_append(headers, call->header);
    if (call->as_key)
        headers = add_header(headers, AS_KEY_HEADER ": ", call->as_key);
    if (call->key)
        headers = add_header(headers, "Authorization: Bearer ", call->key);
    (void)curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    (void)curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    (void)curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
    if (call->json.data) {
        (void)curl_easy_setopt(curl, CURLOPT_POSTFIELDS, call->json.data);
        (void)curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)call->json.size);
    }
    if (call->upload) {
        (void)curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
        (void)curl_easy_setopt(curl, CURLOPT_READFUNCTION, read_upload);
        (void)curl_easy_setopt(curl, CURLOPT_READDATA, call->upload);
    }
    (void)curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST,
                           call->method
                               ?: call->upload ? "POST"
                                               : NULL);
    CURLcode outcome = curl_easy_perform(curl);
    long status = status_of(curl);
    curl_slist_free_all(headers);
    curl_easy_cleanup(curl);
    return outcome == CURLE_OK ? status : explain(call, outcome, err);
}

struct http_connection {
    CURL *curl;
    curl_socket_t fd;
};

int http_connect(const struct http_call *call, struct http_connection **out, struct error *err)
{
    CURL *curl = prepare(call, err);
    if (!curl)
        return error_result(err);
    (void)curl_easy_setopt(curl, CURLOPT_CONNECT_ONLY, 1L);
    (void)curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_socket_t fd = CURL_SOCKET_BAD;
    CURLcode outcome =
        curl_easy_perform(curl) ?: curl_easy_getinfo(curl, CURLINFO_ACTIVESOCKET, &fd);
    if (outcome != CURLE_OK) {
        curl_easy_cleanup(curl);
        return explain(call, outcome, err);
    }
    *out = NEW(struct http_connection);
    **out = (struct http_connection){curl, fd};
    return 0;
}

void http_connection_drop(struct http_connection **connection)
{
    if (*connection)
        curl_easy_cleanup((*connection)->curl);
    free(*connection);
    *connection = NULL;
}

int http_connection_fd(const struct http_connection *connection)
{
    return connection->fd;
}

ssize_t http_connection_read(struct http_connection *connection, void *bytes, size_t size)
{
    size_t got = 0;
    CURLcode outcome = curl_easy_recv(connection->curl, bytes, size, &got);
    return outcome == CURLE_AGAIN ? 0 : outcome == CURLE_OK && got > 0 ? (ssize_t)got : -1;
}

ssize_t http_connection_write(struct http_connection *connection, struct span bytes)
{
    size_t sent = 0;
    CURLcode outcome = curl_easy_send(connection->curl, bytes.data, bytes.size, &sent);
    return outcome == CURLE_AGAIN ? 0 : outcome == CURLE_OK ? (ssize_t)sent : -1;
}
