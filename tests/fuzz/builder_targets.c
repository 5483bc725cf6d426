/*
 * The orders that a builder takes from the server, which faces the network. The builder can start
 * and signal nothing here: the linker puts the functions below in place of the C library's.
 */
#include "fuzz.h"
#include "isolation/native/builder.c" /* NOLINT(bugprone-suspicious-include) */

/* NOLINTBEGIN */
pid_t __wrap_fork(void);
pid_t __wrap_fork(void)
{
    errno = EAGAIN;
    return -1;
}

int __wrap_kill(pid_t pid, int signal);
int __wrap_kill(UNUSED pid_t pid, UNUSED int signal)
{
    disprove("it signals a process that it did not start", __FILE__, __LINE__);
}

long __real_syscall(long number, long a, long b, long c, long d, long e, long f);
long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f);
long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    return number == SYS_clone || number == SYS_clone3 ? __wrap_fork()
                                                       : __real_syscall(number, a, b, c, d, e, f);
}
/* NOLINTEND */

/* builder_main.c's, which is not linked. */
void notify_failure(UNUSED int server, UNUSED enum notice_type type, const struct error *err)
{
    disprove(err->text, __FILE__, __LINE__);
}

/* Before anything else can take the builder's descriptor. */
static int server_end = -1;
__attribute__((constructor)) static void connect_builder(void)
{
    int pair[2];
    PROVE(packet_pair(pair) == 0);
    server_end = fcntl(pair[1], F_DUPFD_CLOEXEC, CONTROL_FD + 1);
    PROVE(dup2(pair[0], CONTROL_FD) == CONTROL_FD);
}

static int lowest_free_descriptor(void)
{
    AUTO(fd_drop) int copy = dup(server_end);
    return copy;
}

/* Each part is a byte for the number of descriptors, and an order. Missing fields are zero. */
static bool fuzz_builder_orders(struct span input)
{
    static struct builder builder;
    static const struct builder_options options = {.programs = "", .data_dir = ""};
    builder.options = &options;
    builder.own_network = -1;
    memset(builder.templates, -1, sizeof builder.templates);
    AUTO(fd_drop) int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    int was_free = lowest_free_descriptor();
    bool accepted = input.size > 0;
    while (accepted && input.size > 0) {
        AUTO(buffer_drop) struct buffer order = {0};
        struct span part = take_part(&input);
        struct packet_fds fds = {{null, null, null}, part.size > 0 ? part.data[0] & 3 : 0};
        buffer_add_span(&order, span_from(part, 1));
        while (order.size < sizeof(struct order))
            buffer_add(&order, "", 1);
        PROVE(packet_send(server_end, order.data, order.size, &fds) == 0);
        accepted = take_order(&builder);
        (void)hear_pausers(&builder);
        (void)free_dead_slots(&builder);
        for (struct notice notice; recv(server_end, &notice, sizeof notice, MSG_DONTWAIT) > 0;)
            PROVE(notice.slot < MAX_SANDBOXES);
    }
    memset(builder.slots, 0, builder.slots_used * sizeof *builder.slots);
    builder.slots_used = 0;
    for (size_t i = 0; i < MAX_TEMPLATES; i++)
        fd_drop(&builder.templates[i]);
    PROVE(lowest_free_descriptor() == was_free);
    return accepted;
}

static const struct target builder_targets[] = {{"builder_orders", fuzz_builder_orders}, {0}};
const struct target *const target_tables[] = {builder_targets, NULL};
