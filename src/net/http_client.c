#include "net/http_client.h"

#include <curl/curl.h>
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
    transfer->call->receive(transfer->call->context, status_of(transfer->curl),
                            (struct span){bytes, size * count});
    return size * count;
}

static struct curl_slist *add_header(struct curl_slist *headers, const char *start,
                                     const char *value)
{
    AUTO(string_drop) char *line = string_format("%s%s", start, value);
    return curl_slist_append(headers, line);
}

long http_call(const struct http_call *call, struct error *err)
{
    if (strncmp(call->url, "http://", 7) != 0 && strncmp(call->url, "https://", 8) != 0)
        return error_set(err, EINVAL, "%s does not start with http:// or https://", call->url);
    struct transfer transfer = {.call = call, .curl = curl_easy_init()};
    CURL *curl = transfer.curl;
    if (!curl)
        return error_set(err, ENOMEM, "cannot start libcurl");
    struct curl_slist *headers = add_header(NULL, "Accept: ", call->accept);
    headers = add_header(
        headers, "Content-Type: ", call->upload ? "application/octet-stream" : "application/json");
    if (call->key)
        headers = add_header(headers, "Authorization: Bearer ", call->key);
    (void)curl_easy_setopt(curl, CURLOPT_URL, call->url);
    (void)curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    (void)curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, call->unix_socket);
    /* A proxy named by the environment would be shown the key. */
    (void)curl_easy_setopt(curl, CURLOPT_PROXY, "");
    (void)curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
    (void)curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    (void)curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
    if (call->json.data) {
        (void)curl_easy_setopt(curl, CURLOPT_POSTFIELDS, call->json.data);
        (void)curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)call->json.size);
    }
    if (call->upload) {
        (void)curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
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
    if (outcome != CURLE_OK)
        return error_set(err, outcome == CURLE_COULDNT_CONNECT ? ECONNREFUSED : EIO, "%s: %s",
                         call->url, curl_easy_strerror(outcome));
    return status;
}
