#include "engine/catalog.h"

#include <ctype.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "engine/measures.h"

#define START_TIMEOUT_MS 60e3
#define IDLE_TIMEOUT_MS 300e3
#define RETRY_AFTER_MS 10e3
#define MAX_SCANNED (256 * KIB)

#define PYTHON_BASICS "json re math datetime collections itertools functools random time typing"

/* Lightest first, since a fork costs in proportion to what its template holds. */
static const struct template_kind kinds[CATALOG_SIZE] = {
    {.name = "python",
     .language = LANGUAGE_PYTHON,
     .preloads = PYTHON_BASICS,
     .signs = "",
     .standing = true},
    {.name = "python-contest",
     .language = LANGUAGE_PYTHON,
     .preloads = PYTHON_BASICS " string heapq bisect copy statistics traceback",
     .signs = "statistics",
     .sign_weight = 1},
    {.name = "python-jinja",
     .language = LANGUAGE_PYTHON,
     .preloads = PYTHON_BASICS " base64 jinja2.sandbox",
     .signs = "jinja2",
     .sign_weight = 2},
    {.name = "python-io",
     .language = LANGUAGE_PYTHON,
     .preloads = PYTHON_BASICS " asyncio requests",
     .signs = "asyncio requests",
     .sign_weight = 2},
    {.name = "python-test",
     .language = LANGUAGE_PYTHON,
     .preloads = PYTHON_BASICS " pytest",
     .signs = "pytest",
     .sign_weight = 2},
    {.name = "python-data",
     .language = LANGUAGE_PYTHON,
     .preloads = PYTHON_BASICS " numpy pandas",
     .signs = "numpy pandas",
     .sign_weight = 3,
     .standing = true},
    {.name = "python-plot",
     .language = LANGUAGE_PYTHON,
     .preloads = PYTHON_BASICS " numpy pandas matplotlib.pyplot",
     .signs = "numpy pandas matplotlib",
     .sign_weight = 3},
    {.name = "node",
     .language = LANGUAGE_JAVASCRIPT,
     .preloads = "fs path os util crypto",
     .signs = "",
     .standing = true},
    {.name = "node-axios",
     .language = LANGUAGE_JAVASCRIPT,
     .preloads = "fs path os util crypto axios",
     .signs = "axios",
     .sign_weight = 1},
};

const char *template_state_name(enum template_state state)
{
    static const char *const names[] = {"idle", "starting", "ready", "unavailable"};
    return names[state];
}

static bool is_standing(const struct catalog_entry *entry)
{
    return entry->kind->standing && entry->catalog->keeps_standing;
}

static void enter(struct catalog_entry *entry, enum template_state state)
{
    entry->state = state;
    entry->changed_ms = clock_ms();
    if (state != TEMPLATE_STARTING)
        entry->catalog->changed(entry->catalog->context, entry);
    if (entry->template && (state == TEMPLATE_IDLE || state == TEMPLATE_UNAVAILABLE)) {
        entry->catalog->host->class->template_release(entry->template);
        entry->template = NULL;
    }
}

static void count_failures(const struct catalog_entry *entry, double amount)
{
    metrics_add(entry->catalog->counters, &template_failures_metric, LABELS(entry->kind->name),
                amount);
}

void catalog_give_up(struct catalog_entry *entry, const char *why)
{
    count_failures(entry, 1);
    if (!span_is(buffer_span(&entry->fault), why))
        log_warning("the template %s is unavailable in the environment %s, so the runs it would "
                    "serve start more slowly: %s",
                    entry->kind->name, entry->catalog->environment->name, why);
    buffer_truncate(&entry->fault, 0);
    buffer_add_text(&entry->fault, why);
    enter(entry, TEMPLATE_UNAVAILABLE);
}

static void on_ready(void *context, struct span modules)
{
    struct catalog_entry *entry = context;
    entry->ever_ready = true;
    buffer_drop(&entry->fault);
    buffer_truncate(&entry->modules, 0);
    buffer_add_span(&entry->modules, modules);
    enter(entry, TEMPLATE_READY);
}

static void start(struct catalog_entry *entry);

static void on_stopped(void *context, const char *why)
{
    struct catalog_entry *entry = context;
    bool was_ready = entry->state == TEMPLATE_READY;
    bool keeps_stopping = entry->stopped_ms > 0 && clock_ms() - entry->stopped_ms < RETRY_AFTER_MS;
    if (was_ready)
        entry->stopped_ms = clock_ms();
    if (!was_ready || keeps_stopping) {
        catalog_give_up(entry, why);
        return;
    }
    count_failures(entry, 1);
    log_warning("the template %s stopped", entry->kind->name);
    enter(entry, TEMPLATE_IDLE);
    if (is_standing(entry))
        start(entry);
}

static void write_arguments(const struct catalog_entry *entry, struct buffer *arguments)
{
    enum language language = entry->kind->language;
    buffer_add_entry(arguments, entry->catalog->environment->interpreters[language]);
    bool forks = !entry->catalog->host->class->boots;
    if (language == LANGUAGE_JAVASCRIPT && forks) {
        /* Each fork restarts every thread, and finds V8's generator by this seed to replace it. */
        uint32_t seed = 0;
        random_fill(&seed, sizeof seed);
        buffer_printf(arguments, "--v8-pool-size=1%c--random-seed=%u%c", 0, seed >> 1 | 1U << 30,
                      0);
        /* Its collection falls due once the template is idle, and every fork would then run it. */
        buffer_add_entry(arguments, "--no-memory-reducer");
        buffer_add_entry(arguments, NODE_CONTEXT_OPTION);
    }
    buffer_add_entry(arguments, languages[language].runtime);
    buffer_add_entry(arguments, forks ? "--template" : "--standby");
    struct span preloads = span_of(entry->kind->preloads);
    for (struct span module; span_split(&preloads, ' ', &module);)
        buffer_printf(arguments, "%.*s%c", (int)module.size, module.data, 0);
    buffer_add_span(arguments, buffer_span(&entry->catalog->environment->preloads[language]));
}

static void start(struct catalog_entry *entry)
{
    const struct catalog *catalog = entry->catalog;
    if (entry->state != TEMPLATE_IDLE || !catalog->environment->interpreters[entry->kind->language])
        return;
    AUTO(buffer_drop) struct buffer arguments = {0};
    count_failures(entry, 0);
    write_arguments(entry, &arguments);
    struct template_events events = {.ready = on_ready, .stopped = on_stopped, .context = entry};
    struct error err;
    if (catalog->host->class->template_start(catalog->host->realm, buffer_span(&arguments),
                                             buffer_span(&catalog->environment->variables),
                                             catalog->usual_shapes[entry->kind->language], events,
                                             &entry->template, &err) < 0)
        catalog_give_up(entry, err.text);
    else
        enter(entry, TEMPLATE_STARTING);
}

void catalog_init(struct catalog *catalog)
{
    for (size_t i = 0; i < CATALOG_SIZE; i++)
        catalog->entries[i] = (struct catalog_entry){.catalog = catalog, .kind = &kinds[i]};
}

void catalog_start_standing(struct catalog *catalog)
{
    for (size_t i = 0; i < CATALOG_SIZE; i++)
        if (is_standing(&catalog->entries[i]))
            start(&catalog->entries[i]);
}

void catalog_tidy(struct catalog *catalog)
{
    double now = clock_ms();
    for (struct catalog_entry *entry = catalog->entries; entry < catalog->entries + CATALOG_SIZE;
         entry++) {
        if (entry->state == TEMPLATE_STARTING && now - entry->changed_ms > START_TIMEOUT_MS)
            catalog_give_up(entry, "it did not start within a minute");
        else if ((entry->state == TEMPLATE_UNAVAILABLE &&
                  now - entry->changed_ms > RETRY_AFTER_MS) ||
                 (entry->state == TEMPLATE_READY && !is_standing(entry) &&
                  now - entry->used_ms > IDLE_TIMEOUT_MS))
            enter(entry, TEMPLATE_IDLE);
        /* One that has never worked probably lacks a package, and waits until a run asks for it. */
        if (is_standing(entry) && entry->ever_ready)
            start(entry);
    }
}

void catalog_stop(struct catalog *catalog)
{
    for (struct catalog_entry *entry = catalog->entries; entry < catalog->entries + CATALOG_SIZE;
         entry++) {
        enter(entry, TEMPLATE_IDLE);
        buffer_drop(&entry->modules);
        buffer_drop(&entry->fault);
    }
}

static bool is_name_character(char character)
{
    return isalnum((unsigned char)character) || character == '_';
}

/* A guess, which costs only time when it is wrong. */
static bool imports(struct span code, struct span module)
{
    const char *end = code.data + code.size;
    for (const char *at = code.data;
         (at = memmem(at, (size_t)(end - at), module.data, module.size)); at += module.size) {
        if ((at > code.data && is_name_character(at[-1])) ||
            (at + module.size < end && is_name_character(at[module.size])))
            continue;
        const char *line = at;
        while (line > code.data && line[-1] != '\n' && at - line < 200)
            line--;
        struct span before = {line, (size_t)(at - line)};
        if (span_contains(before, "import") || span_contains(before, "from ") ||
            span_contains(before, "require"))
            return true;
    }
    return false;
}

void catalog_score(const struct run_request *request, unsigned scores[CATALOG_SIZE])
{
    struct span code = buffer_span(&request->code);
    code.size = code.size < MAX_SCANNED ? code.size : MAX_SCANNED;
    for (size_t i = 0; i < CATALOG_SIZE; i++) {
        scores[i] = 0;
        struct span signs = span_of(kinds[i].language == request->language ? kinds[i].signs : "");
        for (struct span sign; span_split(&signs, ' ', &sign);)
            scores[i] += imports(code, sign) ? kinds[i].sign_weight : 0;
    }
}

struct catalog_entry *catalog_choose(struct catalog *catalog, enum language language,
                                     const unsigned scores[CATALOG_SIZE])
{
    for (;;) {
        size_t best = CATALOG_SIZE;
        for (size_t i = 0; i < CATALOG_SIZE; i++)
            if (kinds[i].language == language &&
                catalog->entries[i].state != TEMPLATE_UNAVAILABLE &&
                (scores[i] > 0 || !kinds[i].signs[0]) &&
                (best == CATALOG_SIZE || scores[i] > scores[best]))
                best = i;
        if (best == CATALOG_SIZE)
            return NULL;
        struct catalog_entry *entry = &catalog->entries[best];
        entry->used_ms = clock_ms();
        start(entry);
        if (entry->state != TEMPLATE_UNAVAILABLE)
            return entry;
    }
}
