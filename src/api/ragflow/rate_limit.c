#include "api/ragflow/rate_limit.h"

#include <ctype.h>
#include <string.h>

#include "base/macros.h"

static double take_number(struct span *text, double absent)
{
    struct span digits = {text->data, 0};
    while (digits.size < text->size && isdigit((unsigned char)text->data[digits.size]))
        digits.size++;
    *text = span_trim(span_from(*text, digits.size));
    (void)span_to_number(digits, &absent);
    return absent;
}

bool rate_parse(struct span text, struct rate *out)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"second", 1}, {"minute", 60}, {"hour", 3600}, {"day", 86400}};
    text = span_trim(text);
    double count = take_number(&text, 0);
    size_t joint = span_starts_with(text, "/") ? 1 : span_starts_with(text, "per") ? 3 : 0;
    text = span_trim(span_from(text, joint));
    double multiple = take_number(&text, 1);
    if (span_ends_with_any_case(text, "s"))
        text.size--;
    for (size_t i = 0; i < COUNT(units); i++) {
        if (count > 0 && joint > 0 && multiple > 0 && span_is_any_case(text, units[i].name)) {
            *out = (struct rate){.count = count, .window_s = multiple * units[i].seconds};
            return true;
        }
    }
    return false;
}

static struct rate_client *find_client(struct rate_limiter *limiter, struct span address,
                                       double now_ms)
{
    struct rate_client wanted = {.window_start_ms = now_ms};
    if (address.size > 0)
        memcpy(wanted.address, address.data,
               address.size < sizeof wanted.address ? address.size : sizeof wanted.address);
    struct rate_client *stalest = limiter->clients;
    for (struct rate_client *client = limiter->clients;
         client < limiter->clients + RATE_MAX_CLIENTS; client++) {
        if (client->window_start_ms > 0 &&
            memcmp(client->address, wanted.address, sizeof wanted.address) == 0)
            return client;
        if (client->window_start_ms < stalest->window_start_ms)
            stalest = client;
    }
    *stalest = wanted;
    return stalest;
}

bool rate_limiter_allows(struct rate_limiter *limiter, struct rate rate, struct span address,
                         double now_ms)
{
    if (rate.count <= 0)
        return true;
    struct rate_client *client = find_client(limiter, address, now_ms);
    double window_ms = rate.window_s * 1e3;
    double elapsed = (now_ms - client->window_start_ms) / window_ms;
    if (elapsed >= 1) {
        client->previous = elapsed < 2 ? client->current : 0;
        client->current = 0;
        client->window_start_ms = elapsed < 2 ? client->window_start_ms + window_ms : now_ms;
        elapsed = elapsed < 2 ? elapsed - 1 : 0;
    }
    /* The earlier window counts for the share of it that the sliding one still covers. */
    if (client->previous * (1 - elapsed) + client->current >= rate.count)
        return false;
    client->current++;
    return true;
}

void rate_limiter_forgive(struct rate_limiter *limiter, struct span address, double now_ms)
{
    struct rate_client *client = find_client(limiter, address, now_ms);
    client->current -= client->current >= 1;
}
