#include "guest/image/platform.h"

#include "base/json.h"

#ifdef __aarch64__
#define ARCHITECTURE "arm64"
#define BASE_VARIANT "v8"
#else
#define ARCHITECTURE "amd64"
#define BASE_VARIANT "v1"
#endif

/* Higher is better. */
enum fit { FIT_NONE, FIT_NEWER_VARIANT, FIT_UNSTATED, FIT_EXACT };

static bool is_absent_or(struct span object, const char *name, const char *text)
{
    struct span value = json_get(object, name);
    return json_type_of(value) == JSON_IS_NULL || json_string_is(value, "") ||
           json_string_is(value, text);
}

static enum fit rate(struct span platform)
{
    if (!is_absent_or(platform, "os", "linux") ||
        !is_absent_or(platform, "architecture", ARCHITECTURE))
        return FIT_NONE;
    if (is_absent_or(platform, "architecture", ""))
        return FIT_UNSTATED;
    return is_absent_or(platform, "variant", BASE_VARIANT) ? FIT_EXACT : FIT_NEWER_VARIANT;
}

static void describe(struct span platform, struct buffer *out)
{
    static const char *const fields[] = {"os", "architecture", "variant"};
    buffer_add_text(out, out->size > 0 ? ", " : "");
    for (size_t i = 0; i < COUNT(fields); i++) {
        struct span value = json_get(platform, fields[i]);
        if (json_type_of(value) != JSON_IS_STRING)
            continue;
        buffer_add_text(out, i > 0 ? "/" : "");
        (void)json_read_string(value, out);
    }
}

static int refuse(const struct buffer *offered, struct error *err)
{
    if (offered->size == 0)
        return error_set(err, ENOENT, "the index lists no image");
    return error_set(err, ENOEXEC,
                     "this machine needs linux/" ARCHITECTURE ", but the image is for %s",
                     offered->data);
}

int platform_check(struct span config, struct error *err)
{
    AUTO(buffer_drop) struct buffer offered = {0};
    describe(config, &offered);
    return rate(config) == FIT_NONE ? refuse(&offered, err) : 0;
}

/* Signatures and build records are listed beside images. */
static bool is_attachment(struct span entry)
{
    struct span type = json_get(entry, "artifactType");
    return json_string_is(json_get(json_get(entry, "platform"), "os"), "unknown") ||
           (type.size > 0 && !span_contains(type, ".image."));
}

int platform_choose(struct span index, bool only_one, struct descriptor *out, struct error *err)
{
    AUTO(buffer_drop) struct buffer offered = {0};
    struct span best = {0};
    enum fit best_fit = FIT_NONE;
    bool tied = false;
    struct span entries = json_get(index, "manifests");
    if (json_type_of(entries) != JSON_IS_ARRAY)
        return refuse(&offered, err);
    for (struct span entry; json_next_element(&entries, &entry);) {
        if (is_attachment(entry))
            continue;
        describe(json_get(entry, "platform"), &offered);
        enum fit fit = rate(json_get(entry, "platform"));
        if (fit > best_fit) {
            best = entry;
            best_fit = fit;
            tied = false;
        } else if (only_one && !tied && fit == best_fit) {
            tied = !span_equals(json_get(entry, "digest"), json_get(best, "digest"));
        }
    }
    if (best_fit == FIT_NONE)
        return refuse(&offered, err);
    if (tied)
        return error_set(err, EINVAL,
                         "the layout holds several images; copy the one you want into a layout of "
                         "its own, as in `skopeo copy oci:FOLDER:TAG oci:NEW`");
    if (descriptor_from_json(best, out, err) < 0)
        return error_context(err, "the index");
    out->is_manifest = true;
    return 0;
}
