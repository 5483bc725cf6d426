/* The body of a request for a sandbox, and the network policy in it. */
#include "api/e2b/control.h"
#include "base/memory.h"

#define STOCK_TEMPLATES "base code-interpreter-v1"

double e2b_read_timeout(struct fields *fields, const struct engine_config *config, double least)
{
    double most = config->sandboxes.max_ttl_s;
    double timeout_s = fields_number(fields, "timeout", least, 1e15,
                                     most < E2B_USUAL_TIMEOUT_S ? most : E2B_USUAL_TIMEOUT_S);
    if (timeout_s > most)
        fields_reject(fields, "timeout",
                      "is above this server's %.10g s; ask for less, or raise the setting "
                      "sandboxes.max_ttl_s",
                      most);
    return timeout_s;
}

static bool is_everywhere(struct span entry)
{
    return span_is(entry, "0.0.0.0/0");
}

/* A policy only lists what it allows, so a denial holds only where nothing leads anyway. */
static int check_denials(struct span denied, const struct network_policy *remaining,
                         struct error *err)
{
    for (struct span entry; span_split(&denied, '\0', &entry);) {
        struct ip_range range;
        if (!ip_range_parse(entry, &range))
            return error_set(err, EINVAL, "denyOut: \"%.*s\" must be an address or a CIDR block",
                             SPAN_FORMAT(entry));
        if (policy_may_reach(remaining, range))
            return error_set(err, ENOTSUP,
                             "denyOut: denying only %.*s is not supported by Hutch; deny "
                             "0.0.0.0/0, and list what is needed in allowOut",
                             SPAN_FORMAT(entry));
    }
    return 0;
}

int e2b_read_egress(struct fields *network, bool denies_internet, struct run_request *out,
                    struct error *err)
{
    AUTO(buffer_drop) struct buffer allowed = {0};
    AUTO(buffer_drop) struct buffer denied = {0};
    AUTO(policy_drop) struct network_policy listed = {0};
    fields_read_strings(network, "allowOut", &allowed);
    fields_read_strings(network, "denyOut", &denied);
    if (e2b_fields_check(network, err) < 0)
        return error_result(err);
    bool allows_all = false;
    for (struct span rest = buffer_span(&allowed), entry; span_split(&rest, '\0', &entry);) {
        allows_all |= is_everywhere(entry);
        if (!is_everywhere(entry) && policy_add(&listed, entry, err) < 0)
            return error_context(err, "allowOut");
    }
    if (policy_check_narrowing(out->allowed, &listed, err) < 0)
        return error_context(err, "allowOut");
    bool denies_all = denies_internet;
    for (struct span rest = buffer_span(&denied), entry; span_split(&rest, '\0', &entry);)
        denies_all |= is_everywhere(entry);
    /* What is allowed beats what is denied. */
    if (check_denials(buffer_span(&denied), denies_all || allows_all ? NULL : out->allowed, err) <
        0)
        return error_result(err);
    if (denies_all && !allows_all)
        *(out->narrowed = NEW(struct network_policy)) = policy_copy(&listed);
    return 0;
}

static int read_network(struct fields *body, struct run_request *out, struct error *err)
{
    bool denies_internet = e2b_fields_deny(body, "allow_internet_access");
    AUTO(fields_drop) struct fields network = e2b_fields_within(body, "network");
    if (fields_flag(&network, "allowPublicTraffic"))
        return error_set(err, ENOTSUP,
                         "allowPublicTraffic is not supported by Hutch; leave it out, and send "
                         "the trafficAccessToken to the sandbox's ports");
    if (e2b_fields_deny(&network, "exposeLocalhostPorts"))
        return error_set(err, ENOTSUP,
                         "exposeLocalhostPorts: false is not supported by Hutch; leave it out");
    if (e2b_fields_refuse_others(&network, "allowOut denyOut exposeLocalhostPorts", err) < 0 ||
        e2b_read_egress(&network, denies_internet, out, err) < 0)
        return error_context(err, "network");
    return 0;
}

static int choose_foundation(struct engine *engine, const struct key *key, const char *template,
                             struct box_request *out, struct error *err)
{
    AUTO(buffer_drop) struct buffer unused = {0};
    struct span name = span_of(template);
    if (span_ends_with_any_case(name, ":default"))
        name.size -= sizeof ":default" - 1;
    AUTO(string_drop) char *untagged = span_copy(name);
    if (engine_describe_environments(engine, untagged, &unused, err) == 0)
        out->run.environment = span_copy(name);
    else if (snapshots_have(engine_boxes(engine), key, untagged))
        out->snapshot = span_copy(name);
    else if (!span_list_has(span_of(STOCK_TEMPLATES), ' ', name))
        return error_set(err, ENOENT,
                         "template \"%.*s\" not found: no environment or snapshot has that name. "
                         "Make one with `hutch env create`",
                         SPAN_FORMAT(name));
    return 0;
}

static void read_labels(struct fields *body, const char *template, struct buffer *out)
{
    e2b_fields_read_pairs(body, "metadata", out);
    for (struct span rest = buffer_span(out), label; span_split(&rest, '\0', &label);)
        if (span_starts_with(label, E2B_LABEL_PREFIX))
            fields_reject(body, "metadata", "no key may begin with " E2B_LABEL_PREFIX);
    if (out->size > MAX_LABELS_SIZE)
        fields_reject(body, "metadata", "exceeds %zu KiB; keep larger values in a file",
                      MAX_LABELS_SIZE / KIB);
    buffer_printf(out, E2B_TEMPLATE_LABEL "=%s%c", template, 0);
}

static void read_size(struct fields *body, const struct engine_config *config, struct limits *out)
{
    double *memory_mb = &out->value[LIMIT_MEMORY_MB];
    *memory_mb =
        (unsigned)fields_number(body, "memoryMB", limit_rules[LIMIT_MEMORY_MB].least,
                                config->sandboxes.ceilings.value[LIMIT_MEMORY_MB], *memory_mb);
    (void)fields_number(body, "cpuCount", 1, e2b_cpu_count(config), 1);
}

int e2b_read_creation(struct engine *engine, const struct key *key, struct span body,
                      struct box_request *out, struct error *err)
{
    const struct engine_config *config = engine_status_of(engine).config;
    AUTO(fields_drop) struct fields fields = e2b_fields_open(body);
    *out = (struct box_request){
        .run = {.limits = config->sandboxes.limits, .allowed = config->network},
        .lifetime.ttl_s = e2b_read_timeout(&fields, config, 1),
        .folder = span_copy(span_of(E2B_HOME)),
    };
    const char *template = fields_string(&fields, "templateID", OPTIONAL) ?: "base";
    if (fields_flag(&fields, "autoPause"))
        out->lifetime.on_expiry =
            e2b_fields_deny(&fields, "autoPauseMemory") ? EXPIRY_STOP : EXPIRY_PAUSE;
    buffer_add_entry(&out->run.variables, "HOME=" E2B_HOME);
    e2b_fields_read_pairs(&fields, "envVars", &out->run.variables);
    read_labels(&fields, template, &out->labels);
    read_size(&fields, config, &out->run.limits);
    if (e2b_fields_check(&fields, err) < 0 ||
        e2b_fields_refuse_others(&fields,
                                 "templateID timeout autoPause autoPauseMemory envVars metadata "
                                 "memoryMB cpuCount secure allow_internet_access network",
                                 err) < 0 ||
        read_network(&fields, &out->run, err) < 0)
        return error_result(err);
    return choose_foundation(engine, key, template, out, err);
}
