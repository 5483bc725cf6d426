/* Sandboxes and snapshots as the control plane shows them. */
#include "api/e2b/control.h"
#include "api/ports/ports.h"
#include "base/clock.h"
#include <inttypes.h>

/* The SDKs choose what to use by this. It is the first that unlocks everything. */
#define ENVD_VERSION "0.6.4"

bool e2b_is_paused(const struct box *box)
{
    return box_facts_of(box).wanted != BOX_RUNNING;
}

unsigned e2b_cpu_count(const struct engine_config *config)
{
    return config->cpus > 1 ? (unsigned)config->cpus : 1;
}

static const struct engine_config *config_of(const struct api *api)
{
    return engine_status_of(api->engine).config;
}

static void begin_sandbox(struct buffer *out, const struct api *api, const struct box *box)
{
    const char *template = box_label(box, E2B_TEMPLATE_LABEL) ?: box_facts_of(box).environment;
    AUTO(buffer_drop) struct buffer domain = {0};
    if (api->ports)
        ports_write_domain(api->ports, &domain);
    buffer_add_text(out, "{");
    json_write_text_member(out, "sandboxID", box_id(box));
    json_write_text_member(out, "templateID", template);
    json_write_text_member(out, "alias", template);
    json_write_text_member(out, "clientID", "hutch");
    json_write_text_member(out, "envdVersion", ENVD_VERSION);
    /* Without one, the SDKs would make addresses under E2B's own. */
    json_write_text_member(out, "domain", domain.data ?: "ports-are-off.invalid");
    buffer_printf(out, ",\"cpuCount\":%u,\"memoryMB\":%.0f", e2b_cpu_count(config_of(api)),
                  box_limits(box)->value[LIMIT_MEMORY_MB]);
}

void e2b_write_sandbox(struct buffer *out, const struct api *api, const struct box *box)
{
    begin_sandbox(out, api, box);
    json_write_text_member(out, "envdAccessToken", box_token(box, TOKEN_FOR_WORK));
    json_write_text_member(out, "trafficAccessToken", box_token(box, TOKEN_FOR_PORTS));
    buffer_add_text(out, "}");
}

/* The policy that is in force, which may be less than was asked for. */
static void write_network(struct buffer *out, const struct network_policy *policy)
{
    AUTO(buffer_drop) struct buffer allowed = {0};
    bool is_public = false;
    for (size_t i = 0; policy && i < policy->count; i++) {
        is_public |= policy->rules[i].kind == RULE_PUBLIC;
        if (policy->rules[i].kind == RULE_PUBLIC)
            continue;
        rule_write(&allowed, &policy->rules[i]);
        buffer_add_entry(&allowed, "");
    }
    buffer_printf(out,
                  ",\"allowInternetAccess\":%s,\"network\":{\"allowPublicTraffic\":false,"
                  "\"denyOut\":[%s]",
                  is_public ? "true" : "false", is_public ? "" : "\"0.0.0.0/0\"");
    json_write_entries_member(out, "allowOut", buffer_span(&allowed));
    buffer_add_text(out, "}");
}

void e2b_write_detail(struct buffer *out, const struct api *api, const struct box *box)
{
    struct box_facts facts = box_facts_of(box);
    AUTO(buffer_drop) struct buffer metadata = {0};
    for (struct span rest = facts.labels, label; span_split(&rest, '\0', &label);)
        if (!span_starts_with(label, E2B_LABEL_PREFIX))
            buffer_add_entry(&metadata, label.data);
    begin_sandbox(out, api, box);
    json_write_text_member(out, "state", e2b_is_paused(box) ? "paused" : "running");
    json_write_time_member(out, "startedAt", timespec_of_us(facts.created_us), 6);
    json_write_time_member(out, "endAt", timespec_of_us(facts.expires_us ?: wall_clock_us()), 6);
    json_write_pairs_member(out, "metadata", buffer_span(&metadata), "");
    write_network(out, facts.narrowed ?: config_of(api)->network);
    buffer_printf(out,
                  ",\"diskSizeMB\":%.0f,\"lifecycle\":{\"autoResume\":false,\"onTimeout\":\"%s\"},"
                  "\"pausedRetentionSeconds\":null,\"expiresAt\":null,\"volumeMounts\":[]}",
                  box_limits(box)->value[LIMIT_DISK_MB],
                  box_lifetime(box).on_expiry == EXPIRY_DELETE ? "kill" : "pause");
}

void e2b_write_metric(struct buffer *out, const struct api *api, const struct box *box)
{
    struct box_facts facts = box_facts_of(box);
    struct timespec now = timespec_of_us(wall_clock_us());
    unsigned cpus = e2b_cpu_count(config_of(api));
    const struct limits *limits = box_limits(box);
    buffer_add_text(out, "{");
    json_write_time_member(out, "timestamp", now, 3);
    buffer_printf(out,
                  ",\"timestampUnix\":%lld,\"cpuCount\":%u,\"cpuUsedPct\":%.1f,\"memUsed\":%" PRIu64
                  ",\"memTotal\":%.0f,\"memCache\":0,\"diskUsed\":%" PRIu64 ",\"diskTotal\":%.0f}",
                  (long long)now.tv_sec, cpus, facts.cpu_percent / cpus, facts.memory_bytes,
                  limits->value[LIMIT_MEMORY_MB] * MIB, facts.disk_bytes,
                  limits->value[LIMIT_DISK_MB] * MIB);
}

void e2b_write_snapshot(struct buffer *out, struct span snapshot)
{
    struct span name = json_get(snapshot, "name");
    buffer_add_text(out, "{\"snapshotID\":");
    buffer_add_span(out, json_get(snapshot, "id"));
    buffer_add_text(out, ",\"names\":[");
    if (json_type_of(name) == JSON_IS_STRING)
        buffer_add_span(out, name);
    buffer_add_text(out, "]}");
}
