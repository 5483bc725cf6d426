#include "cli/settings.h"

#include <ctype.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "cli/setting_table.h"
#include "cli/setting_values.h"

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
    if (span_is(name, "model.name"))
        name = span_of("model");
    for (int index = 0; index < setting_count; index++)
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
    for (int index = 0; index < setting_count; index++) {
        struct setting setting = setting_at(index);
        if (!is_secret(&setting) && span_is(flag, flag_of(&setting).text))
            return index;
    }
    return -1;
}

bool setting_is_section(const char *name)
{
    AUTO(string_drop) char *prefix = string_format("%s.", name);
    for (int index = 0; index < setting_count; index++)
        if (span_starts_with(span_of(setting_at(index).name), prefix))
            return true;
    return false;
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
    /*
     * For RAGFlow's executor the pool's size is also the number of runs at once, in each language.
     */
    int pool = setting_find(span_of("pool_size"));
    long concurrency = 4 * sysconf(_SC_NPROCESSORS_ONLN);
    concurrency = concurrency < 16 ? 16 : concurrency > 1024 ? 1024 : concurrency;
    if (texts->text[pool] && strcmp(texts->source[pool], setting_table[pool].alias) == 0)
        concurrency = 2 * (strtol(texts->text[pool], NULL, 10) & 0xFFFF);
    offer_default(texts, "concurrency", string_format("%ld", concurrency));
    offer_default(texts, "data_dir", usual_data_dir());
    const char *data_dir = texts->text[setting_find(span_of("data_dir"))];
    if (data_dir)
        offer_default(texts, "setup_dir", string_format("%s/setup", data_dir));
    for (int index = 0; index < first_limit_setting; index++)
        setting_offer(texts, index, span_of(setting_table[index].usual), setting_table[index].name);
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
    case NODE_NAME:
        return id_parse_node_name(text, field, err);
    }
    return 0;
}

/* The policies belong to the texts. */
static int read_policies(struct setting_texts *texts, struct settings *out, struct error *err)
{
    for (int index = 0; index < first_limit_setting; index++) {
        const struct setting *setting = &setting_table[index];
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
    for (int index = 0; index < setting_count; index++) {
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
    for (int index = 0; index < setting_count; index++) {
        struct setting setting = setting_at(index);
        if (texts->text[index] &&
            parse(&setting, span_of(texts->text[index]), (char *)out + setting.offset, err) < 0)
            return error_context(err, "%s", texts->source[index]);
    }
    out->engine.data_dir = out->data_dir;
    out->engine.isolation = ISOLATION_NATIVE + out->isolation;
    out->environments = texts->environments.data;
    out->engine.keys = texts->keys.data;
    if (out->as_key && !environment_name_is_valid(span_of(out->as_key)))
        return error_set(err, EINVAL, "%s: must be a key's name; `hutch key list` shows them",
                         texts->source[setting_find(span_of("as_key"))]);
    if (read_policies(texts, out, err) < 0 ||
        toolchains_read(buffer_span(&texts->languages), &texts->toolchains, err) < 0)
        return error_result(err);
    out->engine.toolchains = texts->toolchains;
    if (rock_images_check(span_of(out->api.rock.images), err) < 0)
        return error_context(err, "%s", texts->source[setting_find(span_of("rock.images"))]);
    out->model.network = out->model.network ?: out->engine.network;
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
    buffer_drop(&texts->languages);
    buffer_drop(&texts->keys);
    toolchains_drop(&texts->toolchains);
}

struct setting_description setting_describe(int index)
{
    struct setting setting = setting_at(index);
    const struct limit_rule *rule = &limit_rules[setting.limit];
    struct setting_description about = {.variable = variable_of(&setting),
                                        .choices = setting.choices,
                                        .help = setting.help ?: rule->meaning};
    if (!is_secret(&setting))
        about.flag = flag_of(&setting);
    if (index >= first_ceiling_setting)
        about.help = "the most that a request may ask for";
    if (setting.kind == LIMIT)
        (void)snprintf(about.usual, sizeof about.usual, " [%.10g]",
                       index >= first_ceiling_setting ? rule->usual_ceiling : rule->usual);
    else if (setting.usual && setting.kind != SWITCH)
        (void)snprintf(about.usual, sizeof about.usual, " [%s]", setting.usual);
    return about;
}

void settings_print_help(FILE *out)
{
    (void)fputs(
        "\nSettings (each is also a variable, as HUTCH_DATA_DIR, and a YAML key, as data_dir):\n",
        out);
    for (int index = 0; index < first_ceiling_setting; index++) {
        struct setting_description about = setting_describe(index);
        AUTO(string_drop)
        char *usage = about.flag.text[0]
                          ? string_format("--%s %s", about.flag.text, about.choices ?: "")
                          : string_format("%s", about.variable.text);
        (void)fprintf(out, "  %-36s %s%s\n", usage, about.help, about.usual);
    }
    (void)fprintf(out, "  %-36s %s\n", "--max-limits-...",
                  "the most that a request may ask for, of each");
}
