#include "engine/environment.h"

#include <string.h>

#include "base/memory.h"
#include "guest/protocol.h"

#define IMAGE_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define NODE_MODULES GUEST_NODE_PACKAGES "/node_modules"
#define NODE_TRUST "NODE_OPTIONS=--use-openssl-ca"

static const char *const usual_variables[] = {
    "LANG=C.UTF-8",
    "MPLBACKEND=Agg",
    /* So that output streams, and survives a timeout. */
    "PYTHONUNBUFFERED=1",
    /* A pool as wide as the host would use up the process limit, and not survive a fork. */
    "OPENBLAS_NUM_THREADS=1",
    "OMP_NUM_THREADS=1",
};

/* Many clients carry CAs of their own, and would miss the system's and the operator's. */
static const char *const trust_variables[] = {
    "SSL_CERT_FILE=" GUEST_CA_BUNDLE,
    "REQUESTS_CA_BUNDLE=" GUEST_CA_BUNDLE,
    "CURL_CA_BUNDLE=" GUEST_CA_BUNDLE,
    "GIT_SSL_CAINFO=" GUEST_CA_BUNDLE,
    NODE_TRUST,
};

const char *environment_base_interpreter(const struct environment_sources *sources,
                                         const struct record *record, enum language language)
{
    return record->interpreters[language] || record->image.source
               ? record->interpreters[language]
               : sources->usual[language].program;
}

void environment_add_folder(const struct store *store, struct buffer *folders, const char *id,
                            const char *target)
{
    enum shelf shelf = store_has(store, SHELF_DRAFTS, id) ? SHELF_DRAFTS : SHELF_PACKAGES;
    buffer_printf(folders, "%s/%s/" DRAFT_CONTENT ":%s%c", shelf_names[shelf], id, target, 0);
}

static void add_layers(struct environment *environment, const struct store *store,
                       const struct image *image, const char *draft)
{
    struct span layers = buffer_span(&image->layers);
    for (struct span layer; span_split(&layers, '\0', &layer);) {
        /* Overlayfs refuses a layer twice, and only its highest place matters. */
        if (span_has_entry(layers, layer.data))
            continue;
        if (draft && !store_has(store, SHELF_LAYERS, layer.data))
            buffer_printf(&environment->layers, "%s/%s/" DRAFT_CONTENT "/",
                          shelf_names[SHELF_DRAFTS], draft);
        else
            buffer_printf(&environment->layers, "%s/", shelf_names[SHELF_LAYERS]);
        buffer_add_entry(&environment->layers, layer.data);
    }
}

static void add_host_paths(struct environment *environment, const struct interpreter *interpreter)
{
    struct span paths = buffer_span(&interpreter->host_paths);
    for (struct span path; span_split(&paths, '\0', &path);)
        if (!span_has_entry(buffer_span(&environment->host_paths), path.data))
            buffer_add_entry(&environment->host_paths, path.data);
}

static void add_interpreter(struct environment *environment,
                            const struct environment_sources *sources, const struct record *record,
                            enum language language)
{
    const char *program = environment_base_interpreter(sources, record, language);
    const struct interpreter *usual = &sources->usual[language];
    AUTO(interpreter_drop) struct interpreter named = {0};
    struct error *missing = &environment->missing[language];
    if (!program && record->image.source) {
        (void)error_set(missing, ENOENT, "the image of the environment %s has no %s", record->name,
                        languages[language].program);
    } else if (!program) {
        *missing = sources->missing[language];
    } else if (record->image.source || span_is(span_of(usual->program), program) ||
               interpreter_find(sources->store.interpreters, program, &named, missing) == 0) {
        environment->interpreters[language] = span_copy(span_of(program));
        if (!record->image.source)
            add_host_paths(environment, named.program ? &named : usual);
    }
}

static struct span folder_of(struct span path)
{
    const char *slash = path.size > 0 ? memrchr(path.data, '/', path.size) : NULL;
    return (struct span){path.data, slash ? (size_t)(slash - path.data) : 0};
}

static void add_host_node_modules(struct environment *environment)
{
    static const char *const folders[] = {"/usr/local/lib/node_modules", "/usr/share/nodejs",
                                          "/usr/lib/nodejs"};
    struct span prefix =
        folder_of(folder_of(span_of(environment->interpreters[LANGUAGE_JAVASCRIPT])));
    buffer_printf(&environment->node_modules, "%.*s/lib/node_modules%c", (int)prefix.size,
                  prefix.data, 0);
    for (size_t i = 0; i < COUNT(folders); i++)
        buffer_add_entry(&environment->node_modules, folders[i]);
}

/* Packages that were installed for another interpreter are left out until they are reinstalled. */
static bool add_packages(struct environment *environment, const struct store *store,
                         const struct record *record, enum language language)
{
    const struct packages *packages = &record->packages[language];
    if (!packages->folder ||
        !span_is(span_of(environment->interpreters[language]), packages->interpreter))
        return false;
    environment_add_folder(store, &environment->folders, packages->folder,
                           languages[language].packages);
    return true;
}

static struct span find_variable(struct span variables, struct span name)
{
    for (struct span value, key; span_split(&variables, '\0', &value);)
        if (span_split(&value, '=', &key) && span_equals(key, name))
            return value;
    return (struct span){0};
}

/* NODE_OPTIONS is also how Node gets its CAs, so a value that does not choose any keeps ours. */
static void add_variable(struct buffer *out, const char *variable, bool has_ca_bundle)
{
    struct span text = span_of(variable);
    if (has_ca_bundle && span_starts_with(text, "NODE_OPTIONS=") &&
        !span_contains(text, "use-openssl-ca") && !span_contains(text, "use-bundled-ca"))
        buffer_printf(out, NODE_TRUST " %s%c", variable + strlen("NODE_OPTIONS="), 0);
    else
        buffer_add_entry(out, variable);
}

void environment_add_override(const struct environment *environment, struct buffer *out,
                              const char *variable)
{
    add_variable(out, variable, environment->has_ca_bundle);
}

static void offer_variable(struct environment *environment, const char *variable)
{
    struct span name = {variable, strcspn(variable, "=")};
    if (variable[name.size] == '=' &&
        !find_variable(buffer_span(&environment->variables), name).data)
        add_variable(&environment->variables, variable, environment->has_ca_bundle);
}

static void add_variables(struct environment *environment, const struct image *image)
{
    struct span own = buffer_span(&image->variables);
    struct span system = find_variable(own, span_of("PATH"));
    system = system.size > 0 ? system : span_of(image->source ? IMAGE_PATH : SYSTEM_PATH);
    buffer_add_text(&environment->variables, "PATH=");
    size_t start = environment->variables.size;
    for (enum language language = 0; language < LANGUAGE_COUNT; language++) {
        struct span folder = folder_of(span_of(environment->interpreters[language]));
        if (folder.size > 0 && !span_list_has(system, ':', folder) &&
            !span_list_has(span_from(buffer_span(&environment->variables), start), ':', folder))
            buffer_printf(&environment->variables, "%.*s:", (int)folder.size, folder.data);
    }
    buffer_printf(&environment->variables, "%.*s%c", (int)system.size, system.data, 0);
    for (struct span variable; span_split(&own, '\0', &variable);)
        offer_variable(environment, variable.data);
    offer_variable(environment, image->source ? "HOME=/root" : "HOME=/tmp");
    /* pip guards a distribution's Python, but this copy of it is the sandbox's own. */
    if (image->source)
        offer_variable(environment, "PIP_BREAK_SYSTEM_PACKAGES=1");
    for (size_t i = 0; i < COUNT(usual_variables); i++)
        offer_variable(environment, usual_variables[i]);
    for (size_t i = 0; environment->has_ca_bundle && i < COUNT(trust_variables); i++)
        offer_variable(environment, trust_variables[i]);
}

/* PATH is the first variable. */
static void put_first_on_path(struct environment *environment, const char *folder)
{
    AUTO(buffer_drop) struct buffer old = buffer_take(&environment->variables);
    buffer_printf(&environment->variables, "PATH=%s:", folder);
    buffer_add_span(&environment->variables, span_from(buffer_span(&old), strlen("PATH=")));
}

struct environment environment_make(const struct environment_sources *sources,
                                    const struct record *record, const char *image_draft)
{
    const struct image *image = &record->image;
    struct environment made = {.name = span_copy(span_of(record->name)),
                               .is_image = image->source,
                               .as_root = image->source,
                               .has_ca_bundle = sources->has_ca_bundle};
    add_layers(&made, &sources->store, image, image_draft);
    if (span_starts_with(span_of(image->directory), "/") && image->directory[1])
        made.directory = span_copy(span_of(image->directory));
    for (enum language language = 0; language < LANGUAGE_COUNT; language++) {
        add_interpreter(&made, sources, record, language);
        buffer_add_span(&made.preloads[language], buffer_span(&record->preloads[language]));
    }
    add_variables(&made, image);
    if (!made.is_image && made.interpreters[LANGUAGE_PYTHON])
        made.host_python = span_copy(span_of(made.interpreters[LANGUAGE_PYTHON]));

    if (add_packages(&made, &sources->store, record, LANGUAGE_JAVASCRIPT)) {
        buffer_add_entry(&made.node_modules, NODE_MODULES);
        put_first_on_path(&made, NODE_MODULES "/.bin");
    }
    if (!made.is_image && made.interpreters[LANGUAGE_JAVASCRIPT])
        add_host_node_modules(&made);
    if (made.node_modules.size > 0)
        put_first_on_path(&made, GUEST_COMMANDS);
    if (add_packages(&made, &sources->store, record, LANGUAGE_PYTHON)) {
        string_drop(&made.interpreters[LANGUAGE_PYTHON]);
        made.interpreters[LANGUAGE_PYTHON] = string_format(GUEST_PYTHON_PACKAGES "/bin/python3");
        put_first_on_path(&made, GUEST_PYTHON_PACKAGES "/bin");
    }
    return made;
}

void environment_drop(struct environment *environment)
{
    struct buffer *lists[] = {&environment->variables,        &environment->layers,
                              &environment->host_paths,       &environment->folders,
                              &environment->writable_folders, &environment->node_modules};
    for (size_t i = 0; i < COUNT(lists); i++)
        buffer_drop(lists[i]);
    for (enum language language = 0; language < LANGUAGE_COUNT; language++) {
        string_drop(&environment->interpreters[language]);
        buffer_drop(&environment->preloads[language]);
    }
    string_drop(&environment->name);
    string_drop(&environment->host_python);
    string_drop(&environment->directory);
}

struct realm_spec environment_realm_spec(const struct environment *environment)
{
    return (struct realm_spec){.layers = buffer_span(&environment->layers),
                               .host_paths = buffer_span(&environment->host_paths),
                               .folders = buffer_span(&environment->folders),
                               .writable_folders = buffer_span(&environment->writable_folders),
                               .python = environment->host_python,
                               .node_modules = buffer_span(&environment->node_modules),
                               .root_guests = environment->as_root};
}

bool environment_uses(const struct environment *environment, enum shelf shelf, const char *name)
{
    AUTO(string_drop) char *path = string_format("%s/%s", shelf_names[shelf], name);
    return span_contains(
        buffer_span(shelf == SHELF_LAYERS ? &environment->layers : &environment->folders), path);
}
