#include "cli/loop.h"

#include <event2/event.h>
#include <stdlib.h>

#include "base/log.h"

struct event_base *loop_new(void)
{
    struct event_config *config = event_config_new();
    if (config)
        (void)event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER | EVENT_BASE_FLAG_NOLOCK |
                                                EVENT_BASE_FLAG_IGNORE_ENV |
                                                EVENT_BASE_FLAG_NO_CACHE_TIME);
    struct event_base *loop = config ? event_base_new_with_config(config) : NULL;
    if (!loop) {
        log_error("cannot create an event loop");
        abort();
    }
    event_config_free(config);
    return loop;
}

void loop_drop(struct event_base **loop)
{
    if (*loop)
        event_base_free(*loop);
    *loop = NULL;
}
