#include "net/syn.h"

#include <linux/filter.h>
#include <netinet/tcp.h>
#include <string.h>

#include "isolation/sockets.h"
#include "net/datagram.h"
#include "net/wire.h"

#define FIXED_HEADER 20 /* of both IPv4 and TCP */
#define OPENING_FLAGS (TH_SYN | TH_ACK | TH_RST | TH_FIN)

enum { IP_FRAGMENT = 6, IP_PROTOCOL = 9, IP_FROM = 12, IP_TO = 16 };
enum { AT_SEQUENCE = 4, AT_ACKNOWLEDGED = 8, AT_SIZE = 12, AT_FLAGS = 13, AT_CHECKSUM = 16 };

int syn_attach_filter(int socket)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, 0),
        BPF_STMT(BPF_LD | BPF_B | BPF_IND, AT_FLAGS),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, OPENING_FLAGS),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, TH_SYN, 0, 5),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, IP_TO),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SANDBOX_ADDRESS, 3, 0),
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, IP_TO),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IN_LOOPBACKNET, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SYN_MAX_HEADERS),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog program = {.len = COUNT(steps), .filter = steps};
    return setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program);
}

static bool is_inside(uint32_t address)
{
    return address == SANDBOX_ADDRESS || address >> 24 == IN_LOOPBACKNET;
}

bool syn_parse(struct span packet, struct syn *out)
{
    const uint8_t *ip = (const uint8_t *)packet.data;
    if (packet.size < FIXED_HEADER || ip[0] >> 4 != 4 || ip[IP_PROTOCOL] != IPPROTO_TCP ||
        wire_get16(ip + IP_FRAGMENT) & 0x3FFF)
        return false;
    size_t ip_size = (size_t)(ip[0] & 0xF) * 4;
    if (ip_size < FIXED_HEADER || packet.size < ip_size + FIXED_HEADER)
        return false;
    const uint8_t *tcp = ip + ip_size;
    *out = (struct syn){.from = wire_get32(ip + IP_FROM),
                        .to = wire_get32(ip + IP_TO),
                        .from_port = wire_get16(tcp),
                        .to_port = wire_get16(tcp + 2),
                        .sequence = wire_get32(tcp + AT_SEQUENCE)};
    return (tcp[AT_FLAGS] & OPENING_FLAGS) == TH_SYN && is_inside(out->from) && !is_inside(out->to);
}

bool syn_has_same_ends(const struct syn *left, const struct syn *right)
{
    return left->from == right->from && left->to == right->to &&
           left->from_port == right->from_port && left->to_port == right->to_port;
}

void syn_write_reset(const struct syn *syn, uint8_t out[SYN_RESET_SIZE])
{
    memset(out, 0, SYN_RESET_SIZE);
    wire_put16(out, syn->to_port);
    wire_put16(out + 2, syn->from_port);
    wire_put32(out + AT_ACKNOWLEDGED, syn->sequence + 1);
    out[AT_SIZE] = SYN_RESET_SIZE / 4 << 4;
    out[AT_FLAGS] = TH_RST | TH_ACK;

    uint32_t sum = (syn->from >> 16) + (syn->from & 0xFFFF) + (syn->to >> 16) + (syn->to & 0xFFFF) +
                   IPPROTO_TCP + SYN_RESET_SIZE;
    for (size_t i = 0; i < SYN_RESET_SIZE; i += 2)
        sum += wire_get16(out + i);
    while (sum >> 16)
        sum = (sum & 0xFFFF) + (sum >> 16);
    wire_put16(out + AT_CHECKSUM, (uint16_t)~sum);
}

void syn_refuse(int socket, const struct syn *syn)
{
    uint8_t reset[SYN_RESET_SIZE];
    syn_write_reset(syn, reset);
    struct datagram_ends ends = {
        .peer = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(syn->from)},
        .local.s_addr = htonl(syn->to)};
    datagram_send(socket, &ends, reset, sizeof reset);
}
