#include "engine/installer.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "engine/installer/index_settings.h"

struct installer {
    struct index_settings settings[LANGUAGE_COUNT];
};

static const char *const loaders[LANGUAGE_COUNT] = {
    [LANGUAGE_PYTHON] = "import sys\n"
                        "sys.path[0] = '" GUEST_PROGRAMS "'\n"
                        "from hutch_pip import main\n",
    [LANGUAGE_JAVASCRIPT] = "exports.main = require('" GUEST_PROGRAMS "/hutch_npm.js').main;\n",
};

struct installer *installer_open(void)
{
    static const char *const authority_variables[] = {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE",
                                                      "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"};
    struct installer *installer = NEW(struct installer);
    struct index_settings *pip = &installer->settings[LANGUAGE_PYTHON];
    struct index_settings *npm = &installer->settings[LANGUAGE_JAVASCRIPT];
    pip_settings_read(pip);
    npm_settings_read(npm);
    for (size_t i = 0; i < COUNT(authority_variables); i++) {
        index_settings_trust(pip, authority_variables[i], getenv(authority_variables[i]));
        index_settings_trust(npm, authority_variables[i], getenv(authority_variables[i]));
    }
    return installer;
}

void installer_drop(struct installer **installer)
{
    for (enum language language = 0; *installer && language < LANGUAGE_COUNT; language++)
        index_settings_drop(&(*installer)->settings[language]);
    free(*installer);
    *installer = NULL;
}

struct span installer_hosts(const struct installer *installer, enum language language)
{
    return buffer_span(&installer->settings[language].hosts);
}

int installer_trust_hosts(struct network_policy *policy, struct span hosts, struct error *err)
{
    for (struct span entry; span_split(&hosts, '\0', &entry);) {
        const char *colon = memrchr(entry.data, ':', entry.size);
        double port = 0;
        if (!colon || !span_to_whole(span_of(colon + 1), 1, UINT16_MAX, &port))
            return error_set(err, EINVAL, "\"%.*s\" has no usable port", SPAN_FORMAT(entry));
        if (policy_trust(policy, (struct span){entry.data, (size_t)(colon - entry.data)},
                         (uint16_t)port, err) < 0)
            return error_context(err, "the index or registry");
    }
    return 0;
}

struct span installer_folders(const struct installer *installer)
{
    return buffer_span(&installer->settings[LANGUAGE_PYTHON].folders);
}

static void write_list(struct buffer *out, const char *name, const struct buffer *list)
{
    json_write_key(out, name);
    buffer_add_text(out, "[");
    struct span rest = buffer_span(list);
    for (struct span entry; span_split(&rest, '\0', &entry);) {
        json_write_separator(out);
        json_write_string(out, entry);
    }
    buffer_add_text(out, "]");
}

static void add_file(struct run_request *request, const char *name, struct span content)
{
    struct file file = {.path = span_copy(span_of(name))};
    buffer_add_span(&file.content, content);
    APPEND(request->files, request->file_count) = file;
}

/* A file, not an argument, so that a driver can be rid of it before install scripts run. */
static void add_settings(struct run_request *request, const struct index_settings *settings)
{
    AUTO(buffer_drop) struct buffer json = {0};
    buffer_add_text(&json, "{");
    for (size_t i = 0; i < settings->count; i++) {
        if (settings->entries[i].value.size == 0)
            continue;
        json_write_separator(&json);
        json_write_string(&json, span_of(settings->entries[i].name));
        buffer_add_text(&json, ":");
        json_write_string(&json, buffer_span(&settings->entries[i].value));
    }
    buffer_add_text(&json, "}");
    add_file(request, "settings.json", buffer_span(&json));
}

void installer_write_request(const struct installer *installer, enum language language,
                             const struct package_change *change, struct run_request *out)
{
    const struct index_settings *settings = &installer->settings[language];
    out->language = language;
    buffer_add_text(&out->code, loaders[language]);
    buffer_add_text(&out->arguments, "{");
    write_list(&out->arguments, "add", &change->add);
    write_list(&out->arguments, "remove", &change->remove);
    write_list(&out->arguments, "retire", &change->retire);
    write_list(&out->arguments, "warnings", &settings->warnings);
    buffer_add_text(&out->arguments, "}");
    add_file(out, "manifest", buffer_span(&change->manifest));
    add_file(out, "authorities.pem", buffer_span(&settings->authorities));
    add_settings(out, settings);
}

static void add_pip_configuration(const struct index_settings *settings, const char *folder,
                                  struct run_request *out)
{
    AUTO(buffer_drop) struct buffer text = {0};
    buffer_add_text(&text, "[global]\n");
    for (size_t i = 0; i < settings->count; i++) {
        const char *name = settings->entries[i].name;
        struct span value = buffer_span(&settings->entries[i].value);
        if (value.size == 0)
            continue;
        if (strcmp(name, "netrc") == 0) {
            add_file(out, name, value);
            buffer_printf(&out->variables, "NETRC=%s/%s%c", folder, name, 0);
        } else if (strcmp(name, "client-cert") == 0) {
            add_file(out, name, value);
            buffer_printf(&text, "%s = %s/%s\n", name, folder, name);
        } else {
            buffer_printf(&text, "%s =", name);
            for (struct span line; span_split(&value, '\n', &line);)
                buffer_printf(&text, " %.*s", (int)line.size, line.data);
            buffer_add_text(&text, "\n");
        }
    }
    add_file(out, "pip.conf", buffer_span(&text));
    buffer_printf(&out->variables, "PIP_CONFIG_FILE=%s/pip.conf%c", folder, 0);
}

static void add_npm_configuration(const struct index_settings *settings, const char *folder,
                                  struct run_request *out)
{
    AUTO(buffer_drop) struct buffer text = {0};
    for (size_t i = 0; i < settings->count; i++) {
        struct span name = span_of(settings->entries[i].name);
        struct span value = buffer_span(&settings->entries[i].value);
        if (value.size == 0)
            continue;
        buffer_printf(&text, "%s=", name.data);
        if (span_ends_with_any_case(name, ":certfile") ||
            span_ends_with_any_case(name, ":keyfile")) {
            AUTO(string_drop) char *file = string_format("npm-%zu.pem", i);
            add_file(out, file, value);
            buffer_printf(&text, "%s/%s", folder, file);
        } else {
            json_write_string(&text, value);
        }
        buffer_add_text(&text, "\n");
    }
    add_file(out, "npmrc", buffer_span(&text));
    buffer_printf(&out->variables, "npm_config_userconfig=%s/npmrc%c", folder, 0);
}

void installer_write_configuration(const struct installer *installer, const char *folder,
                                   struct run_request *out)
{
    AUTO(buffer_drop) struct buffer authorities = {0};
    for (enum language language = 0; language < LANGUAGE_COUNT; language++)
        buffer_add_span(&authorities, buffer_span(&installer->settings[language].authorities));
    add_file(out, "authorities.pem", buffer_span(&authorities));
    add_pip_configuration(&installer->settings[LANGUAGE_PYTHON], folder, out);
    add_npm_configuration(&installer->settings[LANGUAGE_JAVASCRIPT], folder, out);
}
