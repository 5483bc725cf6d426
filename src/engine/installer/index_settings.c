#include "engine/installer/index_settings.h"

#include <ctype.h>
#include <curl/curl.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "base/fd.h"
#include "base/memory.h"

static struct index_setting *find(const struct index_settings *settings, struct span name)
{
    for (size_t i = 0; i < settings->count; i++)
        if (span_is(name, settings->entries[i].name))
            return &settings->entries[i];
    return NULL;
}

struct buffer *index_settings_set(struct index_settings *settings, struct span name)
{
    struct index_setting *entry = find(settings, name);
    if (!entry) {
        entry = &APPEND(settings->entries, settings->count);
        *entry = (struct index_setting){.name = span_copy(name)};
    }
    buffer_drop(&entry->value);
    return &entry->value;
}

struct buffer *index_settings_get(const struct index_settings *settings, const char *name)
{
    struct index_setting *entry = find(settings, span_of(name));
    return entry && entry->value.size > 0 ? &entry->value : NULL;
}

void index_settings_add_host(struct index_settings *settings, struct span url)
{
    AUTO(string_drop) char *text = span_copy(url);
    if (strncasecmp(text, "http://", 7) != 0 && strncasecmp(text, "https://", 8) != 0)
        return;
    /* pip lets a login hold a bare "@", which libcurl does not. */
    char *authority = strstr(text, "://") + 3;
    authority[strcspn(authority, "/?#")] = '\0';
    const char *at = strrchr(authority, '@');
    if (at)
        memmove(authority, at + 1, strlen(at));

    CURLU *parsed = curl_url();
    char *host = NULL;
    char *port = NULL;
    if (parsed && curl_url_set(parsed, CURLUPART_URL, text, 0) == CURLUE_OK &&
        curl_url_get(parsed, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
        curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) == CURLUE_OK) {
        AUTO(string_drop) char *entry = string_format("%s:%s", host, port);
        if (!span_list_has(buffer_span(&settings->hosts), '\0', span_of(entry)))
            buffer_add_entry(&settings->hosts, entry);
    }
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parsed);
}

void index_settings_add_proxy(struct index_settings *settings, const char *name)
{
    struct buffer *proxy = index_settings_get(settings, name);
    if (!proxy || span_is(buffer_span(proxy), "false") || span_is(buffer_span(proxy), "null"))
        return;
    AUTO(string_drop)
    char *url = string_format("%s%s", strstr(proxy->data, "://") ? "" : "http://", proxy->data);
    index_settings_add_host(settings, span_of(url));
}

char *settings_path(struct span path)
{
    bool at_home = span_starts_with(path, "~/") && getenv("HOME");
    path = span_from(path, at_home ? 1 : 0);
    return string_format("%s%.*s", at_home ? getenv("HOME") : "", (int)path.size, path.data);
}

char *settings_name(struct span name)
{
    char *plain = span_copy(name);
    for (char *letter = plain; *letter; letter++)
        *letter = (char)(*letter == '_' ? '-' : tolower((unsigned char)*letter));
    return plain;
}

static int read_text(const char *path, struct buffer *out, struct error *err)
{
    AUTO(string_drop) char *expanded = settings_path(span_of(path));
    if (file_read(AT_FDCWD, expanded, MAX_SETTINGS_FILE_SIZE, out, err) < 0) {
        buffer_drop(out);
        return error_result(err);
    }
    if (span_without_bom(buffer_span(out)).size < out->size)
        buffer_consume(out, strlen("\xef\xbb\xbf"));
    return 0;
}

struct buffer index_settings_load(struct index_settings *settings, const char *kind,
                                  const char *path)
{
    struct buffer text = {0};
    struct error err;
    if (read_text(path, &text, &err) < 0 && err.code != ENOENT && err.code != ENOTDIR)
        buffer_printf(&settings->warnings, "%s could not be read: %s%c", kind, strerror(err.code),
                      0);
    return text;
}

static struct buffer read_named(struct index_settings *settings, const char *name, const char *path)
{
    struct buffer text = {0};
    struct error err;
    if (read_text(path, &text, &err) < 0)
        buffer_printf(&settings->warnings, "the file that %s names could not be read: %s%c", name,
                      strerror(err.code), 0);
    return text;
}

void index_settings_trust(struct index_settings *settings, const char *name, const char *path)
{
    if (!path || !path[0])
        return;
    AUTO(buffer_drop) struct buffer text = read_named(settings, name, path);
    if (text.size > 0 && !strstr(buffer_text(&settings->authorities), text.data))
        buffer_printf(&settings->authorities, "%s\n", text.data);
}

void index_settings_embed(struct index_settings *settings, struct index_setting *entry)
{
    if (entry->value.size == 0)
        return;
    AUTO(buffer_drop) struct buffer path = buffer_take(&entry->value);
    const char *scope_end = strrchr(entry->name, ':');
    entry->value = read_named(settings, scope_end ? scope_end + 1 : entry->name, path.data);
}

void index_settings_drop(struct index_settings *settings)
{
    for (size_t i = 0; i < settings->count; i++) {
        free(settings->entries[i].name);
        buffer_drop(&settings->entries[i].value);
    }
    free(settings->entries);
    buffer_drop(&settings->hosts);
    buffer_drop(&settings->folders);
    buffer_drop(&settings->authorities);
    buffer_drop(&settings->warnings);
    *settings = (struct index_settings){0};
}
