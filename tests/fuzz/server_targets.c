/*
 * The whole of `hutch serve`, on a fake isolation. It has a thread of its own only so that it can
 * keep its stack between inputs: the two threads take turns.
 */
#include "base/fd.h"
#include "cli/command.h"
#include "fuzz.h"
#include "script.h"

#include <openssl/crypto.h>
#include <pthread.h>
#include <semaphore.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>

/* What inputs leave behind is cleared so often. */
#define INPUTS_PER_SERVER 50
#define DATA_DIR SCRATCH "/data"
#define TEXT_OF(number) #number
#define PORT_TEXT(port) TEXT_OF(port)

static struct {
    pthread_t thread;
    sem_t asked;
    sem_t answered;
    bool is_up;
    unsigned played;
    const struct span *script; /* NULL stops it */
    bool accepted;
} server;

static void wait_for(sem_t *turn)
{
    while (sem_wait(turn) < 0)
        ;
}

/* The linker calls this in place of the server's loop. */
int __wrap_event_base_dispatch(struct event_base *loop); /* NOLINT */
int __wrap_event_base_dispatch(struct event_base *loop)  /* NOLINT */
{
    server.is_up = true;
    for (;;) {
        (void)sem_post(&server.answered);
        wait_for(&server.asked);
        if (!server.script)
            return 0;
        server.accepted = script_play(loop, *server.script);
    }
}

/* main.c's, which is not linked. */
const char *invocation_option(UNUSED const struct invocation *invocation, UNUSED const char *name)
{
    return NULL;
}

static void *serve(UNUSED void *nothing)
{
    static const char *const settings[][2] = {
        {"listen", "127.0.0.1:" PORT_TEXT(SERVER_PORT)},
        {"model.url", "http://127.0.0.1:" PORT_TEXT(MODEL_PORT) "/v1"},
        {"model", "scripted"},
        {"model.retries", "0"},
        {"api_key", SCRIPT_KEY},
        {"data_dir", DATA_DIR},
        {"pool_size", "1"},
        {"install.network", "off"},
        {"ports.listen", "127.0.0.1:0"},
        {"ragflow.rate_limit", "1000/second"},
    };
    AUTO(setting_texts_drop) struct setting_texts texts = {0};
    struct invocation invocation = {0};
    struct error err;
    for (size_t i = 0; i < COUNT(settings); i++)
        setting_offer(&texts, setting_find(span_of(settings[i][0])), span_of(settings[i][1]),
                      "flag");
    if (settings_load(&texts, &invocation.settings, &err) < 0)
        disprove(err.text, __FILE__, __LINE__);
    (void)serve_commands[0].run(&invocation);
    server.is_up = false;
    (void)sem_post(&server.answered);
    return NULL;
}

static void ask(const struct span *script)
{
    server.script = script;
    (void)sem_post(&server.asked);
    wait_for(&server.answered);
}

static void stop(void)
{
    if (!server.is_up)
        return;
    ask(NULL);
    PROVE(pthread_join(server.thread, NULL) == 0);
}

static bool start(void)
{
    static bool has_started;
    if (!has_started) {
        PROVE(sem_init(&server.asked, 0, 0) == 0 && sem_init(&server.answered, 0, 0) == 0);
        /* OpenSSL must outlast the last server, so its own handler is registered first. */
        PROVE(OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG, NULL) && atexit(stop) == 0);
    }
    has_started = true;
    PROVE(pthread_create(&server.thread, NULL, serve, NULL) == 0);
    wait_for(&server.answered);
    if (!server.is_up)
        PROVE(pthread_join(server.thread, NULL) == 0);
    return server.is_up;
}

static void start_afresh(void)
{
    AUTO(fd_drop) UNUSED int scratch = scratch_renew();
    PROVE(start());
}

static bool fuzz_server(struct span input)
{
    if (server.played++ % INPUTS_PER_SERVER == 0) {
        /* The next server must be able to read whatever this one has stored. */
        if (server.is_up) {
            stop();
            PROVE(start());
            stop();
        }
        start_afresh();
    }
    ask(&input);
    return server.accepted;
}

static void store_row(sqlite3 *ledger, const char *table, struct span record)
{
    AUTO(string_drop) char *text = span_copy(record);
    char *sql = sqlite3_mprintf("INSERT INTO %s (id, owner, record) VALUES ('a', 'default', %Q)",
                                table, text);
    PROVE(record.size == 0 || sqlite3_exec(ledger, sql, NULL, NULL, NULL) == SQLITE_OK);
    sqlite3_free(sql);
}

/* The records of a sandbox, a snapshot and a key, as a server finds them when it starts. */
static bool fuzz_ledger(struct span input)
{
    start_afresh();
    stop();
    sqlite3 *ledger = NULL;
    PROVE(sqlite3_open(DATA_DIR "/sandboxes.db", &ledger) == SQLITE_OK);
    store_row(ledger, "sandboxes", take_part(&input));
    store_row(ledger, "snapshots", take_part(&input));
    scratch_write("data/store/keys/a.json", input);
    (void)sqlite3_close(ledger);
    if (!start())
        return false;
    struct span script =
        span_of("hGET /v1/sandboxes\n~hGET /v1/snapshots\n~hGET /v2/sandboxes\n~hGET /v1/keys");
    ask(&script);
    stop();
    return server.accepted;
}

/* Those that share a function differ in their seeds. */
static const struct target server_targets[] = {
    {"api_runs", fuzz_server},      {"api_sandboxes", fuzz_server},
    {"api_commands", fuzz_server},  {"api_files", fuzz_server},
    {"api_contexts", fuzz_server},  {"api_environments", fuzz_server},
    {"api_models", fuzz_server},    {"api_agents", fuzz_server},
    {"api_plans", fuzz_server},     {"api_mcp", fuzz_server},
    {"api_e2b", fuzz_server},       {"api_rock", fuzz_server},
    {"api_executors", fuzz_server}, {"api_keys", fuzz_server},
    {"ledger", fuzz_ledger},        {0},
};

extern const struct target base_targets[], http_targets[], network_targets[], agent_targets[],
    file_targets[];
const struct target *const target_tables[] = {
    base_targets, http_targets, network_targets, agent_targets, file_targets, server_targets, NULL};
