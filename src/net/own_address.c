/* Asks the routing table, as getifaddrs waits for a lock that namespaces' teardown often holds. */
#include "net/own_address.h"

#include "base/fd.h"
#include "net/special.h"

#define ANY_PORT 9

bool ip_is_own(struct ip_address address)
{
    address = ip_behind_nat64(address);
    bool v4 = ip_is_v4(address);
    AUTO(fd_drop) int probe = socket(v4 ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return errno != EAFNOSUPPORT;
    struct sockaddr_storage place;
    socklen_t size = ip_to_socket(address, 0, &place);
    /* With ip_nonlocal_bind this succeeds for any address, but IPv4 then finds no route from it. */
    if (v4 && bind(probe, (struct sockaddr *)&place, size) < 0)
        return errno != EADDRNOTAVAIL;
    size = ip_to_socket(address, ANY_PORT, &place);
    if (connect(probe, (struct sockaddr *)&place, size) < 0)
        return errno != ENETUNREACH && errno != EHOSTUNREACH && errno != EADDRNOTAVAIL &&
               errno != EINVAL;
    /* IPv6 prefers the destination itself as the source, if it has that address. */
    struct ip_address source;
    return getsockname(probe, (struct sockaddr *)&place, &size) < 0 ||
           !ip_from_socket((struct sockaddr *)&place, &source) || ip_equals(source, address);
}
