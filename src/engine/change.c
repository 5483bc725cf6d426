#include "engine/change.h"

#include <ctype.h>
#include <string.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"
#include "engine/id.h"
#include "engine/image.h"

#define MAX_MODULE_NAME 100
#define MAX_PATH_SIZE 1024

int environment_name_check(struct span name, struct error *err)
{
    if (!environment_name_is_valid(name))
        return error_set(err, EINVAL,
                         "\"%.*s\" cannot name an environment; use up to 63 small letters, digits, "
                         "\".\", \"_\" and \"-\", starting with a letter or digit",
                         SPAN_FORMAT(name));
    return 0;
}

static int read_text(struct span value, char **out, struct error *err)
{
    string_drop(out);
    *out = json_copy_string(value);
    if (!*out || !**out || strlen(*out) > MAX_PATH_SIZE)
        return error_set(err, EINVAL, "must be a string of 1 to %d bytes", MAX_PATH_SIZE);
    return 0;
}

static int read_list(struct span value, struct buffer *out, struct error *err)
{
    return json_read_entries(value, out) ? 0 : error_set(err, EINVAL, "must be a list of strings");
}

static int read_name(struct change *change, UNUSED enum language language, struct span value,
                     struct error *err)
{
    return read_text(value, &change->name, err);
}

static int read_image(struct change *change, UNUSED enum language language, struct span value,
                      struct error *err)
{
    return read_text(value, &change->image, err);
}

static int read_upload(struct change *change, UNUSED enum language language, struct span value,
                       struct error *err)
{
    if (read_text(value, &change->upload, err) < 0 || !id_is_well_formed(span_of(change->upload)))
        return error_set(err, EINVAL, "must be an id that POST /v1/uploads gave");
    return 0;
}

static int read_interpreter(struct change *change, enum language language, struct span value,
                            struct error *err)
{
    return read_text(value, &change->interpreters[language], err);
}

static int read_packages(struct change *change, enum language language, struct span value,
                         struct error *err)
{
    struct package_change *packages = &change->packages[language];
    return read_list(value, change->kind == CHANGE_REMOVE ? &packages->remove : &packages->add,
                     err);
}

static int read_manifest(struct change *change, enum language language, struct span value,
                         struct error *err)
{
    if (json_type_of(value) != JSON_IS_STRING ||
        !json_read_string(value, &change->packages[language].manifest))
        return error_set(err, EINVAL, "must be the file's text, as a string");
    return 0;
}

/* Each goes onto a template's command line, and into the code that tries it. */
static bool is_module_name(enum language language, struct span name)
{
    const char *punctuation = language == LANGUAGE_PYTHON ? "_." : "_.-@/:";
    for (size_t i = 0; i < name.size; i++)
        if (!isalnum((unsigned char)name.data[i]) && !strchr(punctuation, name.data[i]))
            return false;
    return name.size > 0 && name.size <= MAX_MODULE_NAME && !strchr(".-/:", name.data[0]);
}

static int read_modules(struct change *change, enum language language, struct span value,
                        struct error *err)
{
    if (read_list(value, &change->preloads[language], err) < 0)
        return error_result(err);
    struct span names = buffer_span(&change->preloads[language]);
    for (struct span name; span_split(&names, '\0', &name);)
        if (!is_module_name(language, name))
            return error_set(err, EINVAL,
                             "\"%.*s\" is not a module's name; give it as `%s` takes it",
                             SPAN_FORMAT(name), language == LANGUAGE_PYTHON ? "import" : "require");
    return 0;
}

static int read_preloads(struct change *change, UNUSED enum language unused, struct span value,
                         struct error *err)
{
    static const char shape[] =
        "must be like {\"python\": [\"numpy\"], \"javascript\": [\"lodash\"]}";
    if (json_type_of(value) != JSON_IS_OBJECT)
        return error_set(err, EINVAL, "%s", shape);
    for (struct span key, list; json_next_member(&value, &key, &list);) {
        AUTO(string_drop) char *name = json_copy_string(key);
        enum language language = language_named(span_of(name));
        if (language == LANGUAGE_COUNT || !languages[language].installer)
            return error_set(err, EINVAL, "%s", shape);
        if (read_modules(change, language, list, err) < 0)
            return error_context(err, "%s", name);
    }
    return 0;
}

#define MAKING (1U << CHANGE_CREATE | 1U << CHANGE_DECLARE)
#define ADDING (MAKING | 1U << CHANGE_ADD)
#define ANY (ADDING | 1U << CHANGE_REMOVE)

static const struct field {
    const char *name;
    unsigned kinds;
    enum language language;
    int (*read)(struct change *change, enum language language, struct span value,
                struct error *err);
} fields[] = {
    {.name = "name", .kinds = 1U << CHANGE_CREATE, .read = read_name},
    {.name = "image", .kinds = MAKING, .read = read_image},
    {.name = "upload", .kinds = 1U << CHANGE_CREATE, .read = read_upload},
    {.name = "python", .kinds = MAKING, .language = LANGUAGE_PYTHON, .read = read_interpreter},
    {.name = "node", .kinds = MAKING, .language = LANGUAGE_JAVASCRIPT, .read = read_interpreter},
    {.name = "pip", .kinds = ANY, .language = LANGUAGE_PYTHON, .read = read_packages},
    {.name = "npm", .kinds = ANY, .language = LANGUAGE_JAVASCRIPT, .read = read_packages},
    {.name = "requirements", .kinds = ADDING, .language = LANGUAGE_PYTHON, .read = read_manifest},
    {.name = "package_json",
     .kinds = ADDING,
     .language = LANGUAGE_JAVASCRIPT,
     .read = read_manifest},
    {.name = "preload", .kinds = ANY, .read = read_preloads},
};

static int read_field(struct change *change, struct span key, struct span value, struct error *err)
{
    AUTO(buffer_drop) struct buffer names = {0};
    for (const struct field *field = fields; field < fields + COUNT(fields); field++) {
        if (!(field->kinds >> change->kind & 1))
            continue;
        if (!json_string_is(key, field->name))
            buffer_printf(&names, "%s%s", names.size > 0 ? ", " : "", field->name);
        else if (json_type_of(value) != JSON_IS_NULL &&
                 field->read(change, field->language, value, err) < 0)
            return error_context(err, "%s", field->name);
        else
            return 0;
    }
    return error_set(err, EINVAL, "%.*s is not a field here; use %s", SPAN_FORMAT(key),
                     buffer_text(&names));
}

static int check(const struct change *change, struct error *err)
{
    AUTO(buffer_drop) struct buffer hosts = {0};
    if (!change->name)
        return error_set(err, EINVAL, "name: is missing; give the environment one");
    if (environment_name_check(span_of(change->name), err) < 0)
        return error_result(err);
    if (change->image && !change->upload && !change->has_archive &&
        image_reference_check(change->image, &hosts, err) < 0)
        return error_context(err, "image");
    for (enum language language = 0; language < LANGUAGE_COUNT; language++)
        if (languages[language].installer &&
            package_change_check(language, &change->packages[language], err) < 0)
            return error_context(err, "%s", languages[language].installer);
    return 0;
}

int change_read(struct span body, struct change *change, struct error *err)
{
    struct span object;
    struct json_fault fault;
    if (!json_check(span_without_bom(body), &object, &fault))
        return error_set(err, EBADMSG, "the body is not valid JSON at byte %zu: %s", fault.offset,
                         fault.reason);
    if (json_type_of(object) != JSON_IS_OBJECT)
        return error_set(err, EINVAL,
                         "the body must be an object, such as {\"pip\": [\"openpyxl\"]}");
    for (struct span key, value; json_next_member(&object, &key, &value);)
        if (read_field(change, key, value, err) < 0)
            return error_result(err);
    return check(change, err);
}

void change_drop(struct change *change)
{
    string_drop(&change->name);
    string_drop(&change->image);
    string_drop(&change->upload);
    string_drop(&change->declaration);
    if (change->has_archive)
        fd_drop(&change->archive);
    for (enum language language = 0; language < LANGUAGE_COUNT; language++) {
        string_drop(&change->interpreters[language]);
        package_change_drop(&change->packages[language]);
        buffer_drop(&change->preloads[language]);
    }
}
