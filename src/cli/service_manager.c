#include "cli/service_manager.h"

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/fd.h"
#include "base/log.h"

void service_manager_announce(void)
{
    static const char message[] = "READY=1";
    struct span name = span_of(getenv("NOTIFY_SOCKET"));
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (name.size == 0 || name.size > sizeof address.sun_path)
        return;
    memcpy(address.sun_path, name.data, name.size);
    if (name.data[0] == '@')
        address.sun_path[0] = '\0';
    AUTO(fd_drop) int manager = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (sendto(manager, message, strlen(message), 0, (struct sockaddr *)&address,
               (socklen_t)(offsetof(struct sockaddr_un, sun_path) + name.size)) < 0)
        log_warning("cannot tell the service manager at %s: %s", name.data, strerror(errno));
}
