/* Puts the engine's parts together, and speaks for them. */
#include "engine/engine.h"
#include "engine/box.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"
#include "engine/disks.h"
#include "engine/jobs.h"
#include "engine/ledger.h"
#include "engine/measures.h"
#include "engine/tools.h"
#include "engine/upload.h"
#include "net/gateway.h"

/* Where distributions keep their CAs. */
static const char *const system_bundles[] = {"/etc/ssl/certs/ca-certificates.crt",
                                             "/etc/pki/tls/certs/ca-bundle.crt",
                                             "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"};

struct engine {
    struct engine_config config;
    struct engine_events events;
    struct environments environments;
    struct keys *keys;
    struct directory directory;
    struct queue queue;
    struct boxes *boxes; /* only a server has them */
    char *data_path;
    char *setup_path;
    struct jobs *jobs;
    bool was_healthy;
    bool was_broken;
    bool is_stopping;
};

static const struct offer *usual_offer(const struct engine *engine)
{
    const struct isolations *all = &engine->environments.terms.isolations;
    return &all->offers[all->usual];
}

/* NULL until something has asked for it. */
static const struct supply *default_supply(const struct engine *engine)
{
    return environments_current(&engine->environments, usual_offer(engine), DEFAULT_ENVIRONMENT);
}

static void on_broken(void *context, const struct error *why)
{
    struct engine *engine = context;
    if (!engine->was_broken && engine->events.broken)
        engine->events.broken(engine->events.context, why);
    engine->was_broken = true;
}

static void on_stirred(void *context)
{
    struct engine *engine = context;
    const struct supply *supply = default_supply(engine);
    /* Before the sandboxes hear of it: they would be stored as stopped, for the next server too. */
    if (supply && supply->broken && !engine->was_broken) {
        on_broken(engine, &supply->fault);
        queue_wake(&engine->queue);
        return;
    }
    if (engine->boxes)
        boxes_stir(engine->boxes);
    environments_tidy(&engine->environments);
    if (engine->environments.has_garbage && engine->config.store_use == STORE_SERVE)
        jobs_tidy(engine->jobs);
    supply = default_supply(engine);
    if (supply && !engine->was_healthy && supply_is_healthy(supply) &&
        !(engine->boxes && boxes_are_restoring(engine->boxes))) {
        engine->was_healthy = true;
        if (engine->events.healthy)
            engine->events.healthy(engine->events.context);
    }
}

static int add_record(void *records, UNUSED enum ledger_table table, struct span record,
                      UNUSED struct error *err)
{
    buffer_add_span(records, record);
    return 0;
}

static int list_pinned(void *context, struct buffer *records, struct error *err)
{
    const struct engine *engine = context;
    if (!engine->boxes)
        return ledger_read(engine->data_path, add_record, records, err);
    boxes_list_environments(engine->boxes, records);
    return 0;
}

static void on_disks_discarded(void *context)
{
    const struct engine *engine = context;
    jobs_tidy(engine->jobs);
}

static bool is_being_prepared(void *context, const char *environment)
{
    const struct engine *engine = context;
    return jobs_are_declaring(engine->jobs, environment);
}

static int discover_interpreters(struct engine *engine, const char *data_path,
                                 struct buffer *grants, struct error *err)
{
    struct environment_sources *sources = &engine->environments.sources;
    for (enum language language = 0; language < LANGUAGE_COUNT; language++) {
        const char *chosen = engine->config.interpreters[language];
        struct interpreter *usual = &sources->usual[language];
        if (interpreter_discover(language, chosen, usual, &sources->missing[language]) < 0 &&
            chosen) {
            *err = sources->missing[language];
            return error_result(err);
        }
        if (data_path && interpreter_check_privacy(usual, data_path, err) < 0)
            return error_result(err);
        buffer_add_span(grants, buffer_span(&usual->host_paths));
    }
    return 0;
}

static int list_ca_files(const char *extra, struct buffer *files, struct error *err)
{
    for (size_t i = 0; i < COUNT(system_bundles) && files->size == 0; i++)
        if (access(system_bundles[i], R_OK) == 0)
            buffer_add_entry(files, system_bundles[i]);
    if (!extra)
        return 0;
    AUTO(buffer_drop) struct buffer text = {0};
    if (file_read(AT_FDCWD, extra, 16 * MIB, &text, err) < 0)
        return error_context(err, "network.ca_file");
    if (!span_contains(buffer_span(&text), "-----BEGIN CERTIFICATE-----") ||
        span_contains(buffer_span(&text), "PRIVATE KEY-----"))
        return error_set(err, EINVAL,
                         "network.ca_file: %s must hold certificates as PEM, and no private key, "
                         "since guests can read it",
                         extra);
    buffer_add_entry(files, extra);
    return 0;
}

static int list_mountable(const char *setting, const char *data_path, struct buffer *out,
                          struct error *err)
{
    struct span rest = span_of(setting);
    for (struct span text; span_split(&rest, ',', &text);) {
        struct host_mount mount;
        if (!host_mount_read(span_trim(text), &mount) || !environment_name_is_valid(mount.name))
            return error_set(
                err, EINVAL,
                "sandboxes.mounts: \"%.*s\" must be like data=/srv/data or work=/srv/work:rw",
                SPAN_FORMAT(text));
        AUTO(string_drop) char *given = span_copy(mount.path);
        AUTO(string_drop) char *path = realpath(given, NULL);
        struct stat status;
        if (!path || stat(path, &status) < 0 || !S_ISDIR(status.st_mode))
            return error_set(err, EINVAL, "sandboxes.mounts: there is no folder %s", given);
        if (path_is_within(data_path, path) || path_is_within(path, data_path))
            return error_set(
                err, EINVAL,
                "sandboxes.mounts: %s would show guests the data folder; name a smaller folder",
                given);
        buffer_printf(out, "%.*s=%s:%s%c", (int)mount.name.size, mount.name.data, path,
                      mount.writable ? "rw" : "ro", 0);
    }
    return 0;
}

static int open_parts(struct engine *engine, struct error *err)
{
    const struct engine_config *config = &engine->config;
    struct environments *environments = &engine->environments;
    struct supply_terms *terms = &environments->terms;
    uid_t user = (uid_t)-1;
    if (native_isolation.unprivileged_id(&user, err) < 0 ||
        store_open(&environments->sources.store, config->data_dir, config->store_use, user, err) <
            0)
        return error_result(err);
    bool serves = config->store_use == STORE_SERVE;
    if (keys_open(terms->loop, serves ? environments->sources.store.shelves[SHELF_KEYS] : -1,
                  span_of(serves ? config->keys : NULL), &engine->keys, err) < 0)
        return error_result(err);
    const char *data_path = engine->data_path =
        config->data_dir ? realpath(config->data_dir, NULL) : NULL;
    engine->directory.node_prefix =
        config->node_name.text[0] ? config->node_name : id_node_prefix(data_path);
    AUTO(buffer_drop) struct buffer grants = {0};
    AUTO(buffer_drop) struct buffer ca_files = {0};
    AUTO(buffer_drop) struct buffer mountable = {0};
    if (discover_interpreters(engine, data_path, &grants, err) < 0 ||
        list_ca_files(config->ca_file, &ca_files, err) < 0 ||
        (serves && list_mountable(config->sandboxes.mounts, data_path, &mountable, err) < 0))
        return error_result(err);
    environments->sources.has_ca_bundle = ca_files.size > 0;
    environments_load(environments);
    terms->disks = disks_new(terms->loop, &environments->sources.store, &terms->traits,
                             on_disks_discarded, engine);
    engine->jobs = jobs_open(&engine->queue);
    jobs_list_host_paths(engine->jobs, &grants);
    if (serves) {
        if (boxes_open(&engine->queue, engine->keys, data_path, &engine->boxes, err) < 0)
            return error_result(err);
        upload_delete_all(&environments->sources.store);
        disks_discard_unheld(terms->disks);
        jobs_tidy(engine->jobs);
    }

    engine->setup_path = config->setup_dir ? realpath(config->setup_dir, NULL) : NULL;
    if (engine->setup_path)
        buffer_printf(&grants, "%s/" WASM_FOLDER "%c", engine->setup_path, 0);
    struct isolation_config wanted = {.programs = config->programs,
                                      .data_dir = data_path,
                                      .socket = config->socket,
                                      .setup_dir = engine->setup_path,
                                      .host_paths = buffer_span(&grants),
                                      .ca_files = buffer_span(&ca_files),
                                      .mountable = buffer_span(&mountable),
                                      .cgroups = config->cgroups,
                                      .cpus = config->cpus,
                                      .template_memory_mb = config->template_memory_mb,
                                      .lost = on_broken,
                                      .context = engine};
    struct isolations *isolations = &terms->isolations;
    if (isolations_open(isolations, terms->loop, wanted, config->isolation,
                        config->allowed_isolations, err) < 0 ||
        (config->pool_size > 0 &&
         !environments_supply(environments, &isolations->offers[isolations->usual],
                              DEFAULT_ENVIRONMENT, err)))
        return error_result(err);
    return 0;
}

int engine_open(struct event_base *loop, const struct engine_config *config,
                struct engine_events events, struct engine **out, struct error *err)
{
    struct engine *engine = NEW(struct engine);
    engine->config = *config;
    engine->events = events;
    engine->environments.terms = (struct supply_terms){.loop = loop,
                                                       .image_scratch = config->image_scratch,
                                                       .usual_limits = config->limits,
                                                       .pool_size = config->pool_size};
    TAILQ_INIT(&engine->environments.supplies);
    metrics_add(&engine->environments.terms.counters, &interruptions_metric, NO_LABELS, 0);
    engine->queue = (struct queue){.config = &engine->config,
                                   .directory = &engine->directory,
                                   .environments = &engine->environments,
                                   .events = {.is_being_prepared = is_being_prepared,
                                              .stirred = on_stirred,
                                              .context = engine}};
    queue_init(&engine->queue);
    engine->environments.list_pinned = list_pinned;
    engine->environments.context = engine;
    if (open_parts(engine, err) < 0) {
        engine_drop(&engine);
        return error_result(err);
    }
    *out = engine;
    return 0;
}

void engine_drop(struct engine **engine)
{
    struct engine *dropped = *engine;
    *engine = NULL;
    if (!dropped)
        return;
    struct supply_terms *terms = &dropped->environments.terms;
    boxes_drop(&dropped->boxes);
    jobs_drop(&dropped->jobs);
    keys_drop(&dropped->keys);
    environments_drop(&dropped->environments);
    disks_drop(&terms->disks);
    isolations_drop(&terms->isolations);
    queue_drop(&dropped->queue);
    metrics_drop(&terms->counters);
    free(dropped->data_path);
    free(dropped->setup_path);
    free(dropped);
}

void engine_announce_stop(struct engine *engine)
{
    engine->is_stopping = true;
}

void engine_review_queue(struct engine *engine)
{
    queue_wake(&engine->queue);
}

int engine_shed_privileges(struct error *err)
{
    return native_isolation.shed_privileges(err);
}

int engine_submit(struct engine *engine, struct key *owner, struct run_request *request,
                  struct run_events events, struct run **out, struct error *err)
{
    return queue_submit(&engine->queue, owner, request, events, out, err);
}

int engine_submit_as_root(struct engine *engine, struct run_request *request,
                          struct run_events events, struct run **out, struct error *err)
{
    struct environment system = tool_environment(&engine->environments.sources, "");
    buffer_drop(&system.writable_folders);
    *out = tool_run(&engine->queue, &system, request, events, err);
    return *out ? 0 : error_result(err);
}

struct boxes *engine_boxes(const struct engine *engine)
{
    return engine->boxes;
}

struct keys *engine_keys(const struct engine *engine)
{
    return engine->keys;
}

struct key *engine_default_key(const struct engine *engine)
{
    return keys_default(engine->keys);
}

struct directory *engine_directory(struct engine *engine)
{
    return &engine->directory;
}

void engine_tidy(struct engine *engine)
{
    if (disks_have_news(engine->environments.terms.disks))
        jobs_tidy(engine->jobs);
}

struct jobs *engine_jobs(const struct engine *engine)
{
    return engine->jobs;
}

const struct store *engine_store(const struct engine *engine)
{
    return &engine->environments.sources.store;
}

int engine_describe_environments(const struct engine *engine, const char *name, struct buffer *out,
                                 struct error *err)
{
    const struct environments *all = &engine->environments;
    const struct record *record = NULL;
    if (name && environments_find(all, name, &record, err) < 0)
        return error_result(err);
    if (name) {
        environments_describe(all, record, out);
        return 0;
    }
    buffer_add_text(out, "{\"environments\":[");
    for (size_t i = 0; i < all->record_count; i++) {
        json_write_separator(out);
        environments_describe(all, &all->records[i], out);
    }
    buffer_add_text(out, "]}");
    return 0;
}

const char *engine_environment_of_image(const struct engine *engine, const char *image)
{
    const struct environments *all = &engine->environments;
    const struct record *record = NULL;
    for (size_t i = 0; i < all->record_count; i++)
        if (all->records[i].image.source && span_is(span_of(image), all->records[i].image.source))
            return all->records[i].name;
    return environments_find(all, image, &record, &(struct error){0}) < 0 ? NULL : record->name;
}

const char *engine_declaration_of(const struct engine *engine, const char *name)
{
    const struct record *record = NULL;
    return environments_find(&engine->environments, name, &record, &(struct error){0}) < 0
               ? NULL
               : record->declaration;
}

struct engine_status engine_status_of(const struct engine *engine)
{
    const struct supply *supply = default_supply(engine);
    const struct supply_terms *terms = &engine->environments.terms;
    return (struct engine_status){
        .healthy =
            engine->was_healthy && !engine->is_stopping && supply && supply_is_healthy(supply),
        .fault = engine->is_stopping ? "the server is stopping"
                 : supply            ? supply->fault.text
                                     : "the default environment is not running",
        .isolations = &terms->isolations,
        .isolation = usual_offer(engine)->class->name,
        .traits = &usual_offer(engine)->traits,
        .config = &engine->config,
        .environment = supply ? &supply->environment : NULL,
        .catalog = supply ? &supply->catalog : NULL,
        .running = engine->queue.running,
        .queued = engine->queue.queued,
        .draining = egress_is_draining(engine->queue.egress),
    };
}

const struct metrics *engine_metrics(const struct engine *engine)
{
    return &engine->environments.terms.counters;
}

void engine_measure(const struct engine *engine, struct metrics *out)
{
    measure_queue(&engine->queue, out);
    measure_boxes(engine->boxes, engine->config.sandboxes.max_count, out);
}

void engine_describe_activity(struct engine *engine, struct key *key, struct buffer *out)
{
    activity_describe(key_may(key, RIGHT_ADMIN) ? &engine->queue.activity : key_activity(key),
                      clock_ms(), out);
}

void engine_describe_pools(const struct engine *engine, struct buffer *out)
{
    buffer_add_text(out, "[");
    for (const struct supply *supply = TAILQ_FIRST(&engine->environments.supplies); supply;
         supply = TAILQ_NEXT(supply, entry))
        supply_describe_pools(supply, out);
    buffer_add_text(out, "]");
}
