#include "cli/sandbox_report.h"

#include "base/json.h"
#include "cli/env_report.h"

/* A string's text, any other value as it is spelt, and "-" for null. */
static void add_value(struct buffer *out, struct span value)
{
    if (json_type_of(value) == JSON_IS_STRING)
        (void)json_read_string(value, out);
    else
        buffer_add_span(out, json_type_of(value) == JSON_IS_NULL ? span_of("-") : value);
}

/* An object becomes "a=1 b=2". */
static void add_cell(struct buffer *out, struct span value, int width)
{
    AUTO(buffer_drop) struct buffer cell = {0};
    if (json_type_of(value) != JSON_IS_OBJECT)
        add_value(&cell, value);
    for (struct span rest = json_or_empty(value, JSON_IS_OBJECT), key, item;
         json_next_member(&rest, &key, &item);) {
        buffer_add_text(&cell, cell.size > 0 ? " " : "");
        add_value(&cell, key);
        buffer_add_text(&cell, "=");
        add_value(&cell, item);
    }
    buffer_printf(out, "%-*s", width, buffer_text(&cell));
}

struct column {
    const char *title;
    const char *member;
    int width; /* zero in the last */
};

static void print_table(struct span rows, const struct column *columns, size_t count)
{
    AUTO(buffer_drop) struct buffer text = {0};
    for (size_t i = 0; i < count; i++)
        buffer_printf(&text, "%-*s%s", columns[i].width, columns[i].title,
                      columns[i].width ? "  " : "\n");
    for (struct span rest = json_or_empty(rows, JSON_IS_ARRAY), row;
         json_next_element(&rest, &row);) {
        for (size_t i = 0; i < count; i++) {
            add_cell(&text, json_get(row, columns[i].member), columns[i].width);
            buffer_add_text(&text, columns[i].width ? "  " : "\n");
        }
    }
    print_tamed(stdout, buffer_span(&text));
}

static void print_member(struct span reply, const char *name)
{
    AUTO(buffer_drop) struct buffer text = {0};
    add_value(&text, json_get(reply, name));
    buffer_add_text(&text, "\n");
    print_tamed(stdout, buffer_span(&text));
}

void report_id(struct span reply)
{
    print_member(reply, "id");
}

void report_secret(struct span reply)
{
    print_member(reply, "secret");
}

void report_sandboxes(struct span reply)
{
    static const struct column columns[] = {{"ID", "id", 28},
                                            {"STATE", "state", 8},
                                            {"ENVIRONMENT", "environment", 12},
                                            {"EXPIRES", "expires_at", 24},
                                            {"LABELS", "labels", 0}};
    print_table(json_get(reply, "sandboxes"), columns, COUNT(columns));
}

void report_snapshots(struct span reply)
{
    static const struct column columns[] = {{"ID", "id", 28},
                                            {"ENVIRONMENT", "environment", 12},
                                            {"CREATED", "created_at", 24},
                                            {"NAME", "name", 0}};
    print_table(json_get(reply, "snapshots"), columns, COUNT(columns));
}

void report_agents(struct span reply)
{
    static const struct column columns[] = {
        {"NAME", "name", 16}, {"INSTALLED", "installed", 9}, {"DESCRIPTION", "description", 0}};
    print_table(json_get(reply, "agents"), columns, COUNT(columns));
}

void report_agent_runs(struct span reply)
{
    static const struct column columns[] = {
        {"ID", "id", 28},         {"AGENT", "agent", 14},        {"STATE", "state", 7},
        {"STATUS", "status", 11}, {"CREATED", "created_at", 24}, {"TASK", "task_id", 0}};
    print_table(json_get(reply, "runs"), columns, COUNT(columns));
}

void report_keys(struct span reply)
{
    static const struct column columns[] = {{"NAME", "name", 20},
                                            {"STATE", "state", 7},
                                            {"ADMIN", "admin", 5},
                                            {"SOURCE", "source", 8},
                                            {"QUOTAS", "quotas", 0}};
    print_table(json_get(reply, "keys"), columns, COUNT(columns));
}

void report_members(struct span reply)
{
    AUTO(buffer_drop) struct buffer text = {0};
    for (struct span rest = json_or_empty(reply, JSON_IS_OBJECT), key, value;
         json_next_member(&rest, &key, &value);) {
        add_cell(&text, key, 14);
        add_cell(&text, value, 0);
        buffer_add_text(&text, "\n");
    }
    print_tamed(stdout, buffer_span(&text));
}
