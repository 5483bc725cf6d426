/* The guest's side of each host call: wasi-libc's numbers and layouts, for wasm32-wasip2. */
#pragma once

#include <stdint.h>

enum {
    ABI_O_APPEND = 1 << 0,
    ABI_O_NONBLOCK = 1 << 2,
    ABI_O_CREAT = 1 << 12,
    ABI_O_DIRECTORY = 1 << 13,
    ABI_O_EXCL = 1 << 14,
    ABI_O_TRUNC = 1 << 15,
    ABI_O_NOFOLLOW = 1 << 24,
    ABI_O_READ = 1 << 26,
    ABI_O_WRITE = 1 << 28,
};
enum { ABI_F_GETFD = 1, ABI_F_SETFD, ABI_F_GETFL, ABI_F_SETFL };
enum { ABI_FIONBIO = 2 };
enum {
    ABI_AT_FDCWD = -2,
    ABI_AT_SYMLINK_NOFOLLOW = 1,
    ABI_AT_REMOVEDIR = 4,
    ABI_UTIME_NOW = -1,
    ABI_UTIME_OMIT = -2,
};
enum { ABI_S_IFIFO = 0x1000 };
enum { ABI_SHUT_RD = 1, ABI_SERVENT_PORT = 8 };
enum { ABI_DT_CHR = 2, ABI_DT_DIR, ABI_DT_REG, ABI_DT_LNK = 7 };
enum {
    ABI_POLLIN = 1,
    ABI_POLLOUT = 2,
    ABI_POLLERR = 0x1000,
    ABI_POLLHUP = 0x2000,
    ABI_POLLNVAL = 0x4000,
    ABI_FD_SETSIZE = 1024,
};
/* SOL_SOCKET's options, recv's flags, and getaddrinfo's flags and errors are Linux's. */
enum {
    ABI_AF_INET = 1,
    ABI_SOCK_DGRAM = 5,
    ABI_SOCK_STREAM = 6,
    ABI_SOCK_CLOEXEC = 0x2000,
    ABI_SOCK_NONBLOCK = 0x4000,
    ABI_SOL_SOCKET = 0x7FFFFFFF,
};

struct abi_timespec {
    int64_t seconds;
    int32_t nanoseconds;
    int32_t padding;
};

struct abi_timeval {
    int64_t seconds;
    int64_t microseconds;
};

struct abi_stat {
    uint64_t device;
    uint64_t inode;
    uint64_t links;
    uint32_t mode;
    uint32_t uid;
    uint32_t gid;
    uint32_t padding;
    uint64_t special_device;
    int64_t size;
    int32_t block_size;
    int32_t more_padding;
    int64_t blocks;
    struct abi_timespec accessed;
    struct abi_timespec modified;
    struct abi_timespec changed;
};

struct __attribute__((packed)) abi_dirent {
    uint64_t inode;
    uint8_t type;
    /* the name follows */
};

struct abi_pollfd {
    int32_t fd;
    uint16_t wanted;
    uint16_t found;
};

/* The port and the address are in network byte order. */
struct abi_sockaddr_in {
    uint16_t family;
    uint16_t port;
    uint32_t address;
    uint64_t padding;
};

struct abi_addrinfo {
    int32_t flags;
    int32_t family;
    int32_t type;
    int32_t protocol;
    uint32_t address_size;
    uint32_t address;
    uint32_t name;
    uint32_t next;
};

/* The guest's number for an errno of Linux's. */
uint32_t abi_errno(int code);
