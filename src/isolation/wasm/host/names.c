/* The guest's end of its line to the gateway, and the lookup of names through it. */
#include <arpa/inet.h>
#include <netdb.h>
#include <string.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/packet.h"
#include "isolation/wasm/host/abi.h"
#include "isolation/wasm/host/sockets.h"

#define HOST_NAME "sandbox"

void gateway_meet(struct host *host)
{
    struct line_answer greeting;
    if (recv(host->line, &greeting, sizeof greeting, MSG_DONTWAIT) != sizeof greeting)
        fd_drop(&host->line);
}

int gateway_ask(struct host *host, const struct line_question *question, struct line_answer *answer,
                int *stream)
{
    AUTO(packet_fds_drop) struct packet_fds fds = {0};
    if (send(host->line, question, sizeof *question, MSG_NOSIGNAL) < 0 ||
        packet_receive(host->line, answer, sizeof *answer, &fds) != sizeof *answer)
        return -ENETUNREACH;
    if (answer->failure == 0 && stream && fds.count == 1)
        *stream = fd_take(&fds.fd[0]);
    return -answer->failure;
}

/* These two return an error of getaddrinfo's. */
static int find_address(struct host *host, uint32_t node, int32_t flags, uint32_t *out)
{
    /* Checked only now: the guest's code, which find_port runs, could have taken its NUL away. */
    const char *name = node ? machine_text(&host->machine, node) : NULL;
    struct in_addr literal = {htonl(flags & AI_PASSIVE ? INADDR_ANY : INADDR_LOOPBACK)};
    if (!name || inet_aton(name, &literal)) {
        *out = ntohl(literal.s_addr);
        return 0;
    }
    struct line_question question = {.topic = LINE_LOOK_UP};
    struct line_answer answer = {.address = INADDR_LOOPBACK};
    if (flags & AI_NUMERICHOST || strlen(name) >= sizeof question.name)
        return EAI_NONAME;
    memcpy(question.name, name, strlen(name) + 1);
    bool is_own = strcasecmp(name, "localhost") == 0 || strcasecmp(name, HOST_NAME) == 0;
    if (!is_own && gateway_ask(host, &question, &answer, NULL) < 0)
        return EAI_NONAME;
    *out = answer.address;
    return 0;
}

static int find_port(struct host *host, uint32_t service, uint16_t *out)
{
    struct machine *machine = &host->machine;
    double number = 0;
    if (!service || span_to_number(span_of(machine_text(machine, service)), &number)) {
        bool fits = number >= 0 && number <= UINT16_MAX;
        *out = htons(fits ? (uint16_t)number : 0);
        return fits ? 0 : EAI_SERVICE;
    }
    uint32_t entry = MACHINE_CALL(machine, "getservbyname", service, 0);
    *out = entry ? (uint16_t)machine_word(machine, entry + ABI_SERVENT_PORT) : 0;
    return entry ? 0 : EAI_SERVICE;
}

HOST_CALL(call_getaddrinfo)
{
    struct machine *machine = &host->machine;
    struct abi_addrinfo hints = {0};
    if (arguments[2].address)
        machine_read(machine, arguments[2].address, &hints, sizeof hints);
    struct {
        struct abi_addrinfo info;
        struct abi_sockaddr_in to;
    } found = {.info = {.family = ABI_AF_INET,
                        .type = hints.type ?: ABI_SOCK_STREAM,
                        .protocol = hints.type == ABI_SOCK_DGRAM ? IPPROTO_UDP : IPPROTO_TCP,
                        .address_size = sizeof found.to},
               .to.family = ABI_AF_INET};
    uint32_t address = 0;
    int failure = hints.family && hints.family != ABI_AF_INET
                      ? EAI_FAMILY
                      : find_port(host, arguments[1].address, &found.to.port)
                            ?: find_address(host, arguments[0].address, hints.flags, &address);
    if (failure)
        return (uint32_t)failure;
    found.to.address = htonl(address);
    uint32_t place = machine_give(machine, (struct span){(const char *)&found, sizeof found});
    machine_set_word(machine, place + offsetof(struct abi_addrinfo, address),
                     place + sizeof found.info);
    machine_set_word(machine, arguments[3].address, place);
    return 0;
}

HOST_CALL(call_freeaddrinfo)
{
    (void)MACHINE_CALL(&host->machine, "free", arguments[0].address);
    return 0;
}

HOST_CALL(call_gethostname)
{
    if (arguments[1].address < sizeof HOST_NAME)
        return -ENAMETOOLONG;
    machine_write(&host->machine, arguments[0].address, HOST_NAME, sizeof HOST_NAME);
    return 0;
}

const struct host_call name_calls[] = {{.name = "freeaddrinfo", .run = call_freeaddrinfo},
                                       {.name = "getaddrinfo", .run = call_getaddrinfo},
                                       {.name = "gethostname", .run = call_gethostname},
                                       {0}};
