#include "cli/completion.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "cli/command.h"
#include "cli/setting_table.h"

static void offer(const char *typed, const char *before, struct span word, const char *help)
{
    AUTO(string_drop) char *whole = string_format("%s%.*s", before, (int)word.size, word.data);
    if (span_starts_with(span_of(whole), typed))
        printf("%s%s%s\n", whole, help ? "\t" : "", help ?: "");
}

/* group is "" for the first word. */
static void offer_commands(const char *group, const char *typed)
{
    AUTO(string_drop) char *prefix = string_format(*group ? "%s " : "%s", group);
    struct span previous = {0};
    const struct command *command;
    for (size_t i = 0; (command = command_at(i)); i++) {
        if (!span_starts_with(span_of(command->name), prefix))
            continue;
        const char *rest = command->name + strlen(prefix);
        struct span word = {rest, strcspn(rest, " ")};
        if (!span_equals(word, previous))
            offer(typed, "", word, rest[word.size] ? NULL : command->summary);
        previous = word;
    }
}

static const struct option *find_option(const struct command *command, struct span name)
{
    for (const struct option *option = command->options; option && option->name; option++)
        if (span_is(name, option->name))
            return option;
    return NULL;
}

/* Every command takes the settings, but they would drown its own options unless asked for. */
static void offer_options(const struct command *command, const char *typed)
{
    for (const struct option *option = command->options; option && option->name; option++)
        offer(typed, "--", span_of(option->name), option->help);
    offer(typed, "--", span_of("help"), "show the command's options and examples");
    if (!command->lists_settings && strlen(typed) <= 2)
        return;
    for (int index = 0; index < setting_count; index++) {
        struct setting_description about = setting_describe(index);
        if (about.flag.text[0] && !find_option(command, span_of(about.flag.text)))
            offer(typed, "--", span_of(about.flag.text), about.help);
    }
}

/* What follows the flag, in the help's words; NULL if nothing does. */
static const char *value_of(const struct command *command, struct span flag)
{
    const struct option *option = find_option(command, span_from(flag, 2));
    int index = setting_find_flag(span_from(flag, 2));
    if (option && !option->value)
        return NULL;
    if (index >= 0 && setting_at(index).choices)
        return setting_at(index).choices;
    if (option)
        return option->value;
    if (index < 0 || setting_is_switch(index))
        return NULL;
    return setting_at(index).kind == TEXT ? "PATH" : "VALUE";
}

/* In a form such as "gvisor|wasm" or "AGENT|FILE", small letters stand for themselves. */
static int offer_values(const char *form, const char *before, const char *typed)
{
    struct span rest = span_of(form);
    for (struct span choice; span_split(&rest, '|', &choice);) {
        if (span_list_has(span_of("FILE PATH DIR PROGRAM SOURCE DESTINATION"), ' ', choice))
            return EXIT_COMPLETE_FILES;
        if (choice.size > 0 && islower((unsigned char)choice.data[0]))
            offer(typed, before, choice, NULL);
    }
    return EXIT_SUCCESS;
}

static int complete_arguments(const struct command *command, char *const *words, size_t last)
{
    const char *typed = words[last];
    size_t operands = 0;
    bool options_ended = false;
    for (size_t i = 0; i < last; i++) {
        if (options_ended || words[i][0] != '-' || words[i][1] == '\0') {
            options_ended |= ++operands > 1 && command->ends_options_early;
        } else if (strcmp(words[i], "--") == 0) {
            options_ended = true;
        } else {
            const char *form = value_of(command, span_of(words[i]));
            if (form && ++i == last)
                return offer_values(form, "", typed);
        }
    }
    if (options_ended || (typed[0] != '-' && command->operand))
        return offer_values(operands == 0 ? command->operand : command->more_operands, "", typed);
    struct span flag = {typed, strcspn(typed, "=")};
    if (typed[flag.size] == '=') {
        AUTO(string_drop) char *before = span_copy((struct span){typed, flag.size + 1});
        return offer_values(value_of(command, flag), before, typed);
    }
    offer_options(command, typed);
    return EXIT_SUCCESS;
}

int complete(char *const *words, size_t count)
{
    if (count == 0)
        return EXIT_USAGE;
    size_t last = count - 1;
    if (last == 0 && words[0][0] == '-') {
        offer(words[0], "--", span_of("help"), "list the commands");
        offer(words[0], "--", span_of("version"), "print the version");
        return EXIT_SUCCESS;
    }
    AUTO(string_drop) char *two_words = string_format("%s %s", words[0], last > 1 ? words[1] : "");
    const struct command *command;
    for (size_t i = 0; last > 0 && (command = command_at(i)); i++) {
        size_t length = strchr(command->name, ' ') ? 2 : 1;
        if (strcmp(command->name, length == 2 ? two_words : words[0]) == 0)
            return complete_arguments(command, words + length, last - length);
    }
    if (last <= 1)
        offer_commands(last == 0 ? "" : words[0], words[last]);
    return EXIT_SUCCESS;
}
