/*
 * How a sandbox that has no network stack reaches its gateway: by asking, on a SOCK_SEQPACKET
 * socket. The gateway speaks first, with an empty answer, before the guest's code starts. So a line
 * on which nothing waits has no gateway. After that each question gets one answer, at once.
 */
#pragma once

#include <stdint.h>

enum line_topic { LINE_LOOK_UP, LINE_CONNECT };

/* Addresses are IPv4, and they and the port are in host byte order. */
struct line_question {
    uint32_t topic;
    uint32_t address;
    uint32_t port;
    char name[256];
};

/*
 * Unless it fails, LINE_CONNECT brings a stream socket. That yields one zero byte when the
 * connection has been made and then carries it, or else it just ends.
 */
struct line_answer {
    int32_t failure; /* an errno, or zero */
    uint32_t address;
};
