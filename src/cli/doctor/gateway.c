/* The gateway, tried against two servers of the doctor's own on the loopback. */
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/memory.h"
#include "cli/doctor/doctor.h"
#include "net/listener.h"

#define SUBJECT "gateway"

struct target {
    int listener;
    unsigned long port;
    struct event *arrival;
    unsigned callers;
};

static void on_arrival(evutil_socket_t listener, UNUSED short what, void *context)
{
    struct target *target = context;
    AUTO(fd_drop) int caller = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    target->callers += caller >= 0;
    (void)send(caller, "reached\n", strlen("reached\n"), MSG_NOSIGNAL);
}

static int target_open(struct target *target, struct event_base *loop, struct error *err)
{
    AUTO(buffer_drop) struct buffer url = {0};
    target->listener = listen_tcp("127.0.0.1:0", "the loopback", &url, err);
    if (target->listener < 0)
        return error_result(err);
    target->port = strtoul(strrchr(url.data, ':') + 1, NULL, 10);
    target->arrival = event_new(loop, target->listener, EV_READ | EV_PERSIST, on_arrival, target);
    (void)event_add(target->arrival, NULL);
    return 0;
}

static void target_drop(struct target *target)
{
    if (target->arrival)
        event_free(target->arrival);
    fd_drop(&target->listener);
}

void check_gateway(struct doctor *doctor)
{
    AUTO(target_drop) struct target allowed = {.listener = -1};
    AUTO(target_drop) struct target other = {.listener = -1};
    AUTO(policy_drop) struct network_policy policy = {0};
    struct error err;
    if (target_open(&allowed, doctor->local.loop, &err) < 0 ||
        target_open(&other, doctor->local.loop, &err) < 0 ||
        policy_trust(&policy, span_of(GATEWAY_TRIAL_NAME), (uint16_t)allowed.port, &err) < 0) {
        report(doctor, FAILS, SUBJECT, err.text,
               "The loopback must be up. Run:\n  sudo ip link set lo up");
        return;
    }
    AUTO(buffer_drop) struct buffer outcome = {0};
    AUTO(string_drop)
    char *script = string_format("at=/dev/tcp/" GATEWAY_TRIAL_NAME "\n"
                                 "read -r word <$at/%lu && ! : 2>/dev/null <$at/%lu && echo $word",
                                 allowed.port, other.port);
    try_script(doctor, script, (struct trial_terms){.network = &policy}, &outcome);
    if (other.callers > 0)
        report(doctor, FAILS, SUBJECT, "a port that is not allowed was reached", DO_NOT_USE);
    else if (!span_is(buffer_span(&outcome), "reached"))
        report(doctor, FAILS, SUBJECT, buffer_text(&outcome),
               "Guests have no network until Hutch can open raw and netlink sockets in its own "
               "namespaces. In a\n"
               "systemd unit, add AF_NETLINK to RestrictAddressFamilies; allow both in any SELinux "
               "or AppArmor policy.");
    else
        report(doctor, WORKS, SUBJECT, "connects to an allowed name, and refuses another port",
               NULL);
}
