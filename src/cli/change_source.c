#include "cli/change_source.h"

#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "engine/jobs.h"

struct reader {
    const struct settings *settings;
    const char *base;
    bool probes_interpreters;
    struct change_source *source;
};

static char *locate(const struct reader *reader, const char *path)
{
    if (span_starts_with(span_of(path), "~/") && getenv("HOME"))
        return string_format("%s%s", getenv("HOME"), path + 1);
    return path[0] == '/' ? string_format("%s", path) : string_format("%s/%s", reader->base, path);
}

static int write_manifest(const struct reader *reader, const char *field, const char *given,
                          struct error *err)
{
    AUTO(string_drop) char *path = locate(reader, given);
    AUTO(buffer_drop) struct buffer bytes = {0};
    AUTO(buffer_drop) struct buffer text = {0};
    if (file_read(AT_FDCWD, path, 4 * MIB, &bytes, err) < 0)
        return error_set(err, EINVAL, "cannot read %s: %s", given, strerror(err->code));
    utf8_from_saved_text(&text, buffer_span(&bytes));
    json_write_key(&reader->source->body, field);
    json_write_string(&reader->source->body, buffer_span(&text));
    return 0;
}

/* registry.target.example/app is not one. */
static bool is_named_like_archive(struct span name)
{
    static const char *const suffixes[] = {".tar",  ".tar.gz", ".tgz",     ".tar.zst",
                                           ".tzst", ".tar.xz", ".tar.bz2", ".txz"};
    for (size_t i = 0; i < COUNT(suffixes); i++)
        if (span_ends_with_any_case(name, suffixes[i]))
            return true;
    return false;
}

static int write_image(const struct reader *reader, const char *given, struct error *err)
{
    AUTO(string_drop) char *path = locate(reader, given);
    json_write_text_member(&reader->source->body, "image", given);
    /* An empty name would mean the current folder. */
    if (given[0] && access(path, F_OK) == 0)
        reader->source->archive = span_copy(span_of(path));
    else if (strchr("/.~", given[0]) || is_named_like_archive(span_of(given)))
        return error_set(err, ENOENT,
                         "there is no image at %s; give an archive, a folder, or a reference such "
                         "as python:3.12",
                         given);
    return 0;
}

static int write_interpreter(const struct reader *reader, const char *field, enum language language,
                             const char *given, struct error *err)
{
    if (!reader->probes_interpreters) {
        json_write_text_member(&reader->source->body, field, given);
        return 0;
    }
    AUTO(string_drop)
    char *path = strchr(given, '/') ? locate(reader, given) : span_copy(span_of(given));
    AUTO(interpreter_drop) struct interpreter found = {0};
    AUTO(fd_drop) int folder = store_open_interpreters(reader->settings->data_dir, err);
    AUTO(string_drop)
    char *data_path = folder < 0 ? NULL : realpath(reader->settings->data_dir, NULL);
    if (folder < 0 || interpreter_discover(language, path, &found, err) < 0 ||
        interpreter_check_privacy(&found, data_path ?: "", err) < 0 ||
        interpreter_register(folder, &found, err) < 0) {
        err->code = EINVAL;
        return error_context(err, "%s", field);
    }
    json_write_text_member(&reader->source->body, field, found.program);
    return 0;
}

static int write_field(const struct reader *reader, const char *field, struct span value,
                       struct error *err)
{
    AUTO(string_drop) char *text = json_copy_string(value);
    struct span name = span_of(field);
    if (text && (span_is(name, "requirements") || span_is(name, "package_json")))
        return write_manifest(reader, field, text, err);
    if (text && span_is(name, "image"))
        return write_image(reader, text, err);
    if (text && (span_is(name, "python") || span_is(name, "node")))
        return write_interpreter(reader, field,
                                 span_is(name, "python") ? LANGUAGE_PYTHON : LANGUAGE_JAVASCRIPT,
                                 text, err);
    json_write_key(&reader->source->body, field);
    buffer_add_span(&reader->source->body, value);
    return 0;
}

int change_source_read(const struct settings *settings, struct span fields, const char *base,
                       bool for_this_host, struct change_source *out, struct error *err)
{
    struct reader reader = {.settings = settings,
                            .base = base,
                            .probes_interpreters =
                                for_this_host &&
                                json_type_of(json_get(fields, "image")) == JSON_IS_NULL,
                            .source = out};
    buffer_add_text(&out->body, "{");
    if (json_type_of(fields) != JSON_IS_OBJECT)
        return json_type_of(fields) == JSON_IS_NULL
                   ? 0
                   : error_set(err, EINVAL, "expected lines such as \"pip: [openpyxl]\"");
    for (struct span key, value; json_next_member(&fields, &key, &value);) {
        AUTO(string_drop) char *field = json_copy_string(key);
        if (write_field(&reader, field ?: "", value, err) < 0)
            return error_result(err);
    }
    return 0;
}

void change_source_drop(struct change_source *source)
{
    buffer_drop(&source->body);
    string_drop(&source->archive);
}

static int pack_folder(const char *folder, struct error *err)
{
    AUTO(string_drop) char *path = string_format("%s/hutch-XXXXXX", getenv("TMPDIR") ?: "/var/tmp");
    AUTO(fd_drop) int file = mkostemp(path, O_CLOEXEC);
    if (file < 0 || unlink(path) < 0)
        return error_errno(err, "create %s", path);
    pid_t tar = 0;
    int status = -1;
    posix_spawn_file_actions_t actions;
    (void)posix_spawn_file_actions_init(&actions);
    (void)posix_spawn_file_actions_adddup2(&actions, file, STDOUT_FILENO);
    char *words[] = {"tar", "--numeric-owner", "-C", (char *)folder, "-cf", "-", ".", NULL};
    if (posix_spawnp(&tar, "tar", &actions, NULL, words, (char *[]){NULL}) == 0)
        (void)TEMP_FAILURE_RETRY(waitpid(tar, &status, 0));
    (void)posix_spawn_file_actions_destroy(&actions);
    if (status != 0 || lseek(file, 0, SEEK_SET) < 0)
        return error_set(err, EINVAL,
                         "tar could not pack %s; pack it yourself, and give the archive", folder);
    return fd_take(&file);
}

int change_source_open_archive(const struct change_source *source, struct error *err)
{
    AUTO(fd_drop) int file = open(source->archive, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    struct stat status;
    if (file < 0 || fstat(file, &status) < 0)
        return error_set(err, EINVAL, "cannot read %s: %s", source->archive, strerror(errno));
    return S_ISDIR(status.st_mode) ? pack_folder(source->archive, err) : fd_take(&file);
}

/* The request holds the manifests' text. An archive counts by its size and time. */
static char *fingerprint_of(const struct change_source *source)
{
    struct stat status = {0};
    AUTO(string_drop) char *index = string_format("%s/index.json", source->archive ?: "");
    if (source->archive && stat(index, &status) < 0)
        (void)stat(source->archive, &status);
    AUTO(string_drop)
    char *text = string_format("%s %lld %lld.%ld", source->body.data, (long long)status.st_size,
                               (long long)status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    return string_format("%016" PRIx64, span_hash(span_of(text)));
}

static int declare(const struct settings *settings, struct engine *engine, const char *name,
                   struct span fields, struct error *err)
{
    const char *slash = strrchr(settings->config, '/');
    AUTO(string_drop)
    char *base = span_copy(
        slash ? (struct span){settings->config, (size_t)(slash - settings->config)} : span_of("."));
    AUTO(change_source_drop) struct change_source source = {0};
    const char *current = engine_declaration_of(engine, name);
    if (change_source_read(settings, fields, base, true, &source, err) < 0) {
        if (err->code != ENOENT || !current)
            return error_result(err);
        log_warning("the environment %s stays as it is: %s", name, err->text);
        return 0;
    }
    buffer_add_text(&source.body, "}");
    AUTO(change_drop)
    struct change change = {.kind = CHANGE_DECLARE,
                            .name = span_copy(span_of(name)),
                            .is_operators = true,
                            .has_archive = source.archive,
                            .archive = -1,
                            .declaration = fingerprint_of(&source)};
    if (change_read(buffer_span(&source.body), &change, err) < 0)
        return error_result(err);
    if (span_is(span_of(current), change.declaration))
        return 0;
    if (source.archive && (change.archive = change_source_open_archive(&source, err)) < 0)
        return error_result(err);
    log_info("preparing the environment %s; its runs wait until it is ready", name);
    return jobs_submit(engine_jobs(engine), &change, (struct job_events){0}, NULL, err);
}

int declare_environments(const struct settings *settings, struct engine *engine, struct error *err)
{
    struct span rest = span_of(settings->environments ?: "{}");
    for (struct span key, fields; json_next_member(&rest, &key, &fields);) {
        AUTO(string_drop) char *name = json_copy_string(key);
        if (environment_name_check(span_of(name), err) < 0 ||
            declare(settings, engine, name, fields, err) < 0) {
            err->code = EINVAL;
            return error_context(err, "%s: environments.%.63s", settings->config, name ?: "");
        }
    }
    return 0;
}
