#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"
#include "build_info.h"
#include "cli/command.h"
#include "cli/completion.h"
#include "cli/manual.h"

static const struct command *const tables[] = {
    run_commands,     ask_commands,          serve_commands,      mcp_commands,      env_commands,
    sandbox_commands, sandbox_exec_commands, sandbox_cp_commands, snapshot_commands, agent_commands,
    key_commands,     doctor_commands,       setup_commands};

const struct command *command_at(size_t index)
{
    for (size_t i = 0; i < COUNT(tables); i++)
        for (const struct command *command = tables[i]; command->name; command++)
            if (index-- == 0)
                return command;
    return NULL;
}

const char *invocation_option(const struct invocation *invocation, const char *name)
{
    for (size_t i = invocation->option_count; i-- > 0;)
        if (strcmp(invocation->options[i].name, name) == 0)
            return invocation->options[i].value;
    return NULL;
}

/* Those of one group, or all for "". Returns how many; out may be NULL. */
static size_t print_commands(FILE *out, const char *group)
{
    AUTO(string_drop) char *prefix = string_format(*group ? "%s " : "%s", group);
    size_t count = 0;
    const struct command *command = NULL;
    for (size_t i = 0; (command = command_at(i)); i++)
        if (span_starts_with(span_of(command->name), prefix) && ++count && out)
            (void)fprintf(out, "  %-18s %s\n", command->name, command->summary);
    return count;
}

static void print_overview(FILE *out)
{
    (void)fputs("Hutch runs untrusted Python, JavaScript and bash, each run in a fresh sandbox.\n\n"
                "Usage: hutch COMMAND [OPTION]...\n\nCommands:\n",
                out);
    (void)print_commands(out, "");
    (void)fputs("\nExamples:\n  hutch run greet.py --arg name=world\n  hutch serve\n\n"
                "`hutch COMMAND --help` says more, and `hutch --version` prints the version.\n",
                out);
}

static void print_help(const struct command *command)
{
    printf("Usage: hutch %s%s%s%s%s [OPTION]...\n\n%s.\n\nExamples:\n%s", command->name,
           command->operand ? " " : "", command->operand ?: "", command->more_operands ? " " : "",
           command->more_operands ?: "", command->summary, command->examples);
    if (command->options)
        printf("\nOptions:\n");
    for (const struct option *option = command->options; option && option->name; option++) {
        AUTO(string_drop) char *usage = string_format("--%s %s", option->name, option->value ?: "");
        printf("  %-22s %s\n", usage, option->help);
    }
    if (command->lists_settings)
        settings_print_help(stdout);
    else if (command->only_calls_server)
        printf("\nIt finds its server by --url, --data-dir or --config, and takes --as-key.\n");
    else
        printf("\nIt also takes the settings that `hutch serve --help` lists.\n");
}

/* *words points at the option, and is left on the last word that it took. */
static int read_option(const struct command *command, char ***words, struct invocation *invocation,
                       struct setting_texts *texts, struct error *err)
{
    const char *word = **words;
    const char *equals = strchr(word, '=');
    struct span name =
        span_from((struct span){word, equals ? (size_t)(equals - word) : strlen(word)}, 2);
    const struct option *option = command->options;
    while (option && option->name && !span_is(name, option->name))
        option++;
    bool is_own = option && option->name;
    int setting = is_own ? -1 : setting_find_flag(name);
    if (word[1] != '-' || (!is_own && setting < 0))
        return error_set(err, EINVAL, "unknown option %.80s", word);

    bool takes_value = is_own ? option->value != NULL : !setting_is_switch(setting);
    if (takes_value && !equals && !(*words)[1])
        return error_set(err, EINVAL, "%s needs a value", word);
    if (is_own && !takes_value && equals)
        return error_set(err, EINVAL, "--%s takes no value", option->name);
    const char *value = equals ? equals + 1 : takes_value ? *++*words : is_own ? "" : "true";
    if (is_own) {
        APPEND(invocation->options, invocation->option_count) =
            (struct given_option){option->name, value};
    } else {
        AUTO(string_drop) char *source = string_format("--%.*s", SPAN_FORMAT(name));
        if (command->only_calls_server &&
            !span_list_has(span_of("url data-dir config as-key"), ' ', name))
            log_warning("%s has no effect here; give it to `hutch serve`", source);
        string_drop(&texts->text[setting]);
        string_drop(&texts->source[setting]);
        setting_offer(texts, setting, span_of(value), source);
    }
    return 0;
}

static bool asks_for_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

/* Returns 1 if help was asked for. */
static int read_words(const struct command *command, char **words, struct invocation *invocation,
                      struct setting_texts *texts, struct error *err)
{
    for (bool options_ended = false; *words; words++) {
        if (options_ended || (*words)[0] != '-' || (*words)[1] == '\0') {
            if (!command->operand || (invocation->operand && !command->more_operands))
                return error_set(err, EINVAL, "unexpected argument %.80s", *words);
            /* Most likely a variable that is not set. In a path it would name another route. */
            if (command->only_calls_server && !**words &&
                !(invocation->operand && command->ends_options_early))
                return error_set(err, EINVAL, "an argument is empty");
            options_ended |= invocation->operand && command->ends_options_early;
            if (invocation->operand)
                buffer_add_entry(&invocation->more_operands, *words);
            else
                invocation->operand = *words;
        } else if (strcmp(*words, "--") == 0) {
            options_ended = true;
        } else if (asks_for_help(*words)) {
            return 1;
        } else if (read_option(command, &words, invocation, texts, err) < 0) {
            return error_result(err);
        }
    }
    return command->operand && !invocation->operand
               ? error_set(err, EINVAL, "missing %s", command->operand)
               : 0;
}

static int invoke(const struct command *command, char **words)
{
    AUTO(setting_texts_drop) struct setting_texts texts = {0};
    struct invocation invocation = {0};
    struct error err;
    int exit_code = EXIT_USAGE;
    int outcome = read_words(command, words, &invocation, &texts, &err);
    if (outcome > 0) {
        print_help(command);
        exit_code = EXIT_SUCCESS;
    } else if (outcome < 0) {
        log_error("%s; see `hutch %s --help`", err.text, command->name);
    } else if (settings_load(&texts, &invocation.settings, &err) < 0) {
        log_error("%s", err.text);
    } else {
        exit_code = command->run(&invocation);
    }
    free(invocation.options);
    buffer_drop(&invocation.more_operands);
    return exit_code;
}

/* Otherwise a socket could become descriptor 2, and be sent the log. */
static void occupy_standard_streams(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            _exit(EXIT_HUTCH_FAILED);
}

static int dispatch(char **words)
{
    AUTO(string_drop) char *two_words = string_format("%s %s", words[0], words[1] ?: "");
    const struct command *command = NULL;
    for (size_t i = 0; (command = command_at(i)); i++)
        if (strcmp(command->name, strchr(command->name, ' ') ? two_words : words[0]) == 0)
            return invoke(command, words + (strchr(command->name, ' ') ? 2 : 1));
    bool is_group = *words[0] && print_commands(NULL, words[0]) > 0;
    if (!is_group || (words[1] && !asks_for_help(words[1]))) {
        log_error("unknown command %.80s; see `hutch --help`", is_group ? two_words : words[0]);
        return EXIT_USAGE;
    }
    FILE *out = words[1] ? stdout : stderr;
    (void)fprintf(out, "Usage: hutch %s COMMAND [OPTION]...\n\nCommands:\n", words[0]);
    (void)print_commands(out, words[0]);
    return words[1] ? EXIT_SUCCESS : EXIT_USAGE;
}

int main(int count, char **words)
{
    occupy_standard_streams();
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGCHLD, SIG_DFL);
    if (count < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (asks_for_help(words[1]) || strcmp(words[1], "help") == 0) {
        print_overview(stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(words[1], "--version") == 0) {
        printf("hutch " HUTCH_VERSION "\n");
        return EXIT_SUCCESS;
    }
    if (strcmp(words[1], "--manual") == 0) {
        manual_print();
        return EXIT_SUCCESS;
    }
    if (strcmp(words[1], "--complete") == 0)
        return complete(words + 2, (size_t)count - 2);
    return dispatch(words + 1);
}
