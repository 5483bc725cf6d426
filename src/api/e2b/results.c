#include "api/e2b/results.h"

#include "base/json.h"

#define TABLE_TYPE "application/vnd.hutch.table+json"
#define MAX_TABLE_ROWS 100000

static const struct {
    const char *media_type;
    const char *member;
} forms[] = {
    {"text/plain", "text"},        {"text/html", "html"},
    {"text/markdown", "markdown"}, {"text/latex", "latex"},
    {"image/svg+xml", "svg"},      {"image/png", "png"},
    {"image/jpeg", "jpeg"},        {"application/pdf", "pdf"},
    {"application/json", "json"},  {"application/javascript", "javascript"},
};

static const char *member_for(struct span media_type)
{
    for (size_t i = 0; i < COUNT(forms); i++)
        if (json_string_is(media_type, forms[i].media_type))
            return forms[i].member;
    return NULL;
}

static void write_unquoted(struct buffer *out, struct span string)
{
    AUTO(buffer_drop) struct buffer read = {0};
    (void)json_read_string(string, &read);
    struct span text = buffer_span(&read);
    if (text.size >= 2 && (text.data[0] == '\'' || text.data[0] == '"') &&
        text.data[text.size - 1] == text.data[0])
        text = (struct span){text.data + 1, text.size - 2};
    json_write_string(out, text);
}

static void write_column_name(struct buffer *out, struct span name)
{
    if (json_type_of(name) == JSON_IS_STRING)
        buffer_add_span(out, name);
    else
        json_write_string(out, name);
}

/* Turns rows into columns. Returns whether that was all of the frame. */
static bool write_table(struct buffer *out, struct span table)
{
    struct span columns = json_or_empty(json_get(table, "columns"), JSON_IS_ARRAY);
    struct span data = json_or_empty(json_get(table, "data"), JSON_IS_ARRAY);
    AUTO(buffer_drop) struct buffer storage = {0};
    /*
     * No whole table has more. Short rows are filled out, which must not multiply a guest's bytes.
     */
    size_t most_cells = table.size / 2;
    size_t row_count = 0;
    size_t column_count = 0;
    for (struct span row; row_count < MAX_TABLE_ROWS && json_next_element(&data, &row);
         row_count++) {
        row = json_or_empty(row, JSON_IS_ARRAY);
        buffer_add(&storage, &row, sizeof row);
    }
    struct span *rows = (struct span *)(void *)storage.data;
    buffer_add_text(out, ",\"data\":{");
    for (struct span name;
         (column_count + 1) * row_count <= most_cells && json_next_element(&columns, &name);
         column_count++) {
        json_write_separator(out);
        write_column_name(out, name);
        buffer_add_text(out, ":[");
        for (size_t i = 0; i < row_count; i++) {
            struct span value;
            json_write_separator(out);
            json_write_compact(out, json_next_element(&rows[i], &value) ? value : span_of("null"));
        }
        buffer_add_text(out, "]");
    }
    buffer_add_text(out, "}");
    double total_rows = 0;
    double total_columns = 0;
    (void)span_to_number(json_get(table, "total_rows"), &total_rows);
    (void)span_to_number(json_get(table, "total_columns"), &total_columns);
    return total_rows <= (double)row_count && total_columns <= (double)column_count;
}

void e2b_write_result(struct buffer *out, struct span bundle, bool is_main)
{
    AUTO(buffer_drop) struct buffer extra = {0};
    struct span table = json_get(bundle, TABLE_TYPE);
    buffer_add_text(&extra, "{");
    buffer_printf(out, "{\"type\":\"result\",\"is_main_result\":%s", is_main ? "true" : "false");
    if (table.size > 0 && !write_table(out, table))
        buffer_add_text(&extra, "\"data_is_truncated\":true");
    for (struct span key, value; json_next_member(&bundle, &key, &value);) {
        const char *member = member_for(key);
        if (member) {
            json_write_key(out, member);
            if (is_main && span_is(span_of(member), "text") &&
                json_type_of(value) == JSON_IS_STRING)
                write_unquoted(out, value);
            else
                json_write_compact(out, value);
        } else if (!json_string_is(key, TABLE_TYPE)) {
            json_write_separator(&extra);
            buffer_add_span(&extra, key);
            buffer_add_text(&extra, ":");
            json_write_compact(&extra, value);
        }
    }
    if (extra.size > 1)
        buffer_printf(out, ",\"extra\":%s}", extra.data);
    buffer_add_text(out, "}");
}
