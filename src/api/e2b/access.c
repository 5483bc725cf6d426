/* Who may call. A sandbox's tokens are needed even where the server asks for no key. */
#include <string.h>

#include "api/callers.h"
#include "api/e2b/common.h"
#include "api/e2b/wire.h"
#include "api/monitor.h"
#include "base/clock.h"

#define ACCESS_HEADER "X-Access-Token"
#define TRAFFIC_HEADER "E2B-Traffic-Access-Token"

/* A search costs a hash for each sandbox, and anybody may ask for one. */
static const struct rate failed_search_rate = {.count = 30, .window_s = 10};

typedef void refuser(struct http_request *request, struct refusal refusal);

static bool turn_away(struct http_request *request, refuser *refuse, const char *message)
{
    refuse(request, (struct refusal){401, "unauthenticated", message});
    return false;
}

bool e2b_admit_key(struct api *api, struct http_request *request)
{
    struct span key = http_header(request, E2B_KEY_HEADER);
    return api_accept_key(api, request, key.data ? key : api_bearer(request)) ||
           turn_away(request, e2b_refuse,
                     "the API key is missing or wrong; set E2B_API_KEY. The server's "
                     "operator has its HUTCH_API_KEY, or the file api-key of its data folder, "
                     "and can make others with `hutch key create`");
}

static bool shows_token(const struct http_request *request, const struct box *box)
{
    return api_secret_matches(http_header(request, ACCESS_HEADER), box_token(box, TOKEN_FOR_WORK));
}

static bool shows_signature(const struct http_request *request, const struct box *box)
{
    AUTO(buffer_drop) struct buffer expected = {0};
    struct span offered = http_query(request, "signature");
    struct signed_terms terms = {
        .path = http_query(request, "path"),
        .operation = strcmp(http_method(request), "POST") == 0 ? "write" : "read",
        .user = http_query(request, "username"),
        .expiry = http_query(request, "signature_expiration"),
    };
    /* With a colon in the name, other terms could spell the same signed text. */
    if (offered.size == 0 || span_contains(terms.user, ":"))
        return false;
    e2b_write_signature(&expected, &terms, box_token(box, TOKEN_FOR_WORK));
    return api_secret_matches(offered, expected.data);
}

/*
 * By one secret only. A request is looked up again when its body ends, and must not then fall from
 * the sandbox that let it in to another, for which it has an expired signature.
 */
static bool is_target(const struct http_request *request, struct span id, const struct box *box)
{
    return id.data                                     ? span_is(id, box_id(box))
           : http_query(request, "signature").size > 0 ? shows_signature(request, box)
                                                       : shows_token(request, box);
}

struct box *e2b_find_target(struct api *api, const struct http_request *request)
{
    struct boxes *boxes = engine_boxes(api->engine);
    struct span id = http_header(request, E2B_SANDBOX_HEADER);
    const struct key *key = api_key_of(request);
    struct box *box = NULL;
    while ((box = key ? boxes_next(boxes, key, box) : boxes_next_of_any_key(boxes, box)))
        if ((key || !key_is_revoked(box_owner(box))) && is_target(request, id, box))
            break;
    return box;
}

/* Whoever shows a sandbox's token works in it as the key that owns it. */
static bool let_in(struct api *api, struct http_request *request, const struct box *box)
{
    api_accept_on_behalf(api, request, box_owner(box));
    http_note(request, NOTE_SANDBOX, box_id(box));
    return true;
}

/* NULL once it has refused the request. */
static struct box *find_named(struct api *api, struct http_request *request, refuser *refuse)
{
    if (!http_header(request, E2B_SANDBOX_HEADER).data) {
        refuse(request, (struct refusal){400, "invalid_argument",
                                         "send the sandbox's id as " E2B_SANDBOX_HEADER});
        return NULL;
    }
    struct box *box = e2b_find_target(api, request);
    if (!box)
        e2b_refuse_gone(request, E2B_ENDED);
    return box;
}

static bool admit_by_token(struct api *api, struct http_request *request, refuser *refuse)
{
    const struct box *box = find_named(api, request, refuse);
    return box &&
           (shows_token(request, box) ||
            turn_away(request, refuse, "send this sandbox's envdAccessToken as " ACCESS_HEADER)) &&
           let_in(api, request, box);
}

bool e2b_admit_rpc(struct api *api, struct http_request *request)
{
    return admit_by_token(api, request, e2b_refuse_rpc);
}

bool e2b_admit_execution(struct api *api, struct http_request *request)
{
    return admit_by_token(api, request, e2b_refuse_in_text);
}

bool e2b_admit_contexts(struct api *api, struct http_request *request)
{
    const struct box *box = find_named(api, request, e2b_refuse_in_text);
    return box &&
           (shows_token(request, box) ||
            api_secret_matches(http_header(request, TRAFFIC_HEADER),
                               box_token(box, TOKEN_FOR_PORTS)) ||
            turn_away(request, e2b_refuse_in_text,
                      "send this sandbox's trafficAccessToken as " TRAFFIC_HEADER)) &&
           let_in(api, request, box);
}

static bool admit_to_files_of(const struct box *box, struct http_request *request)
{
    struct span expiry = http_query(request, "signature_expiration");
    double expiry_s = 0;
    if (box && shows_token(request, box))
        return true;
    if (!box || !shows_signature(request, box))
        return turn_away(request, e2b_refuse,
                         "the signature or " ACCESS_HEADER " is wrong, or its sandbox has ended");
    return expiry.size == 0 ||
           (span_to_number(expiry, &expiry_s) && expiry_s * 1e6 >= (double)wall_clock_us()) ||
           turn_away(request, e2b_refuse, "the signature is already expired; make another URL");
}

bool e2b_admit_files(struct api *api, struct http_request *request)
{
    if (http_header(request, E2B_SANDBOX_HEADER).data) {
        const struct box *box = find_named(api, request, e2b_refuse);
        return box && admit_to_files_of(box, request) && let_in(api, request, box);
    }
    struct rate_limiter *limiter = &api->e2b.failed_searches;
    double now_ms = clock_ms();
    if (!rate_limiter_allows(limiter, failed_search_rate, http_peer(request), now_ms)) {
        http_ask_to_retry(request, 10);
        e2b_refuse(request, (struct refusal){.status = 429,
                                             .message = "too many wrong signatures have come from "
                                                        "this address; try again in 10 s"});
        return false;
    }
    const struct box *box = e2b_find_target(api, request);
    bool admitted = admit_to_files_of(box, request) && let_in(api, request, box);
    if (admitted)
        rate_limiter_forgive(limiter, http_peer(request), now_ms);
    return admitted;
}
