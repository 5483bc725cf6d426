#include "cli/env_report.h"

#include <ctype.h>

#include "base/json.h"
#include "base/memory.h"
#include "engine/language.h"

void print_tamed(FILE *out, struct span text)
{
    AUTO(string_drop) char *tamed = span_copy(text);
    for (size_t i = 0; i < text.size; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        bool is_c1 =
            i > 0 && (unsigned char)text.data[i - 1] == 0xC2 && byte >= 0x80 && byte < 0xA0;
        if ((iscntrl(byte) && byte != '\n' && byte != '\t') || is_c1)
            tamed[i] = '?';
    }
    (void)fputs(tamed, out);
}

static void add_string(struct buffer *out, struct span value, const char *otherwise)
{
    if (json_type_of(value) == JSON_IS_STRING)
        (void)json_read_string(value, out);
    else
        buffer_add_text(out, otherwise);
}

static size_t count_members(struct span object)
{
    size_t count = 0;
    object = json_or_empty(object, JSON_IS_OBJECT);
    for (struct span key, value; json_next_member(&object, &key, &value);)
        count++;
    return count;
}

void report_environments(struct span reply)
{
    struct span all = json_or_empty(json_get(reply, "environments"), JSON_IS_ARRAY);
    printf("%-24s %5s %5s  %s\n", "NAME", "PIP", "NPM", "ROOT");
    for (struct span environment; json_next_element(&all, &environment);) {
        AUTO(buffer_drop) struct buffer name = {0};
        AUTO(buffer_drop) struct buffer line = {0};
        add_string(&name, json_get(environment, "name"), "");
        buffer_printf(&line, "%-24s %5zu %5zu  ", buffer_text(&name),
                      count_members(json_get(json_get(environment, "pip"), "installed")),
                      count_members(json_get(json_get(environment, "npm"), "installed")));
        add_string(&line, json_get(json_get(environment, "image"), "source"), "the host's system");
        buffer_add_text(&line, "\n");
        print_tamed(stdout, buffer_span(&line));
    }
}

static void add_row(struct buffer *out, const char *label, struct span value, const char *otherwise)
{
    buffer_printf(out, "%-12s", label);
    add_string(out, value, otherwise);
    buffer_add_text(out, "\n");
}

static void add_list_row(struct buffer *out, const char *label, struct span list)
{
    size_t count = 0;
    list = json_or_empty(list, JSON_IS_ARRAY);
    for (struct span item; json_next_element(&list, &item);) {
        buffer_printf(out, count++ ? ", " : "  %-10s", label);
        add_string(out, item, "");
    }
    buffer_add_text(out, count ? "\n" : "");
}

static void add_language(struct buffer *out, struct span environment,
                         const struct language_traits *traits)
{
    add_row(out, traits->name, json_get(json_get(environment, "interpreters"), traits->name),
            "none");
    struct span packages = json_get(environment, traits->installer ?: "");
    struct span installed = json_or_empty(json_get(packages, "installed"), JSON_IS_OBJECT);
    add_list_row(out, "preload", json_get(json_get(environment, "preload"), traits->name));
    add_list_row(out, "requested", json_get(packages, "requested"));
    const char *label = "installed";
    for (struct span name, version; json_next_member(&installed, &name, &version); label = "") {
        buffer_printf(out, "  %-10s", label);
        add_string(out, name, "");
        buffer_add_text(out, " ");
        add_string(out, version, "");
        buffer_add_text(out, "\n");
    }
}

void report_environment(struct span reply)
{
    AUTO(buffer_drop) struct buffer text = {0};
    struct span image = json_get(reply, "image");
    add_row(&text, "name", json_get(reply, "name"), "");
    add_row(&text, "root", json_get(image, "source"), "the host's system");
    if (json_type_of(image) == JSON_IS_OBJECT)
        add_row(&text, "  digest", json_get(image, "digest"), "");
    for (enum language language = 0; language < LANGUAGE_COUNT; language++)
        add_language(&text, reply, &languages[language]);
    print_tamed(stdout, buffer_span(&text));
}

void report_deletion(struct span reply)
{
    AUTO(buffer_drop) struct buffer text = {0};
    add_row(&text, "deleted", json_get(reply, "deleted"), "");
    print_tamed(stdout, buffer_span(&text));
}

void report_pruning(struct span reply)
{
    double count = 0;
    (void)span_to_number(json_get(reply, "removed_layers"), &count);
    printf("removed %.0f unused layer%s\n", count, count == 1 ? "" : "s");
}
