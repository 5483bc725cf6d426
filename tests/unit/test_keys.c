/* The rate of a key's requests, and the order in which keys' runs get their turns. */
#include "unit.h"

#include "engine/lanes.h"

#define KEY_COUNT 4
#define RUN_COUNT 64

/* The lanes never look inside one. */
struct run {
    struct place place;
    struct key *key; /* NULL while the slot is free */
    struct lanes *lanes;
    bool is_running;
    unsigned number;
};

static struct keys *open_keys(void)
{
    struct keys *keys = NULL;
    struct error err;
    assert_int_equal(keys_open(NULL, -1, (struct span){0}, &keys, &err), 0);
    return keys;
}

static struct key *add_key(struct keys *keys, const char *name, const char *terms)
{
    struct key *key = NULL;
    struct error err;
    assert_int_equal(keys_add(keys, span_of(name), span_of(terms), &key, &err), 0);
    return key;
}

TEST(a_minutes_worth_may_come_at_once_and_then_they_are_paced)
{
    AUTO(keys_drop) struct keys *keys = open_keys();
    struct key *key = add_key(keys, "a", "{\"quotas\":{\"requests_per_minute\":30}}");
    for (int i = 0; i < 30; i++)
        assert_true(key_count_request(key, 1e6) == 0);
    assert_float_equal(key_count_request(key, 1e6), 2, 1e-6);
    assert_float_equal(key_count_request(key, 1e6 + 1500), 0.5, 1e-6);
    assert_true(key_count_request(key, 1e6 + 2000) == 0);
    unsigned passed = 0;
    for (int i = 0; i < 100; i++)
        passed += key_count_request(key, 1e9) == 0;
    assert_int_equal(passed, 30);
}

TEST(only_the_latest_secret_finds_a_key)
{
    AUTO(keys_drop) struct keys *keys = open_keys();
    AUTO(buffer_drop) struct buffer first = {0};
    AUTO(buffer_drop) struct buffer second = {0};
    struct key *key = add_key(keys, "a", "{}");
    key_issue_secret(key, &first);
    key_issue_secret(key, &second);
    assert_ptr_equal(keys_find_by_secret(keys, buffer_span(&second)), key);
    assert_null(keys_find_by_secret(keys, buffer_span(&first)));
    assert_null(keys_find_by_secret(keys, span_of(key->hash)));
    key_revoke(key);
    assert_null(keys_find_by_secret(keys, buffer_span(&second)));
    assert_null(keys_find_by_secret(keys, span_of("")));
}

static bool start(struct run *run)
{
    lanes_leave(run->lanes, &run->place, true);
    run->is_running = true;
    run->key->used[TALLY_RUNS]++;
    return true;
}

static void toggle(struct run *run, struct lanes *lanes, struct key *key, unsigned number)
{
    if (!run->key) {
        *run = (struct run){.key = key, .lanes = lanes, .number = number};
        lanes_join(lanes, key, &run->place, run);
        return;
    }
    if (run->is_running)
        run->key->used[TALLY_RUNS]--;
    else
        lanes_leave(lanes, &run->place, false);
    run->key = NULL;
}

static unsigned count_running(const struct run *runs)
{
    unsigned count = 0;
    for (size_t i = 0; i < RUN_COUNT; i++)
        count += runs[i].key && runs[i].is_running;
    return count;
}

/* `before` is how they were until the lanes were served. */
static void check_fairness(const struct run *before, const struct run *runs, unsigned concurrency)
{
    unsigned running = count_running(runs);
    assert_in_range(running, 0, concurrency + spare_turns(concurrency));
    for (const struct run *waiting = runs; waiting < runs + RUN_COUNT; waiting++) {
        if (!waiting->key || waiting->is_running)
            continue;
        uint64_t own = waiting->key->used[TALLY_RUNS];
        bool is_at_quota = own == waiting->key->terms.quotas[TALLY_RUNS];
        assert_in_range(own, 0, waiting->key->terms.quotas[TALLY_RUNS]);
        assert_true(is_at_quota || running >= concurrency + (own ? 0 : spare_turns(concurrency)));
        for (size_t i = 0; i < RUN_COUNT; i++) {
            if (!runs[i].key || !runs[i].is_running || before[i].is_running)
                continue;
            assert_true(runs[i].key != waiting->key || runs[i].number < waiting->number);
            assert_true(is_at_quota || runs[i].key->used[TALLY_RUNS] <= own + 1);
        }
    }
}

TEST(no_turn_is_wasted_or_given_to_a_key_that_has_more)
{
    uint64_t seed = 7;
    for (unsigned concurrency = 1; concurrency <= 12; concurrency++) {
        AUTO(keys_drop) struct keys *keys = open_keys();
        struct key *owners[KEY_COUNT] = {keys_default(keys), add_key(keys, "a", "{}"),
                                         add_key(keys, "b", "{}"),
                                         add_key(keys, "c", "{\"quotas\":{\"runs\":2}}")};
        struct lanes lanes = TAILQ_HEAD_INITIALIZER(lanes);
        struct run runs[RUN_COUNT] = {0};
        struct run before[RUN_COUNT];
        for (unsigned number = 0; number < 3000; number++) {
            struct key *key = owners[draw(&seed, 1 + draw(&seed, KEY_COUNT))];
            toggle(&runs[draw(&seed, RUN_COUNT)], &lanes, key, number);
            if (draw(&seed, 4) > 0)
                continue;
            memcpy(before, runs, sizeof runs);
            lanes_serve(&lanes, count_running(runs), concurrency, start);
            check_fairness(before, runs, concurrency);
        }
        lanes_drop(&lanes);
    }
}

TEST(a_full_queue_gives_up_the_newest_run_of_the_key_that_has_most)
{
    AUTO(keys_drop) struct keys *keys = open_keys();
    struct key *hog = add_key(keys, "hog", "{}");
    struct key *other = add_key(keys, "other", "{}");
    struct lanes lanes = TAILQ_HEAD_INITIALIZER(lanes);
    struct run runs[5] = {0};
    for (unsigned i = 0; i < 4; i++)
        toggle(&runs[i], &lanes, i < 3 ? hog : other, i);
    assert_ptr_equal(lanes_find_surplus(&lanes, other), &runs[2]);
    assert_null(lanes_find_surplus(&lanes, hog));
    toggle(&runs[4], &lanes, other, 4);
    assert_null(lanes_find_surplus(&lanes, other));
    lanes_drop(&lanes);
}

RUN_TESTS(cmocka_unit_test(a_minutes_worth_may_come_at_once_and_then_they_are_paced),
          cmocka_unit_test(only_the_latest_secret_finds_a_key),
          cmocka_unit_test(no_turn_is_wasted_or_given_to_a_key_that_has_more),
          cmocka_unit_test(a_full_queue_gives_up_the_newest_run_of_the_key_that_has_most))
