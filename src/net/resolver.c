#include "net/resolver.h"

#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/work.h"

#define MAX_RUNNING 64
#define MAX_RUNNING_EACH 4
#define MAX_REMEMBERED 64
#define REMEMBER_MS 10e3

/* All that a thread touches. */
struct search {
    struct host_name name;
    struct host_addresses found;
    struct lookup *lookup; /* the loop's alone */
};

struct lookup {
    enum { LOOKUP_WAITING, LOOKUP_RUNNING, LOOKUP_ANSWERED } state;
    struct lookup_pool *pool;
    struct resolver *owner; /* NULL once the sandbox is gone; the thread counts until it ends */
    TAILQ_ENTRY(lookup) in_pool;
    LIST_ENTRY(lookup) in_owner;
    LIST_HEAD(, question) questions;
    struct host_name name;
    struct work *work;
    struct host_addresses addresses;
    double answered_ms;
};

static bool parse_pin(struct span pin, struct host_name *name, struct ip_address *address)
{
    struct span before;
    return span_split(&pin, '=', &before) && host_name_parse(span_trim(before), name) &&
           ip_parse(span_trim(pin), address);
}

int host_pins_check(struct span pins, struct error *err)
{
    for (struct span pin; span_split(&pins, ',', &pin);)
        if (!parse_pin(pin, &(struct host_name){0}, &(struct ip_address){0}))
            return error_set(err, EINVAL,
                             "\"%.*s\" is not NAME=ADDRESS, such as db.example.com=10.0.0.5",
                             SPAN_FORMAT(pin));
    return 0;
}

bool host_pins_find(const char *pins, const char *name, struct host_addresses *out)
{
    *out = (struct host_addresses){0};
    struct span rest = span_of(pins);
    for (struct span pin; out->count < MAX_HOST_ADDRESSES && span_split(&rest, ',', &pin);) {
        struct host_name pinned;
        if (parse_pin(pin, &pinned, &out->items[out->count]) && strcmp(pinned.text, name) == 0)
            out->count++;
    }
    return out->count > 0;
}

/* The families take turns, so that one which leads nowhere costs a single wait. */
static void perform(void *data)
{
    struct search *search = data;
    struct host_addresses *found = &search->found;
    struct addrinfo *list = NULL;
    found->failure =
        getaddrinfo(search->name.text, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &list);
    if (found->failure)
        return;
    const struct addrinfo *next[2] = {list, list};
    for (int turn = 0; (next[0] || next[1]) && found->count < MAX_HOST_ADDRESSES; turn = !turn) {
        while (next[turn] && (next[turn]->ai_family != list->ai_family) != turn)
            next[turn] = next[turn]->ai_next;
        if (!next[turn])
            continue;
        found->count += ip_from_socket(next[turn]->ai_addr, &found->items[found->count]);
        next[turn] = next[turn]->ai_next;
    }
    freeaddrinfo(list);
}

static void disown(struct lookup *lookup)
{
    if (lookup->owner)
        LIST_REMOVE(lookup, in_owner);
    lookup->owner = NULL;
}

static void forget(struct lookup *lookup)
{
    disown(lookup);
    if (lookup->state == LOOKUP_WAITING)
        TAILQ_REMOVE(&lookup->pool->waiting, lookup, in_pool);
    if (lookup->state != LOOKUP_RUNNING)
        free(lookup);
}

static void start_waiting(struct lookup_pool *pool);

static void stop_running(struct lookup *lookup)
{
    work_drop(&lookup->work);
    TAILQ_REMOVE(&lookup->pool->running, lookup, in_pool);
    lookup->pool->running_count--;
    if (lookup->owner)
        lookup->owner->running_count--;
    lookup->state = LOOKUP_ANSWERED;
    lookup->answered_ms = clock_ms();
}

static void on_done(void *data)
{
    const struct search *search = data;
    struct lookup *lookup = search->lookup;
    struct lookup_pool *pool = lookup->pool;
    lookup->addresses = search->found;
    /* Still running, so that nothing which the answers set off can forget it. */
    for (struct question *question; (question = LIST_FIRST(&lookup->questions));) {
        question_cancel(question);
        question->answered(question->context, &lookup->addresses);
    }
    stop_running(lookup);
    if (!lookup->owner)
        free(lookup);
    start_waiting(pool);
}

/* If no thread can be had, the lookup waits for the next chance or for its askers to give up. */
static void start_waiting(struct lookup_pool *pool)
{
    for (struct lookup *next, *lookup = TAILQ_FIRST(&pool->waiting);
         lookup && pool->running_count < MAX_RUNNING; lookup = next) {
        next = TAILQ_NEXT(lookup, in_pool);
        if (lookup->owner->running_count == MAX_RUNNING_EACH)
            continue;
        struct search *search = NEW(struct search);
        *search = (struct search){.name = lookup->name, .lookup = lookup};
        lookup->work = work_start(
            pool->loop, (struct work_task){
                            .perform = perform, .done = on_done, .release = free, .data = search});
        if (!lookup->work)
            return;
        TAILQ_REMOVE(&pool->waiting, lookup, in_pool);
        TAILQ_INSERT_TAIL(&pool->running, lookup, in_pool);
        lookup->state = LOOKUP_RUNNING;
        lookup->owner->running_count++;
        pool->running_count++;
    }
}

void lookup_pool_init(struct lookup_pool *pool, struct event_base *loop)
{
    *pool = (struct lookup_pool){.loop = loop};
    TAILQ_INIT(&pool->waiting);
    TAILQ_INIT(&pool->running);
}

void lookup_pool_drop(struct lookup_pool *pool)
{
    for (struct lookup *next, *lookup = TAILQ_FIRST(&pool->running); lookup; lookup = next) {
        next = TAILQ_NEXT(lookup, in_pool);
        stop_running(lookup);
        free(lookup);
    }
}

void resolver_drop(struct resolver *resolver)
{
    for (struct lookup *next, *lookup = LIST_FIRST(&resolver->lookups); lookup; lookup = next) {
        next = LIST_NEXT(lookup, in_owner);
        forget(lookup);
    }
}

/* Also forgets old answers, and lookups that nobody waits for any more. The newest come first. */
static struct lookup *find(struct resolver *resolver, const char *name)
{
    struct lookup *match = NULL;
    size_t remembered = 0;
    double now_ms = clock_ms();
    for (struct lookup *next, *lookup = LIST_FIRST(&resolver->lookups); lookup; lookup = next) {
        next = LIST_NEXT(lookup, in_owner);
        if (lookup->state == LOOKUP_ANSWERED
                ? ++remembered > MAX_REMEMBERED || now_ms - lookup->answered_ms > REMEMBER_MS
                : lookup->state == LOOKUP_WAITING && LIST_EMPTY(&lookup->questions))
            forget(lookup);
        else if (strcmp(lookup->name.text, name) == 0)
            match = lookup;
    }
    return match;
}

bool resolver_ask(struct resolver *resolver, const struct host_name *name,
                  struct question *question, struct host_addresses *out)
{
    struct lookup *lookup = find(resolver, name->text);
    if (lookup && lookup->state == LOOKUP_ANSWERED) {
        *out = lookup->addresses;
        return true;
    }
    if (!lookup) {
        lookup = NEW(struct lookup);
        *lookup = (struct lookup){.pool = resolver->pool, .owner = resolver, .name = *name};
        LIST_INSERT_HEAD(&resolver->lookups, lookup, in_owner);
        TAILQ_INSERT_TAIL(&resolver->pool->waiting, lookup, in_pool);
        start_waiting(resolver->pool);
    }
    question->lookup = lookup;
    LIST_INSERT_HEAD(&lookup->questions, question, entry);
    return false;
}

void question_cancel(struct question *question)
{
    if (question->lookup)
        LIST_REMOVE(question, entry);
    question->lookup = NULL;
}
