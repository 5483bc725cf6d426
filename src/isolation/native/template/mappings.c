#include "isolation/native/template/mappings.h"

#include <fcntl.h>
#include <stdlib.h>

#include "base/fd.h"

int mappings_read(struct buffer *list, struct error *err)
{
    return file_read(AT_FDCWD, "/proc/self/maps", 16 * MIB, list, err);
}

static char *address_at(struct span digits)
{
    return (char *)strtoul(digits.data, NULL, 16); // NOLINT(performance-no-int-to-ptr)
}

bool mappings_next(struct span *rest, struct mapping *out)
{
    if (!span_split(rest, '\n', &out->line))
        return false;
    struct span fields = out->line;
    struct span start;
    struct span end;
    if (!span_split(&fields, '-', &start) || !span_split(&fields, ' ', &end))
        return false;
    out->start = address_at(start);
    out->end = address_at(end);
    return span_split(&fields, ' ', &out->rights);
}
