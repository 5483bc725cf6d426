#include "cli/settings.h"

#include <ctype.h>
#include <pwd.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "cli/setting_values.h"

enum kind {
    TEXT,
    SECRET,
    SWITCH,
    WHOLE,
    NUMBER,
    CHOICE,
    DURATION,
    SIZE,
    RATE,
    LIMIT,
    POLICY,
    PROXY,
    PINS
};

struct setting {
    char name[40];
    enum kind kind;
    enum limit limit;
    size_t offset;
    const char *usual; /* NULL: unset, or worked out in add_defaults */
    const char *alias; /* the variable that RAGFlow's executor reads */
    const char *choices;
    double least, most;
    const char *help;
};

#define AT(field) .offset = offsetof(struct settings, field)

static const struct setting table[] = {
    {.name = "config", AT(config), .help = "a YAML file of settings"},
    {.name = "listen", AT(listen), .usual = "127.0.0.1:9385", .help = "the address to serve on"},
    {.name = "data_dir",
     AT(data_dir),
     .help = "holds the key, socket and environments [~/.local/share/hutch]"},
    {.name = "url", AT(url), .help = "the server that the other commands use"},
    {.name = "api_key", .kind = SECRET, AT(api.key), .help = "the API key [generated]"},
    {.name = "no_auth", .kind = SWITCH, AT(no_auth), .usual = "false", .help = "ask for no key"},
    {.name = "allowed_hosts",
     AT(api.allowed_hosts),
     .help = "more Host names to answer to, with commas"},
    {.name = "allowed_origins",
     AT(api.allowed_origins),
     .help = "other Origins that may call, with commas"},
    {.name = "max_request_mb",
     .kind = WHOLE,
     AT(max_request_mb),
     .usual = "32",
     .least = 1,
     .most = 512,
     .help = "the largest request body"},
    {.name = "python",
     AT(engine.interpreters[LANGUAGE_PYTHON]),
     .help = "the Python that guests get"},
    {.name = "node",
     AT(engine.interpreters[LANGUAGE_JAVASCRIPT]),
     .help = "the Node that guests get"},
    {.name = "isolation",
     .kind = CHOICE,
     AT(isolation),
     .usual = "native",
     .choices = "native",
     .help = "what enforces the boundary"},
    {.name = "cgroups",
     .kind = CHOICE,
     AT(engine.cgroups),
     .usual = "auto",
     .choices = "auto|require|off",
     .help = "whether limits may be soft"},
    {.name = "image_scratch",
     .kind = CHOICE,
     AT(engine.image_scratch),
     .usual = "auto",
     .choices = "auto|memory|disk",
     .help = "where a run in an image writes"},
    {.name = "cpus",
     .kind = NUMBER,
     AT(engine.cpus),
     .usual = "2",
     .least = 0.05,
     .most = 4096,
     .help = "cores that one run may keep busy"},
    {.name = "pool_size",
     .kind = WHOLE,
     AT(engine.pool_size),
     .usual = "4",
     .least = 1,
     .most = 128,
     .alias = "SANDBOX_EXECUTOR_MANAGER_POOL_SIZE",
     .help = "sandboxes kept ready for each language"},
    {.name = "concurrency",
     .kind = WHOLE,
     AT(engine.concurrency),
     .least = 1,
     .most = 1024,
     .help = "runs at once [4 a core, 16 or more]"},
    {.name = "queue_size",
     .kind = WHOLE,
     AT(engine.queue_size),
     .usual = "1024",
     .most = 65536,
     .help = "runs that may wait"},
    {.name = "queue_timeout_s",
     .kind = NUMBER,
     AT(engine.queue_timeout_s),
     .usual = "300",
     .least = 0.1,
     .most = 86400,
     .help = "how long each may wait"},
    {.name = "network",
     .kind = POLICY,
     AT(engine.network),
     .usual = "off",
     .help = "what guests may reach: off, public, or hosts with commas"},
    {.name = "network.proxy",
     .kind = PROXY,
     AT(engine.upstream.proxy),
     .help = "an HTTP proxy to go through, or off [https_proxy]"},
    {.name = "network.no_proxy",
     AT(engine.upstream.no_proxy),
     .help = "hosts to reach without it [no_proxy]"},
    {.name = "network.hosts",
     .kind = PINS,
     AT(engine.upstream.pins),
     .help = "NAME=ADDRESS pins, with commas"},
    {.name = "network.ca_file", AT(engine.ca_file), .help = "more CAs for guests to trust, as PEM"},
    {.name = "ports.listen",
     AT(api.ports.listen),
     .help = "where sandboxes' ports are served, or off [a free port]"},
    {.name = "ports.domain",
     AT(api.ports.domain),
     .usual = "localhost",
     .help = "they are named PORT-ID.DOMAIN"},
    {.name = "install.network",
     .kind = POLICY,
     AT(engine.install.network),
     .usual = "public",
     .help = "what installers may reach, besides their index"},
    {.name = "install.timeout_s",
     .kind = NUMBER,
     AT(engine.install.timeout_s),
     .usual = "3600",
     .least = 0.1,
     .most = 86400,
     .help = "wall time of each step of an installation"},
    {.name = "install.memory_mb",
     .kind = WHOLE,
     AT(engine.install.memory_mb),
     .usual = "4096",
     .least = 64,
     .most = 1048576,
     .help = "its memory"},
    {.name = "install.disk_mb",
     .kind = WHOLE,
     AT(engine.install.disk_mb),
     .usual = "65536",
     .least = 1,
     .most = 16777216,
     .help = "the most that it may unpack or install"},
    {.name = "sandboxes.memory_mb",
     .kind = NUMBER,
     AT(engine.sandboxes.limits.value[LIMIT_MEMORY_MB]),
     .usual = "2048",
     .least = 16,
     .most = 1048576,
     .help = "a long-lived sandbox's, within max_limits"},
    {.name = "sandboxes.processes",
     .kind = NUMBER,
     AT(engine.sandboxes.limits.value[LIMIT_PROCESSES]),
     .usual = "512",
     .least = 1,
     .most = 32768,
     .help = "likewise"},
    {.name = "sandboxes.disk_mb",
     .kind = NUMBER,
     AT(engine.sandboxes.limits.value[LIMIT_DISK_MB]),
     .usual = "10240",
     .least = 1,
     .most = 1048576,
     .help = "its files"},
    {.name = "sandboxes.max_disk_mb",
     .kind = NUMBER,
     AT(engine.sandboxes.ceilings.value[LIMIT_DISK_MB]),
     .usual = "65536",
     .least = 1,
     .most = 1048576,
     .help = "the most that a request may ask for"},
    {.name = "sandboxes.ttl_s",
     .kind = NUMBER,
     AT(engine.sandboxes.ttl_s),
     .usual = "3600",
     .least = 0.1,
     .most = 1e9,
     .help = "how long it lasts unless it is extended"},
    {.name = "sandboxes.max_ttl_s",
     .kind = NUMBER,
     AT(engine.sandboxes.max_ttl_s),
     .usual = "2592000",
     .least = 0.1,
     .most = 1e9,
     .help = "the most that a request may ask for"},
    {.name = "sandboxes.max_count",
     .kind = WHOLE,
     AT(engine.sandboxes.max_count),
     .usual = "2048",
     .most = 3000,
     .help = "how many there may be"},
    {.name = "sandboxes.mounts",
     AT(engine.sandboxes.mounts),
     .help = "folders that they may mount, as NAME=/PATH[:rw]"},
    {.name = "ragflow.reply",
     .kind = CHOICE,
     AT(api.ragflow.reply),
     .usual = "result",
     .choices = "result|literal|text",
     .help = "for 0.25 on, 0.20-0.24, or 0.19"},
    {.name = "ragflow.token",
     .kind = SECRET,
     AT(api.ragflow.token),
     .alias = "SANDBOX_EXECUTOR_MANAGER_API_TOKEN",
     .help = "RAGFlow's token for /run"},
    {.name = "ragflow.allow_unauthenticated",
     .kind = SWITCH,
     AT(api.ragflow.allow_unauthenticated),
     .usual = "false",
     .alias = "SANDBOX_EXECUTOR_MANAGER_ALLOW_UNAUTHENTICATED",
     .help = "open /run while no token is set"},
    {.name = "ragflow.timeout",
     .kind = DURATION,
     AT(api.ragflow.timeout_s),
     .usual = "10s",
     .alias = "SANDBOX_TIMEOUT",
     .help = "wall time of RAGFlow's runs"},
    {.name = "ragflow.memory",
     .kind = SIZE,
     AT(api.ragflow.memory_mb),
     .usual = "256m",
     .alias = "SANDBOX_MAX_MEMORY",
     .help = "memory of RAGFlow's runs"},
    {.name = "ragflow.environment",
     AT(api.ragflow.environment),
     .usual = "default",
     .help = "the environment of RAGFlow's runs"},
    {.name = "ragflow.network",
     .kind = POLICY,
     AT(api.ragflow.network),
     .alias = "SANDBOX_CONTAINER_NETWORK",
     .help = "what RAGFlow's runs may reach [as network]"},
    {.name = "ragflow.rate_limit",
     .kind = RATE,
     AT(api.ragflow.rate_limit),
     .alias = "SANDBOX_RUN_RATE_LIMIT",
     .help = "runs for each client, as 120/minute"},
    {.name = "ragflow.preauth_rate_limit",
     .kind = RATE,
     AT(api.ragflow.preauth_rate_limit),
     .alias = "SANDBOX_RUN_PREAUTH_RATE_LIMIT",
     .help = "the same, counted before the token"},
};

/* After the table come each limit's default, then each limit's ceiling. */
enum {
    FIRST_LIMIT = COUNT(table),
    FIRST_CEILING = FIRST_LIMIT + LIMIT_COUNT,
    SETTING_COUNT = FIRST_CEILING + LIMIT_COUNT
};
_Static_assert(SETTING_COUNT <= MAX_SETTINGS, "raise MAX_SETTINGS");

static struct setting setting_at(int index)
{
    if (index < FIRST_LIMIT)
        return table[index];
    bool ceiling = index >= FIRST_CEILING;
    struct setting setting = {
        .kind = LIMIT, .limit = (enum limit)(index - (ceiling ? FIRST_CEILING : FIRST_LIMIT))};
    setting.offset = (ceiling ? offsetof(struct settings, engine.ceilings)
                              : offsetof(struct settings, engine.limits)) +
                     setting.limit * sizeof(double);
    (void)snprintf(setting.name, sizeof setting.name, "%slimits.%s", ceiling ? "max_" : "",
                   limit_rules[setting.limit].name);
    return setting;
}

struct spelling {
    char text[48];
};

static struct spelling flag_of(const struct setting *setting)
{
    struct spelling flag = {0};
    for (size_t i = 0; setting->name[i]; i++)
        flag.text[i] = (char)(isalnum((unsigned char)setting->name[i]) ? setting->name[i] : '-');
    return flag;
}

static struct spelling variable_of(const struct setting *setting)
{
    struct spelling variable = {"HUTCH_"};
    for (size_t i = 0; setting->name[i]; i++)
        variable.text[6 + i] =
            (char)(setting->name[i] == '.' ? '_' : toupper((unsigned char)setting->name[i]));
    return variable;
}

int setting_find(struct span name)
{
    if (span_is(name, "network.allow"))
        name = span_of("network");
    for (int index = 0; index < SETTING_COUNT; index++)
        if (span_is(name, setting_at(index).name))
            return index;
    return -1;
}

/* A secret has no flag, since any user can read a command line. */
static bool is_secret(const struct setting *setting)
{
    return setting->kind == SECRET || setting->kind == PROXY;
}

int setting_find_flag(struct span flag)
{
    for (int index = 0; index < SETTING_COUNT; index++) {
        struct setting setting = setting_at(index);
        if (!is_secret(&setting) && span_is(flag, flag_of(&setting).text))
            return index;
    }
    return -1;
}

bool setting_is_switch(int index)
{
    return setting_at(index).kind == SWITCH;
}

bool setting_lists_hosts(int index)
{
    return setting_at(index).kind == POLICY;
}

/* Compose passes an unset variable as an empty one, so empty counts as unset. */
void setting_offer(struct setting_texts *texts, int index, struct span text, const char *source)
{
    text = span_trim(text);
    if (texts->text[index] || text.size == 0)
        return;
    texts->text[index] = span_copy(text);
    texts->source[index] = span_copy(span_of(source));
}

static void offer_default(struct setting_texts *texts, const char *name, char *owned_text)
{
    AUTO(string_drop) char *text = owned_text;
    setting_offer(texts, setting_find(span_of(name)), span_of(text), name);
}

static char *usual_data_dir(void)
{
    const char *data_home = getenv("XDG_DATA_HOME");
    const char *home = getenv("HOME");
    if (data_home && data_home[0] == '/')
        return string_format("%s/hutch", data_home);
    const struct passwd *account = home && home[0] ? NULL : getpwuid(geteuid());
    home = account ? account->pw_dir : home;
    return home && home[0] ? string_format("%s/.local/share/hutch", home) : NULL;
}

static void add_defaults(struct setting_texts *texts)
{
    /* For RAGFlow's executor the pool's size is also the number of runs at once, in each language.
     */
    int pool = setting_find(span_of("pool_size"));
    long concurrency = 4 * sysconf(_SC_NPROCESSORS_ONLN);
    concurrency = concurrency < 16 ? 16 : concurrency > 1024 ? 1024 : concurrency;
    if (texts->source[pool] && strcmp(texts->source[pool], table[pool].alias) == 0)
        concurrency = 2 * (strtol(texts->text[pool], NULL, 10) & 0xFFFF);
    offer_default(texts, "concurrency", string_format("%ld", concurrency));
    offer_default(texts, "data_dir", usual_data_dir());
    for (int index = 0; index < FIRST_LIMIT; index++)
        setting_offer(texts, index, span_of(table[index].usual), table[index].name);
}

static int parse_whole(const struct setting *setting, struct span text, unsigned *out,
                       struct error *err)
{
    double number = 0;
    if (parse_number(text, setting->least, setting->most, &number, err) < 0)
        return error_result(err);
    *out = (unsigned)number;
    return *out == number
               ? 0
               : error_set(err, EINVAL, "must be a whole number, not \"%.*s\"", SPAN_FORMAT(text));
}

static int parse(const struct setting *setting, struct span text, void *field, struct error *err)
{
    switch (setting->kind) {
    case TEXT:
    case SECRET:
        *(const char **)field = text.data;
        return 0;
    case SWITCH:
        return parse_switch(text, field, err);
    case WHOLE:
        return parse_whole(setting, text, field, err);
    case NUMBER:
        return parse_number(text, setting->least, setting->most, field, err);
    case CHOICE:
        return parse_choice(text, setting->choices, field, err);
    case DURATION:
        return parse_duration(text, field, err);
    case SIZE:
        return parse_size(text, field, err);
    case RATE:
        return rate_parse(text, field)
                   ? 0
                   : error_set(err, EINVAL, "must be a rate such as 120/minute, not \"%.*s\"",
                               SPAN_FORMAT(text));
    case LIMIT:
        return limit_parse(setting->limit, text, field, err);
    case POLICY:
        return 0; /* see read_policies */
    case PROXY:
        return proxy_parse(text, field, err);
    case PINS:
        *(const char **)field = text.data;
        return host_pins_check(text, err);
    }
    return 0;
}

/* The policies belong to the texts. */
static int read_policies(struct setting_texts *texts, struct settings *out, struct error *err)
{
    for (int index = 0; index < FIRST_LIMIT; index++) {
        const struct setting *setting = &table[index];
        if (setting->kind != POLICY || !texts->text[index])
            continue;
        struct network_policy *policy = &texts->policy[index];
        struct span text = span_of(texts->text[index]);
        policy->setting = setting->name;
        if ((span_is(span_of(texts->source[index]), setting->alias)
                 ? parse_docker_network(text, policy, err)
                 : policy_add_list(policy, text, err)) < 0)
            return error_context(err, "%s", texts->source[index]);
        *(const struct network_policy **)((char *)out + setting->offset) = policy;
    }
    return 0;
}

/* Whichever of a default and its ceiling the operator left alone makes way for the other. */
static int reconcile_limits(struct engine_config *engine, struct error *err)
{
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        const struct limit_rule *rule = &limit_rules[limit];
        double *usual = &engine->limits.value[limit];
        double *ceiling = &engine->ceilings.value[limit];
        if (*ceiling == 0)
            *ceiling = *usual > rule->usual_ceiling ? *usual : rule->usual_ceiling;
        if (*usual == 0)
            *usual = *ceiling < rule->usual ? *ceiling : rule->usual;
        if (*usual > *ceiling)
            return error_set(err, EINVAL,
                             "limits.%s is above max_limits.%s; lower the one or raise the other",
                             rule->name, rule->name);
    }
    return 0;
}

/* A long-lived sandbox's limits are a run's, but for those with settings of their own. */
static void derive_sandbox_limits(struct engine_config *engine)
{
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        double *usual = &engine->sandboxes.limits.value[limit];
        double *ceiling = &engine->sandboxes.ceilings.value[limit];
        *ceiling = *ceiling > 0 ? *ceiling : engine->ceilings.value[limit];
        *usual = *usual > 0 ? *usual : engine->limits.value[limit];
        *usual = *usual < *ceiling ? *usual : *ceiling;
    }
    if (engine->sandboxes.ttl_s > engine->sandboxes.max_ttl_s)
        engine->sandboxes.ttl_s = engine->sandboxes.max_ttl_s;
}

/* Beside the binary in a build folder, and in ../libexec/hutch once installed. */
static char *find_programs(void)
{
    AUTO(string_drop) char *folder = realpath("/proc/self/exe", NULL);
    if (!folder)
        return string_format("libexec");
    *strrchr(folder, '/') = '\0';
    AUTO(string_drop) char *installed = string_format("%s/../libexec/hutch", folder);
    AUTO(string_drop) char *built = string_format("%s/libexec", folder);
    return span_copy(
        span_of(access(built, F_OK) < 0 && access(installed, F_OK) == 0 ? installed : built));
}

int settings_load(struct setting_texts *texts, struct settings *out, struct error *err)
{
    for (int index = 0; index < SETTING_COUNT; index++) {
        struct setting setting = setting_at(index);
        struct spelling variable = variable_of(&setting);
        setting_offer(texts, index, span_of(getenv(variable.text)), variable.text);
        if (setting.alias)
            setting_offer(texts, index, span_of(getenv(setting.alias)), setting.alias);
    }
    const char *config = texts->text[setting_find(span_of("config"))];
    if (config && config_file_read(config, texts, err) < 0)
        return error_result(err);
    add_defaults(texts);

    *out = (struct settings){0};
    for (int index = 0; index < SETTING_COUNT; index++) {
        struct setting setting = setting_at(index);
        if (texts->text[index] &&
            parse(&setting, span_of(texts->text[index]), (char *)out + setting.offset, err) < 0)
            return error_context(err, "%s", texts->source[index]);
    }
    out->engine.data_dir = out->data_dir;
    out->environments = texts->environments.data;
    if (read_policies(texts, out, err) < 0)
        return error_result(err);
    upstream_add_defaults(&out->engine.upstream,
                          texts->text[setting_find(span_of("network.proxy"))]);
    out->api.max_body = out->max_request_mb * MIB;
    out->engine.programs = texts->programs = find_programs();
    if (reconcile_limits(&out->engine, err) < 0)
        return error_result(err);
    derive_sandbox_limits(&out->engine);
    return 0;
}

void setting_texts_drop(struct setting_texts *texts)
{
    for (int index = 0; index < MAX_SETTINGS; index++) {
        string_drop(&texts->text[index]);
        string_drop(&texts->source[index]);
        policy_drop(&texts->policy[index]);
    }
    string_drop(&texts->programs);
    buffer_drop(&texts->environments);
}

void settings_print_help(FILE *out)
{
    (void)fputs(
        "\nSettings (each is also a variable, as HUTCH_DATA_DIR, and a YAML key, as data_dir):\n",
        out);
    for (int index = 0; index < FIRST_CEILING; index++) {
        struct setting setting = setting_at(index);
        const struct limit_rule *rule = &limit_rules[setting.limit];
        AUTO(string_drop)
        char *usage = is_secret(&setting)
                          ? string_format("%s", variable_of(&setting).text)
                          : string_format("--%s %s", flag_of(&setting).text, setting.choices ?: "");
        (void)fprintf(out, "  %-36s %s", usage, setting.help ?: rule->meaning);
        if (setting.kind == LIMIT)
            (void)fprintf(out, " [%.10g]", rule->usual);
        else if (setting.usual && setting.kind != SWITCH)
            (void)fprintf(out, " [%s]", setting.usual);
        (void)fputc('\n', out);
    }
    (void)fprintf(out, "  %-36s %s\n", "--max-limits-...",
                  "the most that a request may ask for, of each");
}
