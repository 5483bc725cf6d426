#include "guest/image/source.h"

#include <inttypes.h>

#include "base/json.h"

int descriptor_from_json(struct span object, struct descriptor *out, struct error *err)
{
    *out = (struct descriptor){0};
    if (digest_from_json(json_get(object, "digest"), &out->digest, err) < 0)
        return error_result(err);
    double size = 0;
    if (!span_to_number(json_get(object, "size"), &size) || size < 0 || size > 0x1p53)
        return error_set(err, EINVAL, "sha256:%s has no valid size", out->digest.hex);
    out->size = (uint64_t)size;
    return 0;
}

int source_fetch(struct source *source, const struct descriptor *descriptor, struct blob *out,
                 struct error *err)
{
    if (source->find(source, descriptor, out, err) < 0)
        return error_result(err);
    if (descriptor->size != SIZE_UNKNOWN && out->size != descriptor->size)
        return error_set(err, EBADMSG,
                         "it is truncated or corrupt: it has %" PRIu64 " bytes, not %" PRIu64,
                         out->size, descriptor->size);
    if (!descriptor->digest.hex[0])
        return 0;
    struct digest found;
    if (blob_digest(*out, &found, err) < 0)
        return error_result(err);
    return digest_check(&found, &descriptor->digest, err);
}

int source_fetch_json(struct source *source, const struct descriptor *descriptor,
                      struct buffer *text, struct span *value, struct error *err)
{
    if (descriptor->size != SIZE_UNKNOWN && descriptor->size > MAX_DOCUMENT_SIZE)
        return error_set(err, EFBIG, "it is larger than the limit of %zu MiB",
                         MAX_DOCUMENT_SIZE / MIB);
    struct blob blob;
    if (source_fetch(source, descriptor, &blob, err) < 0)
        return error_result(err);
    return blob_read_json(blob, text, value, err);
}
