#include "isolation/wasm/host/abi.h"

#include <errno.h>

#include "base/macros.h"

uint32_t abi_errno(int code)
{
    static const uint8_t numbers[] = {
        [EACCES] = 2,       [EADDRINUSE] = 3,       [EADDRNOTAVAIL] = 4,
        [EAFNOSUPPORT] = 5, [EAGAIN] = 6,           [EALREADY] = 7,
        [EBADF] = 8,        [EBUSY] = 10,           [ECONNREFUSED] = 14,
        [ECONNRESET] = 15,  [EEXIST] = 20,          [EINPROGRESS] = 26,
        [EINTR] = 27,       [EINVAL] = 28,          [EIO] = 29,
        [EISCONN] = 30,     [EISDIR] = 31,          [ELOOP] = 32,
        [EMFILE] = 33,      [ENAMETOOLONG] = 37,    [ENETUNREACH] = 40,
        [ENOENT] = 44,      [ENOMEM] = 48,          [ENOPROTOOPT] = 50,
        [ENOSPC] = 51,      [ENOSYS] = 52,          [ENOTCONN] = 53,
        [ENOTDIR] = 54,     [ENOTEMPTY] = 55,       [ENOTSOCK] = 57,
        [ENOTSUP] = 58,     [ENOTTY] = 59,          [EPERM] = 63,
        [EPIPE] = 64,       [EPROTONOSUPPORT] = 66, [ERANGE] = 68,
        [EDEADLK] = 16,     [ENOBUFS] = 42,         [EROFS] = 69,
        [ESPIPE] = 70,      [EXDEV] = 75,
    };
    return (unsigned)code < COUNT(numbers) && numbers[code] ? numbers[code] : numbers[EIO];
}
