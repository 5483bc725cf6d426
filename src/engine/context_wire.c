#include "engine/context_wire.h"

#include <string.h>

#include "base/json.h"

static void begin(struct buffer *out)
{
    buffer_add(out, &(uint32_t){0}, sizeof(uint32_t));
    buffer_add_text(out, "{");
}

static void end(struct buffer *out)
{
    buffer_add_text(out, "}");
    uint32_t size = (uint32_t)(out->size - sizeof size);
    memcpy(out->data, &size, sizeof size);
}

/* Both runtimes keep the last member of a name. */
static void write_variables(struct buffer *out, struct span variables)
{
    buffer_add_text(out, ",\"env\":{");
    for (struct span value, name;
         span_split(&variables, '\0', &value) && span_split(&value, '=', &name);) {
        json_write_separator(out);
        json_write_string(out, name);
        buffer_add_text(out, ":");
        json_write_string(out, value);
    }
    buffer_add_text(out, "}");
}

void wire_write_opening(struct buffer *out, const char *folder, struct span variables)
{
    begin(out);
    json_write_text_member(out, "folder", folder);
    write_variables(out, variables);
    end(out);
}

void wire_write_cell(struct buffer *out, const struct wire_cell *cell)
{
    begin(out);
    buffer_printf(out, "\"count\":%u,\"room\":%zu,\"follows_signal\":%s,\"code\":", cell->count,
                  cell->room, cell->follows_signal ? "true" : "false");
    json_write_string(out, cell->code);
    write_variables(out, cell->variables);
    end(out);
}

void wire_write_branch(struct buffer *out, const char *door)
{
    begin(out);
    json_write_text_member(out, "door", door);
    end(out);
}
