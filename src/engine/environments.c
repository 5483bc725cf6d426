#include "engine/environments.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/memory.h"

#define IDLE_TIMEOUT_MS 600e3
#define NAMES_IN_ERROR 10

static bool is_default(const char *name)
{
    return strcmp(name, DEFAULT_ENVIRONMENT) == 0;
}

/* Where the record is, or would go. */
static size_t place_of(const struct environments *all, const char *name, bool *found)
{
    size_t place = 0;
    while (place < all->record_count && strcmp(all->records[place].name, name) < 0)
        place++;
    *found = place < all->record_count && strcmp(all->records[place].name, name) == 0;
    return place;
}

static void insert(struct environments *all, struct record *record)
{
    bool found = false;
    size_t place = place_of(all, record->name, &found);
    if (found) {
        record_drop(&all->records[place]);
    } else {
        APPEND(all->records, all->record_count) = (struct record){0};
        memmove(&all->records[place + 1], &all->records[place],
                (all->record_count - 1 - place) * sizeof *all->records);
    }
    all->records[place] = *record;
    *record = (struct record){0};
}

static void insert_bare_default(struct environments *all)
{
    insert(all, &(struct record){.name = span_copy(span_of(DEFAULT_ENVIRONMENT))});
}

static void drop_records(struct environments *all)
{
    while (all->record_count > 0)
        record_drop(&all->records[--all->record_count]);
    free(all->records);
    all->records = NULL;
    buffer_drop(&all->unreadable);
}

void environments_load(struct environments *all)
{
    AUTO(buffer_drop) struct buffer listing = {0};
    drop_records(all);
    insert_bare_default(all);
    folder_list(all->sources.store.shelves[SHELF_ENVIRONMENTS], &listing);
    struct span files = buffer_span(&listing);
    for (struct span file; span_split(&files, '\0', &file);) {
        AUTO(record_drop) struct record record = {0};
        struct error err;
        if (!span_ends_with_any_case(file, ".json"))
            continue;
        if (store_read_record(&all->sources.store, file.data, &record, &err) == 0) {
            insert(all, &record);
        } else {
            log_warning("the environment in %s is left alone and cannot be used: %s", file.data,
                        err.text);
            buffer_add_entry(&all->unreadable, file.data);
        }
    }
}

static void close_supply(struct environments *all, struct supply *supply)
{
    all->has_garbage |= supply->retired && supply->environment.folders.size > 0;
    TAILQ_REMOVE(&all->supplies, supply, entry);
    supply_close(supply);
}

void environments_drop(struct environments *all)
{
    for (struct supply *next, *supply = TAILQ_FIRST(&all->supplies); supply; supply = next) {
        next = TAILQ_NEXT(supply, entry);
        close_supply(all, supply);
    }
    drop_records(all);
    for (enum language language = 0; language < LANGUAGE_COUNT; language++)
        interpreter_drop(&all->sources.usual[language]);
    store_drop(&all->sources.store);
}

int environments_find(const struct environments *all, const char *name, const struct record **out,
                      struct error *err)
{
    bool found = false;
    size_t place = place_of(all, name, &found);
    if (found) {
        *out = &all->records[place];
        return 0;
    }
    AUTO(buffer_drop) struct buffer names = {0};
    for (size_t i = 0; i < all->record_count && i <= NAMES_IN_ERROR; i++)
        buffer_printf(&names, "%s%.30s", i ? ", " : "",
                      i < NAMES_IN_ERROR ? all->records[i].name : "...");
    return error_set(
        err, ENOENT,
        "there is no environment \"%.63s\"; `hutch env create` makes one, and there is: %s", name,
        buffer_text(&names));
}

struct offer *environments_choose_isolation(struct environments *all, const char *name,
                                            enum isolation_kind kind, unsigned needs,
                                            struct error *err)
{
    bool found = false;
    size_t place = place_of(all, name, &found);
    if (found && all->records[place].image.layers.size > 0)
        needs |= ABILITY_IMAGES;
    return isolations_choose(&all->terms.isolations, kind, needs, err);
}

void environments_describe(const struct environments *all, const struct record *record,
                           struct buffer *out)
{
    const char *interpreters[LANGUAGE_COUNT];
    for (enum language language = 0; language < LANGUAGE_COUNT; language++)
        interpreters[language] = environment_base_interpreter(&all->sources, record, language);
    record_describe(out, record, interpreters);
}

struct supply *environments_current(const struct environments *all, const struct offer *offer,
                                    const char *name)
{
    struct supply *supply = TAILQ_FIRST(&all->supplies);
    while (supply && (supply->retired || supply->offer != offer ||
                      strcmp(supply->environment.name, name) != 0))
        supply = TAILQ_NEXT(supply, entry);
    return supply;
}

/* The default environment is always ready under the usual isolation. */
static bool is_standing(const struct environments *all, const struct offer *offer, const char *name)
{
    return is_default(name) && offer->kind == all->terms.isolations.usual;
}

static void retire_supply(struct environments *all, struct offer *offer, const char *name)
{
    struct supply *old = environments_current(all, offer, name);
    if (!old)
        return;
    bool was_healthy = supply_is_healthy(old);
    supply_retire(old);
    struct error err;
    bool standing = is_standing(all, offer, name);
    struct supply *successor = standing ? environments_supply(all, offer, name, &err) : NULL;
    if (successor)
        successor->presumed_healthy = was_healthy;
    else if (standing)
        log_error("cannot start the environment %s: %s", name, err.text);
}

static void retire_supplies(struct environments *all, const char *name)
{
    for (enum isolation_kind kind = ISOLATION_NATIVE; kind < ISOLATION_COUNT; kind++)
        retire_supply(all, &all->terms.isolations.offers[kind], name);
    environments_tidy(all);
}

void environments_put(struct environments *all, struct record *record)
{
    AUTO(string_drop) char *name = span_copy(span_of(record->name));
    insert(all, record);
    retire_supplies(all, name);
}

void environments_remove(struct environments *all, const char *name)
{
    bool found = false;
    size_t place = place_of(all, name, &found);
    AUTO(buffer_drop) struct buffer unreadable = buffer_take(&all->unreadable);
    AUTO(string_drop) char *deleted = string_format("%s.json", name);
    struct span files = buffer_span(&unreadable);
    for (struct span file; span_split(&files, '\0', &file);)
        if (!span_is(file, deleted))
            buffer_add_entry(&all->unreadable, file.data);
    if (is_default(name)) {
        insert_bare_default(all);
    } else if (found) {
        record_drop(&all->records[place]);
        memmove(&all->records[place], &all->records[place + 1],
                (--all->record_count - place) * sizeof *all->records);
    }
    retire_supplies(all, name);
}

static bool is_spare(const struct environments *all, const struct supply *supply)
{
    return supply->holders == 0 &&
           (supply->retired || !is_standing(all, supply->offer, supply->environment.name));
}

static void make_room(struct environments *all)
{
    struct supply *stalest = NULL;
    size_t count = 0;
    for (struct supply *supply = TAILQ_FIRST(&all->supplies); supply;
         supply = TAILQ_NEXT(supply, entry), count++)
        if (is_spare(all, supply) && (!stalest || supply->used_ms < stalest->used_ms))
            stalest = supply;
    if (count >= MAX_REALMS && stalest)
        close_supply(all, stalest);
}

static struct supply *open_supply(struct environments *all, struct offer *offer,
                                  struct environment *environment, enum supply_style style,
                                  struct error *err)
{
    make_room(all);
    struct supply *supply = supply_open(&all->terms, offer, environment, style, err);
    if (supply)
        TAILQ_INSERT_TAIL(&all->supplies, supply, entry);
    return supply;
}

static void warn_of_stale_packages(const struct environments *all, const struct record *record)
{
    for (enum language language = 0; language < LANGUAGE_COUNT; language++) {
        const struct packages *packages = &record->packages[language];
        const char *program = environment_base_interpreter(&all->sources, record, language);
        if (packages->folder && program && strcmp(program, packages->interpreter) != 0)
            log_warning("the %s packages of the environment %s were installed for %s, not %s, and "
                        "are left out; `hutch env add %s` installs them again",
                        languages[language].installer, record->name, packages->interpreter, program,
                        record->name);
    }
}

struct supply *environments_supply(struct environments *all, struct offer *offer, const char *name,
                                   struct error *err)
{
    struct supply *supply = environments_current(all, offer, name);
    const struct record *record = NULL;
    if (supply || environments_find(all, name, &record, err) < 0 || !record)
        return supply;
    warn_of_stale_packages(all, record);
    struct environment environment = environment_make(&all->sources, record, NULL);
    return open_supply(all, offer, &environment,
                       is_standing(all, offer, name) ? SUPPLY_STANDING : SUPPLY_ON_DEMAND, err);
}

struct supply *environments_open_private(struct environments *all, struct offer *offer,
                                         struct environment *environment, struct error *err)
{
    struct supply *supply = open_supply(all, offer, environment, SUPPLY_BARE, err);
    if (supply) {
        supply->retired = true;
        supply->holders = 1;
    }
    return supply;
}

void environments_tidy(struct environments *all)
{
    for (struct supply *next, *supply = TAILQ_FIRST(&all->supplies); supply; supply = next) {
        next = TAILQ_NEXT(supply, entry);
        if (is_spare(all, supply) &&
            (supply->retired || supply->broken || clock_ms() - supply->used_ms > IDLE_TIMEOUT_MS))
            close_supply(all, supply);
    }
}

static bool is_needed(const struct environments *all, enum shelf shelf, const char *name)
{
    for (const struct record *record = all->records; record < all->records + all->record_count;
         record++) {
        if (shelf == SHELF_LAYERS && span_has_entry(buffer_span(&record->image.layers), name))
            return true;
        for (enum language language = 0; language < LANGUAGE_COUNT; language++)
            if (shelf == SHELF_PACKAGES &&
                span_is(span_of(record->packages[language].folder), name))
                return true;
    }
    for (const struct supply *supply = TAILQ_FIRST(&all->supplies); supply;
         supply = TAILQ_NEXT(supply, entry))
        if (environment_uses(&supply->environment, shelf, name))
            return true;
    return all->unreadable.size > 0;
}

void environments_list_needs(const struct environments *all, enum shelf shelf, struct buffer *names)
{
    AUTO(buffer_drop) struct buffer listing = {0};
    AUTO(buffer_drop) struct buffer pinned = {0};
    struct error err;
    folder_list(all->sources.store.shelves[shelf], &listing);
    bool unknown = listing.size > 0 && all->list_pinned(all->context, &pinned, &err) < 0;
    if (unknown)
        log_warning("nothing is deleted from the store's %s: %s", shelf_names[shelf], err.text);
    /* A name is long and random, so finding it in the text is enough. */
    struct span rest = buffer_span(&listing);
    for (struct span name; span_split(&rest, '\0', &name);)
        if (unknown || span_contains(buffer_span(&pinned), name.data) ||
            is_needed(all, shelf, name.data))
            buffer_add_entry(names, name.data);
}
