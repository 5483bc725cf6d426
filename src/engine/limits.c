#include "engine/limits.h"

#include <stdint.h>

#include "base/json.h"

const struct limit_rule limit_rules[LIMIT_COUNT] = {
    [LIMIT_TIMEOUT_S] = {.name = "timeout_s",
                         .meaning = "wall time, in seconds",
                         .least = 0.001,
                         .most = 86400,
                         .usual = 30,
                         .usual_ceiling = 600,
                         .fractional = true},
    [LIMIT_CPU_S] = {.name = "cpu_s",
                     .meaning = "CPU time of all processes, in seconds",
                     .least = 0.001,
                     .most = 864000,
                     .usual = 600,
                     .usual_ceiling = 1200,
                     .fractional = true},
    [LIMIT_MEMORY_MB] = {.name = "memory_mb",
                         .meaning = "memory, in MiB",
                         .least = 16,
                         .most = 1048576,
                         .usual = 512,
                         .usual_ceiling = 4096},
    [LIMIT_PROCESSES] = {.name = "processes",
                         .meaning = "processes and threads",
                         .least = 1,
                         .most = 32768,
                         .usual = 64,
                         .usual_ceiling = 512},
    [LIMIT_DISK_MB] = {.name = "disk_mb",
                       .meaning = "files in /workspace, /tmp and /dev/shm, in MiB",
                       .least = 1,
                       .most = 1048576,
                       .usual = 128,
                       .usual_ceiling = 2048},
    [LIMIT_OPEN_FILES] = {.name = "open_files",
                          .meaning = "open files of each process",
                          .least = 64,
                          .most = 1048576,
                          .usual = 1024,
                          .usual_ceiling = 4096},
    [LIMIT_OUTPUT_KB] = {.name = "output_kb",
                         .meaning = "stdout, stderr and result together, in KiB",
                         .least = 1,
                         .most = 262144,
                         .usual = 10240,
                         .usual_ceiling = 65536},
};

enum limit limit_find(struct span name)
{
    enum limit limit = 0;
    while (limit < LIMIT_COUNT && !span_is(name, limit_rules[limit].name))
        limit++;
    return limit;
}

int limit_parse(enum limit limit, struct span text, double *out, struct error *err)
{
    const struct limit_rule *rule = &limit_rules[limit];
    double value = 0;
    if (!span_to_number(text, &value) || value < rule->least || value > rule->most ||
        (!rule->fractional && value != (double)(uint32_t)value))
        return error_set(err, EINVAL, "must be a %s from %.10g to %.10g, not %.*s",
                         rule->fractional ? "number" : "whole number", rule->least, rule->most,
                         SPAN_FORMAT(text));
    *out = value;
    return 0;
}

void limits_write_member(struct buffer *out, const char *name, const struct limits *limits)
{
    json_write_key(out, name);
    buffer_add_text(out, "{");
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        json_write_key(out, limit_rules[limit].name);
        buffer_printf(out, "%.10g", limits->value[limit]);
    }
    buffer_add_text(out, "}");
}
