#include "net/listener.h"

#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"

#define BACKLOG 4096

static int listen_on(const struct sockaddr *address, socklen_t size)
{
    AUTO(fd_drop)
    int listener = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0 ||
        setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(listener, address, size) < 0 || listen(listener, BACKLOG) < 0)
        return -1;
    return fd_take(&listener);
}

static void write_url(int listener, struct buffer *url)
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[NI_MAXHOST] = "";
    char port[NI_MAXSERV] = "";
    if (getsockname(listener, (struct sockaddr *)&address, &size) == 0)
        (void)getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                          NI_NUMERICHOST | NI_NUMERICSERV);
    buffer_printf(url, address.ss_family == AF_INET6 ? "http://[%s]:%s" : "http://%s:%s", host,
                  port);
}

int listen_tcp(const char *address, const char *flag, struct buffer *url, struct error *err)
{
    const char *colon = strrchr(address, ':');
    double port = -1;
    if (!colon || colon == address || !span_to_whole(span_of(colon + 1), 0, UINT16_MAX, &port))
        return error_set(err, EINVAL,
                         "cannot listen on \"%s\"; give HOST:PORT, such as 127.0.0.1:9385, to %s",
                         address, flag);
    size_t bracket = address[0] == '[' && colon[-1] == ']';
    AUTO(string_drop)
    char *host =
        span_copy((struct span){address + bracket, (size_t)(colon - address) - 2 * bracket});
    struct addrinfo wanted = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found = NULL;
    int failure = getaddrinfo(strcmp(host, "localhost") == 0 ? "127.0.0.1" : host, colon + 1,
                              &wanted, &found);
    if (failure)
        return error_set(err, EINVAL, "cannot listen on \"%s\": %s", address,
                         gai_strerror(failure));
    int listener = listen_on(found->ai_addr, found->ai_addrlen);
    if (listener < 0)
        (void)error_set(err, errno, "cannot listen on %s: %s; choose another address with %s",
                        address, strerror(errno), flag);
    freeaddrinfo(found);
    if (listener < 0)
        return error_result(err);
    write_url(listener, url);
    return listener;
}

char *unix_socket_path(int folder, const char *name)
{
    return string_format("/proc/self/fd/%d/%s", folder, name);
}

int listen_unix(int folder, const char *name, struct error *err)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    AUTO(string_drop) char *path = unix_socket_path(folder, name);
    (void)snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    (void)unlinkat(folder, name, 0);
    mode_t usual_mask = umask(0177);
    int listener = listen_on((struct sockaddr *)&address, sizeof address);
    (void)umask(usual_mask);
    return listener < 0 ? error_errno(err, "listen on %s", name) : listener;
}
