#include "cli/refused_hosts.h"

#include "base/json.h"
#include "base/log.h"
#include "cli/remote.h"
#include "net/refused.h"

void describe_refused_hosts(struct span list)
{
    for (struct span item; json_next_element(&list, &item);) {
        AUTO(buffer_drop) struct buffer host = {0};
        AUTO(buffer_drop) struct buffer reason = {0};
        AUTO(buffer_drop) struct buffer fix = {0};
        AUTO(buffer_drop) struct buffer line = {0};
        read_bytes_member(item, "host", "", &host);
        read_bytes_member(item, "reason", "", &reason);
        read_bytes_member(item, "fix", "", &fix);
        struct refused_host refused = {host.data, 0, reason.data, fix.size > 0 ? fix.data : NULL};
        if (!port_parse(json_get(item, "port"), &refused.port))
            refused.port = 0;
        if (refused.host && refused.reason) {
            refused_host_write(&line, &refused);
            log_info("%s", line.data);
        }
    }
}
