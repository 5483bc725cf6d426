#include "cli/setting_values.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "engine/limits.h"

int parse_switch(struct span text, bool *out, struct error *err)
{
    *out = span_list_has(span_of("1 true yes on"), ' ', text);
    if (!*out && !span_list_has(span_of("0 false no off"), ' ', text))
        return error_set(err, EINVAL, "must be true or false, not \"%.*s\"", SPAN_FORMAT(text));
    return 0;
}

int parse_number(struct span text, double least, double most, double *out, struct error *err)
{
    if (!span_to_number(text, out) || *out < least || *out > most)
        return error_set(err, EINVAL, "must be a number from %.10g to %.10g, not \"%.*s\"", least,
                         most, SPAN_FORMAT(text));
    return 0;
}

int parse_choice(struct span text, const char *choices, unsigned *out, struct error *err)
{
    struct span rest = span_of(choices);
    *out = 0;
    for (struct span choice; span_split(&rest, '|', &choice); ++*out)
        if (span_list_has(choice, '|', text))
            return 0;
    return error_set(err, EINVAL, "must be %s, not \"%.*s\"", choices, SPAN_FORMAT(text));
}

/* Takes a number and its one-letter unit off *text, and yields their product. */
static bool take_quantity(struct span *text, const char *units, const double *factors,
                          double bare_factor, double *out)
{
    struct span digits = {text->data, 0};
    while (digits.size < text->size &&
           (isdigit((unsigned char)text->data[digits.size]) || text->data[digits.size] == '.'))
        digits.size++;
    bool bare = digits.size == text->size;
    const char *unit = bare || !text->data[digits.size]
                           ? NULL
                           : strchr(units, tolower((unsigned char)text->data[digits.size]));
    *text = span_from(*text, digits.size + 1);
    if ((!bare && !unit) || !span_to_number(digits, out))
        return false;
    *out *= unit ? factors[unit - units] : bare_factor;
    return true;
}

bool read_duration(struct span text, double *seconds)
{
    bool valid = text.size > 0;
    *seconds = 0;
    while (valid && text.size > 0) {
        double part = 0;
        valid = take_quantity(&text, "dhms", (double[]){86400, 3600, 60, 1}, 1, &part);
        *seconds += part;
    }
    return valid;
}

int parse_duration(struct span text, double *seconds, struct error *err)
{
    const struct limit_rule *rule = &limit_rules[LIMIT_TIMEOUT_S];
    if (!read_duration(text, seconds) || *seconds < rule->least || *seconds > rule->most)
        return error_set(err, EINVAL,
                         "must be a time of up to a day, such as 60, 45s or 1m30s, not \"%.*s\"",
                         SPAN_FORMAT(text));
    return 0;
}

int parse_size(struct span text, double *mebibytes, struct error *err)
{
    const struct limit_rule *rule = &limit_rules[LIMIT_MEMORY_MB];
    struct span rest = text;
    if (!take_quantity(&rest, "bkmg", (double[]){1.0 / MIB, 1.0 / KIB, 1, KIB}, 1, mebibytes) ||
        (rest.size > 0 && !span_list_has(span_of("b i ib"), ' ', rest)) ||
        *mebibytes < rule->least || *mebibytes > rule->most)
        return error_set(err, EINVAL,
                         "must be a size from 16m to 1024g, such as 256m or 1g, not \"%.*s\"",
                         SPAN_FORMAT(text));
    return 0;
}

int parse_docker_network(struct span text, struct network_policy *out, struct error *err)
{
    if (!span_is(text, "none") && !span_is(text, "bridge"))
        return error_set(err, EINVAL,
                         "must be none or bridge, not \"%.*s\"; to allow particular hosts, list "
                         "them in HUTCH_RAGFLOW_NETWORK",
                         SPAN_FORMAT(text));
    return policy_add_list(out, span_of(span_is(text, "none") ? "off" : "public"), err);
}

static const char *either_variable(const char *first, const char *second)
{
    return span_of(getenv(first)).size > 0 ? getenv(first) : getenv(second);
}

/* The variable was set for other programs, so a proxy that we cannot use is no reason to stop. */
void upstream_add_defaults(struct upstream_config *upstream, bool has_proxy_setting)
{
    struct span url = span_trim(span_of(either_variable("https_proxy", "HTTPS_PROXY")));
    if (!has_proxy_setting && url.size > 0 &&
        proxy_parse(url, &upstream->proxy, &(struct error){0}) < 0)
        upstream->proxy.fault = "the server's https_proxy or HTTPS_PROXY is not an http:// proxy";
    if (!upstream->no_proxy)
        upstream->no_proxy = either_variable("no_proxy", "NO_PROXY");
}
