#include "engine/record.h"

#include <ctype.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"

#define MAX_NAME_SIZE 63

bool environment_name_is_valid(struct span name)
{
    for (size_t i = 0; i < name.size; i++) {
        unsigned char character = (unsigned char)name.data[i];
        if (!islower(character) && !isdigit(character) &&
            (i == 0 || character == '\0' || !strchr("._-", character)))
            return false;
    }
    return name.size > 0 && name.size <= MAX_NAME_SIZE;
}

bool is_hex(struct span text, size_t digits)
{
    for (size_t i = 0; i < text.size; i++)
        if (!isxdigit((unsigned char)text.data[i]) || isupper((unsigned char)text.data[i]))
            return false;
    return text.size == digits;
}

int image_read(struct span object, struct image *out, struct error *err)
{
    out->digest = json_copy_string(json_get(object, "digest"));
    out->directory = json_copy_string(json_get(object, "workdir"));
    bool whole = json_read_entries(json_get(object, "layers"), &out->layers) &&
                 json_read_entries(json_get(object, "env"), &out->variables) &&
                 out->layers.size > 0;
    struct span layers = buffer_span(&out->layers);
    for (struct span layer; whole && span_split(&layers, '\0', &layer);)
        whole = is_hex(layer, DIGEST_SIZE);
    return whole ? 0 : error_set(err, EBADMSG, "its image's layers or variables are malformed");
}

static bool read_packages(struct span object, struct packages *out)
{
    struct span installed = json_get(object, "installed");
    out->folder = json_copy_string(json_get(object, "folder"));
    out->interpreter = json_copy_string(json_get(object, "interpreter"));
    if (json_type_of(installed) == JSON_IS_OBJECT)
        buffer_add_span(&out->installed, installed);
    return (!out->folder || (out->interpreter && is_hex(span_of(out->folder), FOLDER_ID_SIZE))) &&
           json_read_entries(json_get(object, "requested"), &out->requested) &&
           json_read_entries(json_get(object, "declared"), &out->declared);
}

int record_read(struct span text, struct record *out, struct error *err)
{
    struct span object;
    double format = 0;
    *out = (struct record){0};
    if (!json_check(text, &object, &(struct json_fault){0}) ||
        !span_to_number(json_get(object, "format"), &format))
        return error_set(err, EBADMSG, "it is not an environment's record");
    if (format != RECORD_FORMAT)
        return error_set(err, ENOTSUP, "a newer Hutch wrote it, in format %.10g", format);
    out->name = json_copy_string(json_get(object, "name"));
    out->declaration = json_copy_string(json_get(object, "declaration"));
    bool whole = environment_name_is_valid(span_of(out->name));
    for (enum language language = 0; language < LANGUAGE_COUNT; language++) {
        const struct language_traits *traits = &languages[language];
        out->interpreters[language] =
            json_copy_string(json_get(json_get(object, "interpreters"), traits->name));
        whole &= !traits->installer ||
                 (read_packages(json_get(object, traits->installer), &out->packages[language]) &&
                  json_read_entries(json_get(json_get(object, "preload"), traits->name),
                                    &out->preloads[language]));
    }
    if (!whole)
        return error_set(err, EBADMSG, "its name or its lists are malformed");
    struct span image = json_get(object, "image");
    out->image.source = json_copy_string(json_get(image, "source"));
    return json_type_of(image) == JSON_IS_NULL ? 0
           : out->image.source                 ? image_read(image, &out->image, err)
                                               : error_set(err, EBADMSG, "its image has no source");
}

static void write_image(struct buffer *out, const struct image *image)
{
    json_write_key(out, "image");
    if (!image->source) {
        buffer_add_text(out, "null");
        return;
    }
    buffer_add_text(out, "{");
    json_write_text_member(out, "source", image->source);
    json_write_text_member(out, "digest", image->digest);
    json_write_entries_member(out, "layers", buffer_span(&image->layers));
    json_write_entries_member(out, "env", buffer_span(&image->variables));
    json_write_text_member(out, "workdir", image->directory);
    buffer_add_text(out, "}");
}

static void write_packages(struct buffer *out, const struct packages *packages, bool for_store)
{
    buffer_add_text(out, "{");
    json_write_entries_member(out, "requested", buffer_span(&packages->requested));
    json_write_key(out, "installed");
    json_write_compact(out, packages->installed.size > 0 ? buffer_span(&packages->installed)
                                                         : span_of("{}"));
    if (for_store) {
        json_write_text_member(out, "folder", packages->folder);
        json_write_text_member(out, "interpreter", packages->interpreter);
        json_write_entries_member(out, "declared", buffer_span(&packages->declared));
    }
    buffer_add_text(out, "}");
}

static void write_members(struct buffer *out, const struct record *record,
                          const char *const interpreters[LANGUAGE_COUNT], bool for_store)
{
    json_write_text_member(out, "name", record->name);
    write_image(out, &record->image);
    buffer_add_text(out, ",\"interpreters\":{");
    for (enum language language = 0; language < LANGUAGE_COUNT; language++)
        json_write_text_member(out, languages[language].name, interpreters[language]);
    buffer_add_text(out, "},\"preload\":{");
    for (enum language language = 0; language < LANGUAGE_COUNT; language++)
        if (languages[language].installer)
            json_write_entries_member(out, languages[language].name,
                                      buffer_span(&record->preloads[language]));
    buffer_add_text(out, "}");
    for (enum language language = 0; language < LANGUAGE_COUNT; language++) {
        if (!languages[language].installer)
            continue;
        json_write_key(out, languages[language].installer);
        write_packages(out, &record->packages[language], for_store);
    }
}

void record_write(struct buffer *out, const struct record *record)
{
    buffer_printf(out, "{\"format\":%d", RECORD_FORMAT);
    write_members(out, record, (const char *const *)record->interpreters, true);
    json_write_text_member(out, "declaration", record->declaration);
    buffer_add_text(out, "}\n");
}

void record_describe(struct buffer *out, const struct record *record,
                     const char *const interpreters[LANGUAGE_COUNT])
{
    buffer_add_text(out, "{");
    write_members(out, record, interpreters, false);
    buffer_add_text(out, "}");
}

struct record record_copy(const struct record *record)
{
    AUTO(buffer_drop) struct buffer text = {0};
    struct record copy;
    record_write(&text, record);
    (void)record_read(buffer_span(&text), &copy, &(struct error){0});
    return copy;
}

void image_drop(struct image *image)
{
    string_drop(&image->source);
    string_drop(&image->digest);
    string_drop(&image->directory);
    buffer_drop(&image->layers);
    buffer_drop(&image->variables);
}

void record_drop(struct record *record)
{
    string_drop(&record->name);
    string_drop(&record->declaration);
    image_drop(&record->image);
    for (enum language language = 0; language < LANGUAGE_COUNT; language++) {
        struct packages *packages = &record->packages[language];
        string_drop(&record->interpreters[language]);
        string_drop(&packages->folder);
        string_drop(&packages->interpreter);
        buffer_drop(&packages->requested);
        buffer_drop(&packages->installed);
        buffer_drop(&packages->declared);
        buffer_drop(&record->preloads[language]);
    }
}
