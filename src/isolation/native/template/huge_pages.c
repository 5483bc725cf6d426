#include "isolation/native/template/huge_pages.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.h"
#include "isolation/native/template/mappings.h"

#define PAGE (4 * KIB)
#define HUGE_PAGE (2 * MIB)
#define MAX_HUGE_PAGES 12
#define ADVICE_COLLAPSE 25 /* the headers that we build with may predate it */

static char *aligned_up(char *address)
{
    return address + (-(uintptr_t)address & (HUGE_PAGE - 1));
}

static bool is_busy(int page_map, const char *code)
{
    uint64_t entries[HUGE_PAGE / PAGE];
    off_t offset = (off_t)((uintptr_t)code / PAGE * sizeof *entries);
    if (pread(page_map, entries, sizeof entries, offset) != sizeof entries)
        return false;
    size_t present = 0;
    for (size_t i = 0; i < COUNT(entries); i++)
        present += entries[i] >> 63;
    return present > COUNT(entries) / 8 * 5;
}

/* The copy takes the code's place in one step, so this may be the code that is running. */
static bool replace_with_copy(char *code)
{
    char *room =
        mmap(NULL, 2 * HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return false;
    char *copy = aligned_up(room);
    *copy = 0; /* the kernel collapses no range that is wholly untouched */
    bool moved = false;
    if (madvise(copy, HUGE_PAGE, ADVICE_COLLAPSE) == 0) {
        memcpy(copy, code, HUGE_PAGE);
        __builtin___clear_cache(copy, copy + HUGE_PAGE);
        moved = mprotect(copy, HUGE_PAGE, PROT_READ | PROT_EXEC) == 0 &&
                mremap(copy, HUGE_PAGE, HUGE_PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, code) == code;
    }
    (void)munmap(room, 2 * HUGE_PAGE);
    return moved;
}

void huge_pages_take_code(void)
{
    AUTO(buffer_drop) struct buffer maps = {0};
    AUTO(fd_drop) int page_map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    if (page_map < 0 || getpagesize() != PAGE || mappings_read(&maps, &(struct error){0}) < 0)
        return;
    unsigned taken = 0;
    struct span rest = buffer_span(&maps);
    for (struct mapping mapping; mappings_next(&rest, &mapping);) {
        if (!span_is(mapping.rights, "r-xp") || !span_contains(mapping.line, "/"))
            continue;
        for (char *code = aligned_up(mapping.start); code + HUGE_PAGE <= mapping.end;
             code += HUGE_PAGE)
            if (is_busy(page_map, code) && (!replace_with_copy(code) || ++taken == MAX_HUGE_PAGES))
                return;
    }
}
