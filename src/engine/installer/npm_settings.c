/* Finds npm's settings as npm would: the global file, the user's, then variables. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "base/memory.h"
#include "engine/installer/index_settings.h"

#define PREFIX "npm_config_"

/* The rest would move the installation, or change what it consists of. */
static const char honoured[] =
    "registry replace-registry-host proxy https-proxy noproxy strict-ssl ca cafile cert key _auth "
    "maxsockets fetch-retries fetch-retry-factor fetch-retry-mintimeout fetch-retry-maxtimeout "
    "fetch-timeout before min-release-age legacy-peer-deps engine-strict allow-git allow-remote";

/* Where install scripts fetch headers and prebuilt binaries. */
static bool is_mirror(struct span name)
{
    AUTO(string_drop) char *plain = settings_name(name);
    static const char *const endings[] = {"disturl", "-mirror", "-binary-host", "-binary-site"};
    for (size_t i = 0; i < COUNT(endings); i++)
        if (span_ends_with_any_case(span_of(plain), endings[i]))
            return true;
    return false;
}

static bool is_registry(struct span name)
{
    return span_is(name, "registry") ||
           (span_starts_with(name, "@") && span_ends_with_any_case(name, ":registry"));
}

static bool is_honoured(struct span name)
{
    return span_list_has(span_of(honoured), ' ', name) || span_starts_with(name, "//") ||
           is_registry(name) || is_mirror(name);
}

/* ${NAME} stays as it is if the variable is unset, and ${NAME?} vanishes. */
static void expand(struct buffer *out, const char *text)
{
    for (const char *start, *end; (start = strstr(text, "${")) && (end = strchr(start, '}'));
         text = end + 1) {
        bool escaped = start > text && start[-1] == '\\';
        bool optional = end[-1] == '?';
        AUTO(string_drop)
        char *name = span_copy((struct span){start + 2, (size_t)(end - start) - 2 - optional});
        const char *value = escaped ? NULL : getenv(name) ?: optional ? "" : NULL;
        buffer_add(out, text, (size_t)(start - text) - escaped);
        buffer_add_span(out,
                        value ? span_of(value) : (struct span){start, (size_t)(end + 1 - start)});
    }
    buffer_add_text(out, text);
}

/* Takes off the quotes or the comment, and fills in variables. */
static void add_plain(struct buffer *out, struct span text)
{
    AUTO(buffer_drop) struct buffer plain = {0};
    struct json_fault fault;
    struct span string;
    text = span_trim(text);
    if (span_starts_with(text, "\"") && json_check(text, &string, &fault)) {
        (void)json_read_string(string, &plain);
    } else if (text.size > 1 && text.data[0] == '\'' && text.data[text.size - 1] == '\'') {
        buffer_add(&plain, text.data + 1, text.size - 2);
    } else {
        for (size_t i = 0; i < text.size && !strchr(";#", text.data[i]); i++) {
            i += text.data[i] == '\\' && i + 1 < text.size && strchr("\\;#", text.data[i + 1]);
            buffer_add(&plain, &text.data[i], 1);
        }
    }
    AUTO(string_drop) char *trimmed = span_copy(span_trim(buffer_span(&plain)));
    expand(out, trimmed);
}

static void read_file(struct index_settings *settings, const char *path)
{
    AUTO(buffer_drop) struct buffer text = index_settings_load(settings, "an npmrc", path);
    struct span lines = buffer_span(&text);
    for (struct span value, spelling; span_split(&lines, '\n', &value);) {
        if (span_starts_with(span_trim(value), "["))
            return;
        bool is_flag = !span_contains(value, "=");
        if (!span_split(&value, '=', &spelling))
            continue;
        AUTO(buffer_drop) struct buffer name = {0};
        add_plain(&name, spelling);
        if (span_is(buffer_span(&name), "ca[]")) {
            add_plain(&settings->authorities, value);
            buffer_add_text(&settings->authorities, "\n");
        } else if (is_honoured(buffer_span(&name))) {
            add_plain(index_settings_set(settings, buffer_span(&name)),
                      is_flag ? span_of("true") : value);
        }
    }
}

/* Yields the next npm_config_ variable that has a value. The caller owns *name. */
static bool next_variable(char ***cursor, char **name, const char **value)
{
    for (; **cursor; (*cursor)++) {
        const char *equals = strchr(**cursor, '=');
        if (strncasecmp(**cursor, PREFIX, strlen(PREFIX)) != 0 || !equals || !equals[1])
            continue;
        const char *start = *(*cursor)++ + strlen(PREFIX);
        struct span spelling = {start, (size_t)(equals - start)};
        *name = span_starts_with(spelling, "//") ? span_copy(spelling) : settings_name(spelling);
        if (start[0] == '_')
            (*name)[0] = '_';
        *value = equals + 1;
        return true;
    }
    return false;
}

static const char *find_variable(const char *wanted)
{
    char **cursor = environ;
    const char *found = NULL;
    const char *value;
    for (char *name; next_variable(&cursor, &name, &value); free(name))
        if (strcmp(name, wanted) == 0)
            found = value;
    return found;
}

static void read_sources(struct index_settings *settings)
{
    static const char *const usual_globals[] = {"/etc/npmrc", "/usr/etc/npmrc",
                                                "/usr/local/etc/npmrc"};
    const char *global = find_variable("globalconfig");
    for (size_t i = 0; i < (global ? 1 : COUNT(usual_globals)); i++)
        read_file(settings, global ?: usual_globals[i]);
    read_file(settings, find_variable("userconfig") ?: "~/.npmrc");

    char **cursor = environ;
    const char *value;
    for (char *name; next_variable(&cursor, &name, &value); free(name))
        if (is_honoured(span_of(name)))
            expand(index_settings_set(settings, span_of(name)), value);
}

void npm_settings_read(struct index_settings *out)
{
    read_sources(out);
    index_settings_add_proxy(out, "proxy");
    index_settings_add_proxy(out, "https-proxy");
    for (size_t i = 0; i < out->count; i++) {
        struct index_setting *entry = &out->entries[i];
        struct span name = span_of(entry->name);
        if (is_registry(name) || is_mirror(name))
            index_settings_add_host(out, buffer_span(&entry->value));
        if (span_ends_with_any_case(name, ":certfile") || span_ends_with_any_case(name, ":keyfile"))
            index_settings_embed(out, entry);
        if (span_is(name, "ca"))
            buffer_printf(&out->authorities, "%s\n", buffer_text(&entry->value));
        bool is_cafile = span_is(name, "cafile") || span_ends_with_any_case(name, ":cafile");
        if (is_cafile)
            index_settings_trust(out, "npm's cafile", entry->value.data);
        if (is_cafile || span_is(name, "ca"))
            buffer_drop(&entry->value);
    }
}
