/* A host's folder that sandboxes may mount, or one sandbox's use of it. */
#pragma once

#include "base/span.h"

/* Spelt "NAME=/PATH" or "NAME=/PATH:rw". The path is the host's, or where the guest sees it. */
struct host_mount {
    struct span name;
    struct span path;
    bool writable;
};

static inline bool host_mount_read(struct span text, struct host_mount *out)
{
    *out = (struct host_mount){.writable = span_ends_with_any_case(text, ":rw")};
    text.size -= out->writable || span_ends_with_any_case(text, ":ro") ? 3 : 0;
    bool has_name = span_split(&text, '=', &out->name) && out->name.size > 0;
    out->path = text;
    return has_name && span_starts_with(text, "/");
}
