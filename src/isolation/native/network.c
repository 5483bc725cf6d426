#include "isolation/native/network.h"

#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/kernel.h"

#define LOOPBACK_INDEX 1

int network_raise_loopback(struct error *err)
{
    AUTO(fd_drop) int control = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    if (control < 0 || ioctl(control, SIOCSIFFLAGS, &request) < 0)
        return error_errno(err, "bring up the loopback interface");
    return 0;
}

struct attribute {
    struct rtattr header;
    uint32_t value;
};

static struct attribute attribute(unsigned short type, uint32_t value)
{
    return (struct attribute){{sizeof(struct attribute), type}, value};
}

static int create(int netlink, uint16_t type, struct nlmsghdr *message, uint32_t size)
{
    *message = (struct nlmsghdr){.nlmsg_len = size,
                                 .nlmsg_type = type,
                                 .nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE};
    struct {
        struct nlmsghdr header;
        struct nlmsgerr verdict;
    } answer;
    if (send(netlink, message, size, 0) < 0 ||
        recv(netlink, &answer, sizeof answer, MSG_DONTWAIT) != sizeof answer)
        return -1;
    errno = -answer.verdict.error;
    return errno == 0 || errno == EEXIST ? 0 : -1;
}

/* The route is of the ordinary kind, not `local`: that is what keeps the kernel from resetting. */
static int add_route(struct error *err)
{
    struct {
        struct nlmsghdr header;
        struct ifaddrmsg address;
        struct attribute local;
    } address = {
        .address = {.ifa_family = AF_INET, .ifa_prefixlen = 32, .ifa_index = LOOPBACK_INDEX},
        .local = attribute(IFA_LOCAL, htonl(SANDBOX_ADDRESS)),
    };
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
        struct attribute device;
        struct attribute source;
    } route = {
        .route = {.rtm_family = AF_INET,
                  .rtm_table = RT_TABLE_MAIN,
                  .rtm_protocol = RTPROT_BOOT,
                  .rtm_scope = RT_SCOPE_LINK,
                  .rtm_type = RTN_UNICAST},
        .device = attribute(RTA_OIF, LOOPBACK_INDEX),
        .source = attribute(RTA_PREFSRC, htonl(SANDBOX_ADDRESS)),
    };
    AUTO(fd_drop) int netlink = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (netlink < 0 || create(netlink, RTM_NEWADDR, &address.header, sizeof address) < 0 ||
        create(netlink, RTM_NEWROUTE, &route.header, sizeof route) < 0)
        return error_errno(err, "give the sandbox a route");
    return 0;
}

static int open_here(const struct socket_spec *spec, struct error *err)
{
    static const int types[SOCKET_KIND_COUNT] = {
        [SOCKET_WATCH] = SOCK_RAW, [SOCKET_DATAGRAM] = SOCK_DGRAM, [SOCKET_STREAM] = SOCK_STREAM};
    if (spec->kind == SOCKET_WATCH && add_route(err) < 0)
        return error_result(err);
    AUTO(fd_drop)
    int made = socket(AF_INET, types[spec->kind] | SOCK_CLOEXEC | SOCK_NONBLOCK,
                      spec->kind == SOCKET_DATAGRAM ? IPPROTO_UDP : IPPROTO_TCP);
    struct sockaddr_in address = spec->address;
    address.sin_family = AF_INET;
    if (made < 0 || setsockopt(made, SOL_IP, IP_TRANSPARENT, &(int){1}, sizeof(int)) < 0 ||
        (spec->kind == SOCKET_STREAM &&
         setsockopt(made, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0) ||
        (address.sin_port != 0 && bind(made, (struct sockaddr *)&address, sizeof address) < 0))
        return error_errno(err, "open a socket in the sandbox");
    return fd_take(&made);
}

int network_open_socket(pid_t init, int home, const struct socket_spec *spec, struct error *err)
{
    if ((unsigned)spec->kind >= SOCKET_KIND_COUNT)
        return error_set(err, EINVAL, "an unknown kind of socket");
    AUTO(fd_drop) int process = kernel_pidfd_open(init);
    if (process < 0 || setns(process, CLONE_NEWNET) < 0)
        return error_set(err, ESRCH, "the sandbox has ended");
    int made = open_here(spec, err);
    /* The next template would otherwise be born in this sandbox's network. */
    if (setns(home, CLONE_NEWNET) < 0)
        _exit(EXIT_FAILURE);
    return made;
}
