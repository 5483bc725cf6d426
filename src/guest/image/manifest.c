#include "guest/image/manifest.h"

#include <string.h>

#include "base/json.h"
#include "guest/image/platform.h"
#include "guest/image/tar.h"

#define MAX_INDEX_DEPTH 4
#define MAX_ENV_SIZE (64 * KIB)

void image_drop(struct image *image)
{
    buffer_drop(&image->env);
    buffer_drop(&image->workdir);
}

/* Anything else reads as an empty array. */
static struct span array_at(struct span object, const char *name)
{
    struct span value = json_get(object, name);
    return json_type_of(value) == JSON_IS_ARRAY ? value : span_of("[]");
}

/* Null reads as empty. */
static bool read_text(struct span value, struct buffer *out)
{
    buffer_truncate(out, 0);
    if (json_type_of(value) != JSON_IS_STRING)
        return json_type_of(value) == JSON_IS_NULL;
    (void)json_read_string(value, out);
    return !span_has_nul(buffer_span(out));
}

static int read_env(struct span settings, struct image *out, struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    struct span list = array_at(settings, "Env");
    for (struct span value; json_next_element(&list, &value);) {
        if (!read_text(value, &text))
            return error_set(err, EINVAL, "ENV holds %.*s, which is not text", SPAN_FORMAT(value));
        /* To Docker, a name alone means that the variable is not set. */
        if (span_contains(buffer_span(&text), "=") && text.data[0] != '=')
            buffer_add_entry(&out->env, text.data);
    }
    if (out->env.size > MAX_ENV_SIZE)
        return error_set(err, E2BIG, "ENV is larger than the limit of %zu KiB", MAX_ENV_SIZE / KIB);
    return 0;
}

static int read_workdir(struct span settings, struct image *out, struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    AUTO(buffer_drop) struct buffer path = {0};
    if (!read_text(json_get(settings, "WorkingDir"), &text))
        return error_set(err, EINVAL, "WORKDIR is not text");
    if (path_append(&path, buffer_span(&text), err) < 0)
        return error_context(err, "WORKDIR");
    if (text.size > 0)
        buffer_printf(&out->workdir, "/%s", buffer_text(&path));
    return 0;
}

static int read_layer_digests(struct span config, struct image *out, struct error *err)
{
    struct span list = array_at(json_get(config, "rootfs"), "diff_ids");
    size_t count = 0;
    for (struct span value; json_next_element(&list, &value); count++)
        if (count < out->layer_count &&
            digest_from_json(value, &out->layers[count].digest, err) < 0)
            return error_result(err);
    if (count != out->layer_count)
        return error_set(err, EINVAL, "it lists %zu layers, but the manifest lists %zu", count,
                         out->layer_count);
    return 0;
}

static int read_config(struct source *source, const struct descriptor *descriptor,
                       struct image *out, struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    struct span config;
    if (out->layer_count == 0)
        return error_set(err, EINVAL, "the image has no layers");
    if (source_fetch_json(source, descriptor, &text, &config, err) < 0)
        return error_context(err, "the image's configuration");
    if (json_type_of(json_get(config, "rootfs")) != JSON_IS_OBJECT)
        return error_set(err, EINVAL, "this is not a container image: it has no root file system");
    if (platform_check(config, err) < 0)
        return error_result(err);
    struct span settings = json_get(config, "config");
    if (read_layer_digests(config, out, err) < 0 || read_env(settings, out, err) < 0 ||
        read_workdir(settings, out, err) < 0)
        return error_context(err, "the image's configuration");
    return 0;
}

static int add_layer(struct image *image, const struct descriptor *stored, struct error *err)
{
    if (image->layer_count == MAX_LAYERS)
        return error_set(err, E2BIG, "it has more than the limit of %d layers; flatten the image",
                         MAX_LAYERS);
    image->layers[image->layer_count++].stored = *stored;
    return 0;
}

static int read_manifest(struct source *source, struct span manifest, struct image *out,
                         struct error *err)
{
    if (span_is(json_get(manifest, "schemaVersion"), "1"))
        return error_set(err, EINVAL, "the image has Docker's obsolete schema 1; push it again");
    struct descriptor descriptor;
    struct span list = array_at(manifest, "layers");
    for (struct span layer; json_next_element(&list, &layer);) {
        if (span_contains(json_get(layer, "mediaType"), "+encrypted"))
            return error_set(err, EINVAL, "the image is encrypted; decrypt it with skopeo first");
        if (descriptor_from_json(layer, &descriptor, err) < 0 ||
            add_layer(out, &descriptor, err) < 0)
            return error_context(err, "the manifest");
    }
    if (descriptor_from_json(json_get(manifest, "config"), &descriptor, err) < 0)
        return error_context(err, "the manifest");
    return read_config(source, &descriptor, out, err);
}

int image_from_manifest(struct source *source, struct span document, struct image *out,
                        struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    for (int depth = 0; json_get(document, "manifests").size > 0; depth++) {
        struct descriptor chosen;
        if (depth == MAX_INDEX_DEPTH)
            return error_set(err, ELOOP, "indexes are nested more than %d deep", MAX_INDEX_DEPTH);
        if (platform_choose(document, false, &chosen, err) < 0)
            return error_result(err);
        if (source_fetch_json(source, &chosen, &text, &document, err) < 0)
            return error_context(err, "the manifest");
    }
    return read_manifest(source, document, out, err);
}

int image_from_layout(struct source *source, struct span index, struct image *out,
                      struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    struct descriptor chosen;
    struct span document;
    if (platform_choose(index, true, &chosen, err) < 0)
        return error_result(err);
    if (source_fetch_json(source, &chosen, &text, &document, err) < 0)
        return error_context(err, "the manifest");
    out->digest = chosen.digest;
    return image_from_manifest(source, document, out, err);
}

/* blobs/sha256/DIGEST and DIGEST.json are named by their content; ID/layer.tar is not. */
static int descriptor_from_path(struct span value, struct descriptor *out, struct error *err)
{
    AUTO(buffer_drop) struct buffer path = {0};
    if (!read_text(value, &path) || path.size == 0 || path.size >= sizeof out->path)
        return error_set(err, EINVAL, "a file's name is missing or malformed");
    *out = (struct descriptor){.size = SIZE_UNKNOWN};
    memcpy(out->path, path.data, path.size);
    struct span hex = {0};
    if (span_starts_with(buffer_span(&path), "blobs/sha256/"))
        hex = span_from(buffer_span(&path), strlen("blobs/sha256/"));
    else if (span_ends_with_any_case(buffer_span(&path), ".json"))
        hex = (struct span){path.data, path.size - strlen(".json")};
    if (hex.data && is_digest_hex(hex))
        memcpy(out->digest.hex, hex.data, hex.size);
    return 0;
}

int image_from_docker_save(struct source *source, struct span list, struct image *out,
                           struct error *err)
{
    struct span saved;
    if (json_type_of(list) != JSON_IS_ARRAY || !json_next_element(&list, &saved))
        return error_set(err, EINVAL, "manifest.json lists no image");
    for (struct span other; json_next_element(&list, &other);)
        if (!span_equals(json_get(other, "Config"), json_get(saved, "Config")))
            return error_set(err, EINVAL,
                             "the archive holds several images; save only the one you want, as in "
                             "`docker save NAME:TAG`");
    struct descriptor descriptor;
    struct span layers = array_at(saved, "Layers");
    for (struct span path; json_next_element(&layers, &path);)
        if (descriptor_from_path(path, &descriptor, err) < 0 ||
            add_layer(out, &descriptor, err) < 0)
            return error_context(err, "manifest.json");
    struct blob config;
    if (descriptor_from_path(json_get(saved, "Config"), &descriptor, err) < 0 ||
        source_fetch(source, &descriptor, &config, err) < 0 ||
        blob_digest(config, &out->digest, err) < 0)
        return error_context(err, "the image's configuration");
    return read_config(source, &descriptor, out, err);
}
