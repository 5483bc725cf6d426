/* Time, randomness and ending, and the few calls of WASI 0.2 that the C library still makes. */
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"
#include "isolation/wasm/host/abi.h"
#include "isolation/wasm/host/host.h"

#define NS_PER_S 1000000000
#define NS_PER_TICK (NS_PER_S / 100)
#define GUEST_PID 2

static int64_t nanoseconds_on(clockid_t clock)
{
    struct timespec now = {0};
    (void)clock_gettime(clock, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

HOST_CALL(call_monotonic)
{
    return nanoseconds_on(CLOCK_MONOTONIC);
}

HOST_CALL(call_wall_clock)
{
    int64_t now = nanoseconds_on(CLOCK_REALTIME);
    struct abi_timespec time = {.seconds = now / NS_PER_S,
                                .nanoseconds = (int32_t)(now % NS_PER_S)};
    machine_write(&host->machine, arguments[0].address, &time, sizeof time);
    return 0;
}

HOST_CALL(call_wall_resolution)
{
    struct abi_timespec step = {.nanoseconds = 1};
    machine_write(&host->machine, arguments[0].address, &step, sizeof step);
    return 0;
}

HOST_CALL(call_clock)
{
    return nanoseconds_on(CLOCK_PROCESS_CPUTIME_ID);
}

HOST_CALL(call_times)
{
    int64_t spent[4] = {nanoseconds_on(CLOCK_PROCESS_CPUTIME_ID) / NS_PER_TICK};
    machine_write(&host->machine, arguments[0].address, spent, sizeof spent);
    return nanoseconds_on(CLOCK_MONOTONIC) / NS_PER_TICK;
}

HOST_CALL(call_getentropy)
{
    size_t size = arguments[1].address;
    random_fill(machine_bytes(&host->machine, arguments[0].address, size), size);
    return 0;
}

HOST_CALL(call_random_bytes)
{
    uint32_t size = arguments[0].address;
    uint32_t list[] = {MACHINE_CALL(&host->machine, "malloc", size), size};
    random_fill(machine_bytes(&host->machine, list[0], size), size);
    machine_write(&host->machine, arguments[1].address, list, sizeof list);
    return 0;
}

HOST_CALL(call_exit)
{
    host->exit(host, arguments[0].number & 0xFF);
    return 0;
}

HOST_CALL(call_abort)
{
    host->exit(host, 128 + SIGABRT);
    return 0;
}

HOST_CALL(call_getpid)
{
    return GUEST_PID;
}

HOST_CALL(call_dlerror)
{
    static const char why[] = "wasm cannot load compiled extensions";
    machine_write(&host->machine, MACHINE_SCRATCH, why, sizeof why);
    return MACHINE_SCRATCH;
}

HOST_CALL(return_zero)
{
    return 0;
}

HOST_CALL(return_one)
{
    return 1;
}

HOST_CALL(return_two)
{
    return 2;
}

HOST_CALL(return_empty_list)
{
    machine_write(&host->machine, arguments[0].address, (uint32_t[2]){0}, 2 * sizeof(uint32_t));
    return 0;
}

static int succeed(struct host *host, uint32_t outcome)
{
    *machine_bytes(&host->machine, outcome, 1) = 0;
    return 0;
}

HOST_CALL(return_none)
{
    return succeed(host, arguments[0].address);
}

/* The C library's own stdout and stderr, whose handles are their descriptors. */
HOST_CALL(call_check_write)
{
    uint64_t outcome[] = {0, FRAME_MAX_PAYLOAD};
    machine_write(&host->machine, arguments[1].address, outcome, sizeof outcome);
    return 0;
}

HOST_CALL(call_stream_write)
{
    size_t size = arguments[2].address;
    host->emit(host, arguments[0].number == STDOUT_FILENO ? FRAME_STDOUT : FRAME_STDERR,
               (struct span){machine_bytes(&host->machine, arguments[1].address, size), size});
    return succeed(host, arguments[3].address);
}

HOST_CALL(call_flush)
{
    return succeed(host, arguments[1].address);
}

const struct host_call system_calls[] = {
    {.name = "_exit", .run = call_exit},
    {.name = "abort", .run = call_abort},
    {.name = "clock", .run = call_clock},
    {.name = "dlerror", .run = call_dlerror},
    {.name = "dlopen", .run = return_zero},
    {.name = "exit", .run = call_exit},
    {.name = "getentropy", .run = call_getentropy},
    {.name = "getpid", .run = call_getpid},
    {.name = "times", .run = call_times},
    {.name = "cli/environment#get-arguments", .run = return_empty_list},
    {.name = "cli/environment#get-environment", .run = return_empty_list},
    {.name = "cli/exit#exit", .run = call_exit},
    {.name = "cli/stderr#get-stderr", .run = return_two},
    {.name = "cli/stdin#get-stdin", .run = return_one},
    {.name = "cli/stdout#get-stdout", .run = return_one},
    {.name = "cli/terminal-stderr#get-terminal-stderr", .run = return_none},
    {.name = "cli/terminal-stdin#get-terminal-stdin", .run = return_none},
    {.name = "cli/terminal-stdout#get-terminal-stdout", .run = return_none},
    {.name = "clocks/monotonic-clock#now", .run = call_monotonic},
    {.name = "clocks/monotonic-clock#resolution", .run = return_one},
    {.name = "clocks/wall-clock#now", .run = call_wall_clock},
    {.name = "clocks/wall-clock#resolution", .run = call_wall_resolution},
    {.name = "filesystem/preopens#get-directories", .run = return_empty_list},
    {.name = "io/poll#[method]pollable.block", .run = return_zero},
    {.name = "io/poll#[resource-drop]pollable", .run = return_zero},
    {.name = "io/streams#[method]output-stream.blocking-flush", .run = call_flush},
    {.name = "io/streams#[method]output-stream.check-write", .run = call_check_write},
    {.name = "io/streams#[method]output-stream.subscribe", .run = return_one},
    {.name = "io/streams#[method]output-stream.write", .run = call_stream_write},
    {.name = "random/random#get-random-bytes", .run = call_random_bytes},
    {0}};
