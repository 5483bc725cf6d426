/*
 * hutch-image FOLDER: fetches one image and unpacks its new layers into FOLDER. It parses what
 * strangers wrote, so it only ever runs in a sandbox. See order.h, and engine/image.h.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"
#include "guest/image/bundle.h"
#include "guest/image/layer.h"
#include "guest/image/progress.h"
#include "guest/image/registry.h"
#include "guest/protocol.h"

#define MAX_ORDER_SIZE (16 * MIB)

struct job {
    int draft;
    struct span order;
    struct budget budget;
    struct image image;
};

/* NULL unless the order has that text. */
static char *order_text(const struct job *job, const char *name)
{
    struct span value = json_get(job->order, name);
    if (json_type_of(value) != JSON_IS_STRING)
        return NULL;
    AUTO(buffer_drop) struct buffer text = {0};
    (void)json_read_string(value, &text);
    return span_copy(buffer_span(&text));
}

static bool is_known(const struct job *job, const struct digest *digest)
{
    return span_contains(json_get(job->order, "known"), digest->hex);
}

/*
 * overlayfs refuses a folder that is given twice. The highest copy of a layer adds and deletes
 * all that a lower one does, so it alone is kept.
 */
static void drop_repeated_layers(struct image *image)
{
    size_t kept = 0;
    for (size_t i = 0; i < image->layer_count; i++) {
        bool repeated = false;
        for (size_t higher = i + 1; higher < image->layer_count; higher++)
            repeated |= strcmp(image->layers[i].digest.hex, image->layers[higher].digest.hex) == 0;
        if (!repeated)
            image->layers[kept++] = image->layers[i];
    }
    image->layer_count = kept;
}

static int get_layer(struct job *job, struct source *source, const struct layer *layer,
                     const char *label, struct error *err)
{
    if (is_known(job, &layer->digest)) {
        progress("Already have %s", label);
        return 0;
    }
    if (layer->stored.size != SIZE_UNKNOWN &&
        budget_check_size(&job->budget, layer->stored.size, err) < 0)
        return error_result(err);
    if (json_type_of(json_get(job->order, "reference")) == JSON_IS_STRING)
        progress("Downloading %s, %.1f MiB", label, in_mib(layer->stored.size));
    struct blob blob;
    if (source_fetch(source, &layer->stored, &blob, err) < 0)
        return error_result(err);
    progress("Unpacking %s", label);
    return layer_unpack(job->draft, blob, &layer->digest, &job->budget, err);
}

static int get_layers(struct job *job, struct source *source, struct error *err)
{
    drop_repeated_layers(&job->image);
    for (size_t i = 0; i < job->image.layer_count; i++) {
        const struct layer *layer = &job->image.layers[i];
        AUTO(string_drop)
        char *label = string_format("layer %zu of %zu (%.12s)", i + 1, job->image.layer_count,
                                    layer->digest.hex);
        if (get_layer(job, source, layer, label, err) < 0)
            return error_context(err, "%s", label);
    }
    return 0;
}

static int pull(struct job *job, const char *reference, struct error *err)
{
    AUTO(string_drop) char *login = order_text(job, "login");
    AUTO(string_drop) char *advice = order_text(job, "login_advice");
    AUTO(string_drop) char *ca_file = order_text(job, "ca_file");
    AUTO(registry_drop)
    struct registry registry = {
        .login = login,
        .login_advice = advice ?: "it needs a login",
        .downloader = {.file = -1, .ca_file = ca_file ?: GUEST_CA_BUNDLE},
    };
    if (reference_parse(span_of(reference), &registry.reference, err) < 0 ||
        registry_open(&registry, job->draft, &job->image, err) < 0)
        return error_result(err);
    return get_layers(job, &registry.source, err);
}

static int import(struct job *job, struct error *err)
{
    AUTO(bundle_drop) struct bundle bundle = {.whole.fd = -1};
    if (bundle_open(&bundle, job->draft, job->budget.max_bytes, &job->image, err) < 0)
        return error_result(err);
    return get_layers(job, &bundle.source, err);
}

static int send_result(const struct job *job, struct error *err)
{
    const struct image *image = &job->image;
    AUTO(buffer_drop) struct buffer value = {0};
    buffer_printf(&value, "{\"digest\":\"" DIGEST_PREFIX "%s\",\"layers\":[", image->digest.hex);
    for (size_t i = 0; i < image->layer_count; i++) {
        json_write_separator(&value);
        json_write_string(&value, span_of(image->layers[i].digest.hex));
    }
    buffer_add_text(&value, "],\"env\":[");
    struct span env = buffer_span(&image->env);
    for (struct span variable; span_split(&env, '\0', &variable);) {
        json_write_separator(&value);
        json_write_string(&value, variable);
    }
    buffer_add_text(&value, "]");
    json_write_text_member(&value, "workdir", buffer_text(&image->workdir));
    buffer_printf(&value, ",\"bytes\":%" PRIu64 "}", job->budget.disk_bytes);

    AUTO(buffer_drop) struct buffer frames = {0};
    frame_add(&frames, FRAME_RESULT, buffer_span(&value));
    if (fd_write_all(RUNTIME_CHANNEL_FD, frames.data, frames.size) < 0)
        return error_errno(err, "send the result");
    return 0;
}

static int carry_out(struct job *job, const char *folder, struct error *err)
{
    AUTO(buffer_drop) struct buffer order = {0};
    struct json_fault fault;
    double max_bytes = 0;
    if (fd_read_all(STDIN_FILENO, MAX_ORDER_SIZE, &order, err) < 0)
        return error_context(err, "the order");
    if (!json_check(buffer_span(&order), &job->order, &fault) ||
        !span_to_number(json_get(job->order, "max_bytes"), &max_bytes) || max_bytes < 0)
        return error_set(err, EINVAL, "the order on stdin is malformed");
    job->budget.max_bytes = (uint64_t)(max_bytes < 0x1p62 ? max_bytes : 0x1p62);

    AUTO(fd_drop) int draft = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (draft < 0)
        return error_errno(err, "open %s", folder);
    job->draft = draft;
    AUTO(string_drop) char *reference = order_text(job, "reference");
    if ((reference ? pull(job, reference, err) : import(job, err)) < 0)
        return error_result(err);
    return send_result(job, err);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("hutch-image is started by `hutch env create --image`\n", stderr);
        return 2;
    }
    /* Each then fails a write, with an error that can be explained. */
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    struct job job = {0};
    struct error err;
    int result = carry_out(&job, argv[1], &err);
    if (result < 0)
        report_failure(&err);
    image_drop(&job.image);
    return result < 0;
}
