/*
 *   hutch-wasm                                   as a sandbox's init
 *   hutch-wasm compile|pack|snapshot PROGRAMS    for setup-wasm.sh, in the installation
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "isolation/wasm/host/machine.h"
#include "isolation/wasm/host/roles.h"

/* For host calls made from the machine's deepest frame. */
#define STACK_SIZE (MACHINE_STACK_SIZE + MIB)

static char **words;

static void act(void)
{
    struct error err;
    if (!words[1])
        serve_run();
    int result = strcmp(words[1], "compile") == 0 ? machine_compile(&err)
                 : strcmp(words[1], "pack") == 0  ? install_library(words[2], &err)
                                                  : install_snapshot(words[2], &err);
    if (result < 0)
        (void)fprintf(stderr, "error: %s\n", err.text);
    exit(result < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

/* The machine needs a deeper stack than a process is sure to have. */
int main(int count, char **arguments)
{
    ucontext_t context;
    char *stack = mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
    if ((count != 1 && count != 3) || stack == MAP_FAILED ||
        mprotect(stack, WASM_PAGE, PROT_NONE) < 0 || getcontext(&context) < 0)
        return EXIT_FAILURE;
    words = arguments;
    context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_SIZE};
    context.uc_link = NULL;
    makecontext(&context, act, 0);
    (void)setcontext(&context);
    return EXIT_FAILURE;
}
