#include "engine/isolations.h"

#include "base/json.h"

static int read_allowed(struct isolations *all, const char *allowed, struct error *err)
{
    struct span rest = span_of(allowed);
    for (struct span name; span_split(&rest, ',', &name);) {
        enum isolation_kind kind = ISOLATION_USUAL;
        if (isolation_find(span_trim(name), &kind, err) < 0)
            return error_context(err, "allowed_isolations");
        all->offers[kind].allowed = true;
    }
    return 0;
}

int isolations_open(struct isolations *all, struct event_base *loop, struct isolation_config config,
                    enum isolation_kind usual, const char *allowed, struct error *err)
{
    all->usual = usual ?: ISOLATION_NATIVE;
    for (enum isolation_kind kind = ISOLATION_NATIVE; kind < ISOLATION_COUNT; kind++)
        all->offers[kind] =
            (struct offer){.kind = kind, .class = isolation_class_of(kind), .allowed = !allowed};
    if (read_allowed(all, allowed, err) < 0 ||
        native_isolation.open(loop, &config, &config.native, err) < 0)
        return error_result(err);
    all->offers[ISOLATION_NATIVE].isolation = config.native;
    for (struct offer *offer = &all->offers[ISOLATION_NATIVE];
         offer < all->offers + ISOLATION_COUNT; offer++)
        if (!offer->allowed)
            (void)error_set(&offer->fault, EPERM, "the setting allowed_isolations leaves it out");
        else if (!offer->isolation)
            (void)offer->class->open(loop, &config, &offer->isolation, &offer->fault);
    return isolations_choose(all, ISOLATION_USUAL, 0, err) ? 0 : error_result(err);
}

void isolations_drop(struct isolations *all)
{
    for (struct offer *offer = all->offers + ISOLATION_COUNT - 1; offer > all->offers; offer--) {
        if (offer->isolation)
            offer->class->close(offer->isolation);
        offer->isolation = NULL;
    }
}

bool offer_is_available(const struct offer *offer)
{
    return offer->allowed && offer->isolation;
}

static void explain_lack(const struct isolations *all, const struct offer *offer,
                         enum ability ability, struct error *err)
{
    AUTO(buffer_drop) struct buffer able = {0};
    for (const struct offer *other = &all->offers[ISOLATION_NATIVE];
         other < all->offers + ISOLATION_COUNT; other++)
        if (other->class->abilities & ability)
            buffer_printf(&able, "%s%s%s", able.size > 0 ? " and " : "", other->class->name,
                          offer_is_available(other) ? "" : " (not available here)");
    (void)error_set(err, EINVAL, "isolation: %s cannot %s; %s can", offer->class->name,
                    ability_phrase(ability), buffer_text(&able));
}

struct offer *isolations_choose(struct isolations *all, enum isolation_kind kind, unsigned needs,
                                struct error *err)
{
    struct offer *offer = &all->offers[kind ?: all->usual];
    unsigned lacking = needs & ~offer->class->abilities;
    if (!offer_is_available(offer))
        (void)error_set(err, EINVAL, "isolation: %s is not available: %s", offer->class->name,
                        offer->fault.text);
    else if (lacking)
        explain_lack(all, offer, lacking & -lacking, err);
    else
        return offer;
    return NULL;
}

void isolations_describe(const struct isolations *all, struct buffer *out)
{
    buffer_add_text(out, "{");
    for (const struct offer *offer = &all->offers[ISOLATION_NATIVE];
         offer < all->offers + ISOLATION_COUNT; offer++) {
        AUTO(buffer_drop) struct buffer abilities = {0};
        for (unsigned ability = 1; ability < ABILITY_ALL; ability <<= 1)
            if (offer->class->abilities & ability)
                buffer_add_entry(&abilities, ability_name(ability));
        bool available = offer_is_available(offer);
        json_write_key(out, offer->class->name);
        buffer_printf(out, "{\"available\":%s", available ? "true" : "false");
        json_write_text_member(out, "fault", available ? NULL : offer->fault.text);
        json_write_entries_member(out, "abilities", buffer_span(&abilities));
        buffer_add_text(out, "}");
    }
    buffer_add_text(out, "}");
}
