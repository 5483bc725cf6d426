/* Finds pip's settings as pip would: files, then their [install] sections, then variables. */
#include <ctype.h>
#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "engine/installer/index_settings.h"

/* The rest would move the installation, or name files that a sandbox does not have. */
static const char honoured[] =
    "index-url extra-index-url no-index find-links trusted-host proxy cert client-cert timeout "
    "retries pre only-binary no-binary prefer-binary uploaded-prior-to";

static bool next_word(struct span *rest, struct span *word)
{
    *rest = span_trim(*rest);
    *word = (struct span){rest->data, 0};
    while (word->size < rest->size && !isspace((unsigned char)rest->data[word->size]))
        word->size++;
    *rest = span_from(*rest, word->size);
    return word->size > 0;
}

/* NULL if the setting is not honoured. */
static struct buffer *set(struct index_settings *settings, struct span spelling, struct span value)
{
    AUTO(string_drop) char *plain = settings_name(spelling);
    struct span name = span_of(plain + strspn(plain, "-"));
    if (span_is(name, "default-timeout"))
        name = span_of("timeout");
    if (!span_list_has(span_of(honoured), ' ', name))
        return NULL;
    struct buffer *stored = index_settings_set(settings, name);
    buffer_add_span(stored, span_trim(value));
    return stored;
}

static size_t indent_of(struct span line)
{
    return (size_t)(span_trim(line).data - line.data);
}

static void read_section(struct index_settings *settings, struct span text, const char *header)
{
    bool inside = false;
    bool continuable = false;
    size_t indent = 0;
    struct buffer *value = NULL;
    for (struct span raw; span_split(&text, '\n', &raw);) {
        struct span line = span_trim(raw);
        if (line.size == 0 || line.data[0] == '#' || line.data[0] == ';')
            continue;
        if (continuable && indent_of(raw) > indent) {
            if (value)
                buffer_printf(value, "%s%.*s", value->size ? " " : "", (int)line.size, line.data);
            continue;
        }
        indent = indent_of(raw);
        continuable = line.data[0] != '[';
        if (!continuable)
            inside = span_starts_with(line, header);
        struct span name = {line.data, strcspn(line.data, "=:")};
        value = inside && continuable && name.size < line.size
                    ? set(settings, span_trim(name), span_from(line, name.size + 1))
                    : NULL;
    }
}

static void list_files(struct buffer *paths)
{
    const char *chosen = getenv("PIP_CONFIG_FILE");
    if (span_is(span_of(chosen), "/dev/null"))
        return;
    struct span folders = span_of(getenv("XDG_CONFIG_DIRS"));
    if (folders.size == 0)
        folders = span_of("/etc/xdg");
    for (struct span folder; span_split(&folders, ':', &folder);)
        buffer_printf(paths, "%.*s/pip/pip.conf%c", (int)folder.size, folder.data, 0);
    buffer_add_entry(paths, "/etc/pip.conf");
    if (chosen && access(chosen, F_OK) == 0) {
        buffer_add_entry(paths, chosen);
        return;
    }
    const char *own = getenv("XDG_CONFIG_HOME");
    buffer_add_entry(paths, "~/.pip/pip.conf");
    buffer_printf(paths, "%s/pip/pip.conf%c", own && own[0] ? own : "~/.config", 0);
}

static void read_files(struct index_settings *settings)
{
    AUTO(buffer_drop) struct buffer paths = {0};
    AUTO(buffer_drop) struct buffer all = {0};
    list_files(&paths);
    struct span rest = buffer_span(&paths);
    for (struct span path; span_split(&rest, '\0', &path);) {
        AUTO(buffer_drop)
        struct buffer text = index_settings_load(settings, "a pip.conf", path.data);
        buffer_add_entry(&all, buffer_text(&text));
    }
    static const char *const headers[] = {"[global]", "[install]"};
    for (size_t i = 0; i < COUNT(headers); i++) {
        rest = buffer_span(&all);
        for (struct span text; span_split(&rest, '\0', &text);)
            read_section(settings, text, headers[i]);
    }
}

static void read_variables(struct index_settings *settings)
{
    static const char *const from_uv[][2] = {{"UV_DEFAULT_INDEX", "index-url"},
                                             {"UV_INDEX_URL", "index-url"},
                                             {"UV_EXTRA_INDEX_URL", "extra-index-url"}};
    for (char **variable = environ; *variable; variable++) {
        struct span value = span_of(*variable);
        struct span name;
        if (span_starts_with(value, "PIP_") && span_split(&value, '=', &name) && value.size > 0)
            (void)set(settings, span_from(name, strlen("PIP_")), value);
    }
    for (size_t i = 0; i < COUNT(from_uv); i++)
        if (!index_settings_get(settings, from_uv[i][1]))
            (void)set(settings, span_of(from_uv[i][1]), span_of(getenv(from_uv[i][0])));
}

/* The real path of the folder that a path or a file: URL names, or NULL. */
static char *find_folder(struct span location)
{
    AUTO(string_drop) char *path = settings_path(location);
    if (span_starts_with(location, "file:")) {
        const char *start = path + strlen("file:");
        start += span_starts_with(span_of(start), "//localhost/") ? strlen("//localhost") : 0;
        char *decoded = curl_easy_unescape(NULL, start, 0, NULL);
        free(path);
        path = span_copy(span_of(decoded));
        curl_free(decoded);
    }
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode) ? realpath(path, NULL) : NULL;
}

static void add_file_url(struct buffer *out, const char *path)
{
    buffer_add_text(out, "file://");
    for (const unsigned char *byte = (const unsigned char *)path; *byte; byte++)
        if (isalnum(*byte) || strchr("/._-", *byte))
            buffer_add(out, byte, 1);
        else
            buffer_printf(out, "%%%02X", *byte);
}

static void note_locations(struct index_settings *settings, const char *name)
{
    struct buffer *value = index_settings_get(settings, name);
    if (!value)
        return;
    AUTO(buffer_drop) struct buffer given = buffer_take(value);
    struct span rest = buffer_span(&given);
    for (struct span location; next_word(&rest, &location);) {
        bool is_remote = span_contains(location, "://") && !span_starts_with(location, "file:");
        AUTO(string_drop) char *folder = is_remote ? NULL : find_folder(location);
        buffer_add_text(value, value->size > 0 ? " " : "");
        if (folder) {
            buffer_add_entry(&settings->folders, folder);
            add_file_url(value, folder);
        } else {
            index_settings_add_host(settings, location);
            buffer_add_span(value, location);
        }
    }
}

static bool is_index_host(const struct index_settings *settings, struct span machine)
{
    struct span hosts = buffer_span(&settings->hosts);
    for (struct span host; span_split(&hosts, '\0', &host);)
        if (span_equals(machine,
                        (struct span){host.data, (size_t)(strrchr(host.data, ':') - host.data)}))
            return true;
    return false;
}

/* Only the entries for the indexes: the file holds logins for other services too. */
static void read_netrc(struct index_settings *settings)
{
    AUTO(buffer_drop)
    struct buffer text = index_settings_load(settings, ".netrc", getenv("NETRC") ?: "~/.netrc");
    struct buffer *kept = index_settings_set(settings, span_of("netrc"));
    struct span rest = buffer_span(&text);
    bool wanted = false;
    for (struct span word, value; next_word(&rest, &word);) {
        if (word.data[0] == '#')
            (void)span_split(&rest, '\n', &value);
        if (span_is(word, "default") || span_is(word, "macdef"))
            wanted = false;
        if (!span_list_has(span_of("machine login password"), ' ', word) ||
            !next_word(&rest, &value))
            continue;
        if (span_is(word, "machine"))
            wanted = is_index_host(settings, value);
        if (wanted)
            buffer_printf(kept, "%.*s %.*s\n", (int)word.size, word.data, (int)value.size,
                          value.data);
    }
}

void pip_settings_read(struct index_settings *out)
{
    read_files(out);
    read_variables(out);
    note_locations(out, "index-url");
    note_locations(out, "extra-index-url");
    note_locations(out, "find-links");
    read_netrc(out);
    index_settings_add_proxy(out, "proxy");
    for (size_t i = 0; i < out->count; i++) {
        struct index_setting *entry = &out->entries[i];
        if (strcmp(entry->name, "client-cert") == 0)
            index_settings_embed(out, entry);
        if (strcmp(entry->name, "cert") == 0) {
            index_settings_trust(out, "pip's cert", entry->value.data);
            buffer_drop(&entry->value);
        }
    }
}
