/* `hutch sandbox cp`. Local names come only from the command line, never from the sandbox. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/command.h"
#include "cli/remote.h"
#include "cli/transfer.h"
#include "guest/files/tree.h"

struct copy {
    const struct settings *settings;
    struct span id;
    const char *user;
    const char *source;
    const char *destination;
};

/* Whether the operand reads ID:PATH. A local name with a colon needs a slash before that. */
static bool take_id(const char **operand, struct span *id)
{
    size_t size = strcspn(*operand, ":/");
    if (size == 0 || (*operand)[size] != ':')
        return false;
    *id = (struct span){*operand, size};
    *operand = (*operand)[size + 1] ? *operand + size + 1 : ".";
    return true;
}

/* The caller frees it. */
static char *route_for(const struct copy *copy, const char *tail, const char *path)
{
    struct buffer route = {0};
    buffer_add_text(&route, "/v1/sandboxes/");
    remote_add_escaped(&route, copy->id);
    buffer_printf(&route, "/files%s?path=", tail);
    remote_add_escaped(&route, span_of(path));
    if (copy->user) {
        buffer_add_text(&route, "&user=");
        remote_add_escaped(&route, span_of(copy->user));
    }
    return route.data;
}

/* Sets *mode to the type and permissions. A link counts as what it leads to. */
static int stat_remote(const struct copy *copy, const char *path, mode_t *mode, struct error *err)
{
    AUTO(string_drop) char *route = route_for(copy, "/stat", path);
    AUTO(string_drop) char *following = string_format("%s&follow=true", route);
    AUTO(buffer_drop) struct buffer reply = {0};
    if (remote_call(copy->settings, &(struct remote_request){.path = following}, &reply, err) < 0)
        return error_result(err);
    AUTO(string_drop) char *octal = json_copy_string(json_get(buffer_span(&reply), "mode"));
    *mode = (json_string_is(json_get(buffer_span(&reply), "type"), "folder") ? S_IFDIR : S_IFREG) |
            ((mode_t)strtoul(octal ?: "644", NULL, 8) & 0777);
    return 0;
}

/* Where the copy goes, as with `cp -r`: into a folder that exists, and otherwise to that name. */
static char *target_of(const struct copy *copy, bool into_folder)
{
    struct span source = span_of(copy->source);
    struct span name;
    while (source.size > 0 && source.data[source.size - 1] == '/')
        source.size--;
    (void)path_parent(source, &name);
    if (!into_folder || name.size == 0 || span_is(name, ".") || span_is(name, ".."))
        return string_format("%s", copy->destination);
    return string_format("%s/%.*s", copy->destination, (int)name.size, name.data);
}

static bool ends_in_slash(const char *path)
{
    return span_ends_with_any_case(span_of(path), "/");
}

static int upload_file(const struct copy *copy, const char *target, mode_t mode, struct error *err)
{
    FILE *file = fopen(copy->source, "re");
    if (!file)
        return error_set(err, EINVAL, "%.300s: %s", copy->source, strerror(errno));
    AUTO(string_drop) char *plain = route_for(copy, "", target);
    AUTO(string_drop) char *route = string_format("%s&mode=%o", plain, mode & 0777);
    int result = transfer_upload_file(copy->settings, S_ISREG(mode) ? route : plain, file, err);
    (void)fclose(file);
    return result;
}

static int upload(const struct copy *copy, struct error *err)
{
    if (strcmp(copy->source, "-") == 0) {
        AUTO(string_drop) char *route = route_for(copy, "", copy->destination);
        return transfer_upload_file(copy->settings, route, stdin, err);
    }
    struct stat source;
    mode_t existing = 0;
    if (stat(copy->source, &source) < 0)
        return error_set(err, EINVAL, "%.300s: %s", copy->source, strerror(errno));
    /* If the destination is merely missing, it is made. Any other fault shows again below. */
    (void)stat_remote(copy, copy->destination, &existing, err);
    AUTO(string_drop)
    char *target = target_of(copy, S_ISDIR(existing) || ends_in_slash(copy->destination));
    if (!S_ISDIR(source.st_mode))
        return upload_file(copy, target, source.st_mode, err);
    AUTO(string_drop) char *route = route_for(copy, "/tar", target);
    return transfer_upload_folder(copy->settings, route, copy->source, err);
}

static int download(const struct copy *copy, struct error *err)
{
    AUTO(string_drop) char *file_route = route_for(copy, "", copy->source);
    AUTO(string_drop) char *tar_route = route_for(copy, "/tar", copy->source);
    if (strcmp(copy->destination, "-") == 0)
        return transfer_download_stream(copy->settings, file_route, STDOUT_FILENO, err);
    mode_t mode = 0;
    struct stat existing;
    if (stat_remote(copy, copy->source, &mode, err) < 0)
        return error_result(err);
    bool is_folder = stat(copy->destination, &existing) == 0 && S_ISDIR(existing.st_mode);
    AUTO(string_drop) char *target = target_of(copy, is_folder || ends_in_slash(copy->destination));
    int result = S_ISDIR(mode)
                     ? transfer_download_folder(copy->settings, tar_route, target, err)
                     : transfer_download_file(copy->settings, file_route, target, mode, err);
    /* It now means a local name, rather than that no server is up. */
    if (result == -ENOENT)
        err->code = EINVAL;
    return result;
}

static int cp(const struct invocation *invocation)
{
    struct copy copy = {.settings = &invocation->settings,
                        .user = invocation_option(invocation, "user"),
                        .source = invocation->operand,
                        .destination = buffer_text(&invocation->more_operands)};
    bool has_two =
        *copy.destination && strlen(copy.destination) + 1 == invocation->more_operands.size;
    bool downloads = take_id(&copy.source, &copy.id);
    if (!has_two || downloads == take_id(&copy.destination, &copy.id)) {
        log_error("give a source and a destination, exactly one of them as ID:PATH; see `hutch "
                  "sandbox cp --help`");
        return EXIT_USAGE;
    }
    struct error err;
    if ((downloads ? download(&copy, &err) : upload(&copy, &err)) == 0)
        return EXIT_SUCCESS;
    log_error("%s%s", err.text, err.code == ENOENT ? "; sandboxes need `hutch serve`" : "");
    return err.code == EINVAL ? EXIT_USAGE : EXIT_FAILURE;
}

static const struct option options[] = {
    {.name = "user", .value = "NAME", .help = "whose rights to use in the sandbox [root]"},
    {0},
};

const struct command sandbox_cp_commands[] = {
    {.name = "sandbox cp",
     .operand = "SOURCE",
     .more_operands = "DESTINATION",
     .summary = "Copy a file or a folder into or out of a sandbox",
     .examples = "  hutch sandbox cp project $id:/workspace\n"
                 "  hutch sandbox cp $id:project/report.pdf .\n"
                 "  hutch sandbox cp $id:/tmp/log -\n",
     .options = options,
     .only_calls_server = true,
     .run = cp},
    {0},
};
