/* What hutch-image reads. Any digest passes for right, since a mutation would never find it. */
#include "base/fd.h"
#include "fuzz.h"
#include "guest/image/bundle.h"
#include "guest/image/layer.h"
#include "guest/image/registry.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_BYTES (4 * MIB)

/* What the registry has yet to say. */
static struct span replies;

/* NOLINTBEGIN: the linker calls this in place of digest_check. */
int __wrap_digest_check(const struct digest *, const struct digest *, struct error *);
int __wrap_digest_check(UNUSED const struct digest *found, UNUSED const struct digest *expected,
                        UNUSED struct error *err)
{
    return 0;
}
/* NOLINTEND */

/* These four stand in for download.c. A reply is a line of challenges, if any, and a body. */
int downloader_open(struct downloader *downloader, int draft, struct error *err)
{
    downloader->file = scratch_open(draft, err);
    return 0;
}

void downloader_drop(struct downloader *downloader)
{
    fd_drop(&downloader->file);
}

void reply_drop(struct reply *reply)
{
    buffer_drop(&reply->challenges);
    buffer_drop(&reply->digest);
}

int download(struct downloader *downloader, const struct download *request, struct reply *out,
             UNUSED struct error *err)
{
    PROVE(!request->authorization || !strpbrk(request->authorization, "\r\n"));
    struct span body = take_part(&replies);
    struct span challenge = {0};
    (void)span_split(&body, '\n', &challenge);
    reply_drop(out);
    *out = (struct reply){.status = challenge.size > 0 ? 401 : 200,
                          .body = {.fd = downloader->file, .size = body.size}};
    buffer_add_span(&out->challenges, challenge);
    PROVE(pwrite(downloader->file, body.data, body.size, 0) == (ssize_t)body.size);
    return 0;
}

static void prove_image(const struct image *image)
{
    PROVE(image->layer_count > 0 && image->layer_count <= MAX_LAYERS);
    for (size_t i = 0; i < image->layer_count; i++)
        PROVE(is_digest_hex(span_of(image->layers[i].digest.hex)));
}

static bool fuzz_registry(struct span input)
{
    AUTO(fd_drop) int draft = open(SCRATCH, O_RDONLY | O_CLOEXEC);
    AUTO(image_drop) struct image image = {0};
    AUTO(registry_drop)
    struct registry registry = {.login = "YTpi", .login_advice = "", .downloader.file = -1};
    struct error err;
    replies = input;
    PROVE(reference_parse(span_of("registry.test/a"), &registry.reference, &err) == 0);
    if (registry_open(&registry, draft, &image, &err) < 0)
        return false;
    prove_image(&image);
    return true;
}

/* However its links lead, an archive leaves nothing but its layers' folders. */
static void prove_contained(int scratch, int draft)
{
    AUTO(buffer_drop) struct buffer names = {0};
    folder_list(scratch, &names);
    PROVE(names.size == sizeof "draft");
    buffer_truncate(&names, 0);
    folder_list(draft, &names);
    for (struct span rest = buffer_span(&names), name; span_split(&rest, '\0', &name);)
        PROVE(name.size >= DIGEST_DIGITS);
}

static bool fuzz_image_archive(struct span input)
{
    AUTO(buffer_drop) struct buffer archive = {0};
    buffer_add_span(&archive, input);
    mend_tar_checksums(&archive);
    AUTO(fd_drop) int scratch = scratch_renew();
    PROVE(mkdirat(scratch, "draft", 0700) == 0);
    AUTO(fd_drop) int draft = openat(scratch, "draft", O_RDONLY | O_CLOEXEC);
    scratch_write("draft/" IMAGE_ARCHIVE, buffer_span(&archive));

    AUTO(image_drop) struct image image = {0};
    AUTO(bundle_drop) struct bundle bundle = {.whole.fd = -1};
    struct budget budget = {.max_bytes = MAX_BYTES};
    struct error err;
    if (bundle_open(&bundle, draft, MAX_BYTES, &image, &err) < 0)
        return false;
    prove_image(&image);
    bool accepted = true;
    for (const struct layer *layer = image.layers;
         accepted && layer < image.layers + image.layer_count; layer++) {
        struct blob blob;
        accepted = source_fetch(&bundle.source, &layer->stored, &blob, &err) == 0 &&
                   layer_unpack(draft, blob, &layer->digest, &budget, &err) == 0;
    }
    prove_contained(scratch, draft);
    return accepted;
}

static const struct target image_targets[] = {
    {"registry", fuzz_registry}, {"image_archive", fuzz_image_archive}, {0}};
const struct target *const target_tables[] = {image_targets, NULL};
