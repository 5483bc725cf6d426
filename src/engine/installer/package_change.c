/* The checks that need no sandbox. The drivers parse each package in full. */
#include <ctype.h>
#include <string.h>

#include "base/utf8.h"
#include "engine/installer.h"

#define MAX_PACKAGES 1000
#define MAX_SPEC_SIZE 1000
#define MAX_NAME_SIZE 214
#define MAX_MANIFEST_SIZE MIB

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

/* The size of the package name that the NUL-terminated text starts with, or 0. */
static size_t name_size(enum language language, const char *text)
{
    size_t scope = 0;
    if (language == LANGUAGE_JAVASCRIPT && text[0] == '@') {
        scope = 1 + strspn(text + 1, ALPHANUMERIC "._-");
        if (scope == 1 || text[scope++] != '/')
            return 0;
    }
    size_t size = scope + strspn(text + scope, ALPHANUMERIC "._-");
    bool starts_well = isalnum((unsigned char)text[scope]) || (scope > 0 && text[scope] == '_');
    return starts_well && size <= MAX_NAME_SIZE ? size : 0;
}

static bool is_url(struct span text)
{
    size_t scheme = strspn(text.data, ALPHANUMERIC "+");
    return scheme > 0 && span_starts_with(span_from(text, scheme), "://");
}

static bool is_local(enum language language, struct span spec)
{
    static const char *const archives[] = {".whl", ".tar.gz", ".tgz", ".zip", ".tar"};
    const char *at = strchr(spec.data + 1, '@');
    struct span source = at && !is_url(spec) ? span_trim(span_of(at + 1)) : spec;
    if (span_starts_with(source, ".") || span_starts_with(source, "/") ||
        span_starts_with(source, "~/") || span_starts_with(source, "file:") ||
        span_contains(source, "+file:") || span_starts_with(source, "link:") ||
        span_starts_with(source, "workspace:"))
        return true;
    if (is_url(source))
        return false;
    for (size_t i = 0; i < COUNT(archives); i++)
        if (span_ends_with_any_case(source, archives[i]))
            return true;
    return language == LANGUAGE_PYTHON && span_contains(source, "/");
}

static bool holds_login(struct span spec)
{
    const char *url = strcasestr(spec.data, "https://") ?: strcasestr(spec.data, "http://");
    if (!url)
        return false;
    const char *authority = strstr(url, "://") + 3;
    return authority[strcspn(authority, "@/")] == '@';
}

static int check_text(struct span text, struct error *err)
{
    if (text.size > MAX_SPEC_SIZE)
        return error_set(err, EINVAL, "a package is given in %zu bytes; the most is %d", text.size,
                         MAX_SPEC_SIZE);
    bool is_plain = utf8_is_valid(text);
    for (size_t i = 0; i < text.size; i++)
        is_plain = is_plain && !iscntrl((unsigned char)text.data[i]);
    if (!is_plain)
        return error_set(err, EINVAL,
                         "a package holds a control character or is not UTF-8; give each package "
                         "separately, as plain text");
    if (holds_login(text))
        return error_set(err, EINVAL,
                         "a package's URL holds a login, which every guest could then read; put "
                         "the login in the settings of pip or npm");
    if (span_starts_with(span_trim(text), "-"))
        return error_set(err, EINVAL,
                         "\"%.*s\" looks like a flag, not a package; options for pip and npm "
                         "belong in their own settings",
                         SPAN_FORMAT(text));
    return 0;
}

static int check_spec(enum language language, struct span spec, struct error *err)
{
    if (check_text(spec, err) < 0)
        return error_result(err);
    if (spec.size > 0 && is_local(language, spec))
        return error_set(err, EINVAL,
                         "\"%.*s\" is a local path, which an installation cannot see; give a "
                         "package's name%s",
                         SPAN_FORMAT(spec),
                         language == LANGUAGE_PYTHON ? ", and its folder in PIP_FIND_LINKS" : "");
    size_t size = name_size(language, spec.data);
    const char *followers = language == LANGUAGE_PYTHON ? " [(<>=!~;@" : "@";
    if ((size > 0 && strchr(followers, spec.data[size])) ||
        (language == LANGUAGE_PYTHON && is_url(spec)))
        return 0;
    return error_set(err, EINVAL, "\"%.*s\" is not a package; write it like %s", SPAN_FORMAT(spec),
                     language == LANGUAGE_PYTHON ? "pandas, \"pandas>=2\" or \"NAME @ URL\""
                                                 : "lodash, lodash@4, @scope/name or NAME@URL");
}

static int check_name(enum language language, struct span name, struct error *err)
{
    if (check_text(name, err) < 0)
        return error_result(err);
    if (name.size == 0 || name_size(language, name.data) != name.size)
        return error_set(err, EINVAL,
                         "\"%.*s\" is not a package's name; give the name alone, without a version",
                         SPAN_FORMAT(name));
    return 0;
}

static int check_each(enum language language, const struct buffer *list,
                      int (*check)(enum language, struct span, struct error *), struct error *err)
{
    size_t count = 0;
    for (size_t at = 0; at < list->size; at += strlen(list->data + at) + 1) {
        if (++count > MAX_PACKAGES)
            return error_set(err, EINVAL, "one change takes at most %d packages", MAX_PACKAGES);
        if (check(language, span_of(list->data + at), err) < 0)
            return error_result(err);
    }
    return 0;
}

int package_change_check(enum language language, const struct package_change *change,
                         struct error *err)
{
    if (change->manifest.size > MAX_MANIFEST_SIZE)
        return error_set(err, EINVAL, "the %s is larger than %zu MiB; is it the right file?",
                         language == LANGUAGE_PYTHON ? "requirements file" : "package.json",
                         MAX_MANIFEST_SIZE / MIB);
    if (check_each(language, &change->add, check_spec, err) < 0 ||
        check_each(language, &change->remove, check_name, err) < 0)
        return error_result(err);
    return check_each(language, &change->retire, check_name, err);
}

void package_change_drop(struct package_change *change)
{
    buffer_drop(&change->add);
    buffer_drop(&change->manifest);
    buffer_drop(&change->remove);
    buffer_drop(&change->retire);
}
