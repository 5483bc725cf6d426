#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"
#include "build_info.h"
#include "cli/command.h"

static const struct command *const commands[] = {&run_command, &serve_command, &doctor_command};

const char *invocation_option(const struct invocation *invocation, const char *name)
{
    for (size_t i = invocation->option_count; i-- > 0;)
        if (strcmp(invocation->options[i].name, name) == 0)
            return invocation->options[i].value;
    return NULL;
}

static void print_overview(FILE *out)
{
    (void)fputs("Hutch runs untrusted Python, JavaScript and bash, each run in a fresh sandbox.\n\n"
                "Usage: hutch COMMAND [OPTION]...\n\nCommands:\n",
                out);
    for (size_t i = 0; i < COUNT(commands); i++)
        (void)fprintf(out, "  %-8s %s\n", commands[i]->name, commands[i]->summary);
    (void)fputs("\nExamples:\n  hutch run greet.py --arg name=world\n  hutch serve\n\n"
                "`hutch COMMAND --help` says more, and `hutch --version` prints the version.\n",
                out);
}

static void print_help(const struct command *command)
{
    printf("Usage: hutch %s%s%s [OPTION]...\n\n%s.\n\nExamples:\n%s", command->name,
           command->operand ? " " : "", command->operand ?: "", command->summary,
           command->examples);
    if (command->options)
        printf("\nOptions:\n");
    for (const struct option *option = command->options; option && option->name; option++) {
        AUTO(string_drop) char *usage = string_format("--%s %s", option->name, option->value ?: "");
        printf("  %-22s %s\n", usage, option->help);
    }
    if (command->lists_settings)
        settings_print_help(stdout);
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
            if (!command->operand || invocation->operand)
                return error_set(err, EINVAL, "unexpected argument %.80s", *words);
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
    return exit_code;
}

/* Otherwise a socket could become descriptor 2, and be sent the log. */
static void occupy_standard_streams(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            _exit(EXIT_HUTCH_FAILED);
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
    for (size_t i = 0; i < COUNT(commands); i++)
        if (strcmp(words[1], commands[i]->name) == 0)
            return invoke(commands[i], words + 2);
    log_error("unknown command %.80s; see `hutch --help`", words[1]);
    return EXIT_USAGE;
}
