#include "cli/manual.h"

#include "base/memory.h"
#include "build_info.h"
#include "cli/command.h"
#include "cli/setting_table.h"

static const char opening[] =
    ".TH HUTCH 1 \"\" \"Hutch " HUTCH_VERSION "\" \"User Commands\"\n"
    ".nh\n.ad l\n"
    ".SH NAME\n"
    "hutch \\- run untrusted code and AI agents in sandboxes\n"
    ".SH SYNOPSIS\n"
    ".B hutch\n.I COMMAND\n.RI [ OPTION ]...\n.br\n"
    ".B hutch\n.BR \\-\\-help \" | \" \\-\\-version \" | \" \\-\\-manual\n"
    ".SH DESCRIPTION\n"
    "Hutch runs Python, JavaScript and bash, each run in a sandbox that nobody has used before.\n"
    "The commands go through your server if one is up.\n"
    "Each takes its own options, the settings below, and\n.BR \\-\\-help .\n"
    "Defaults are in brackets.\n"
    ".SH COMMANDS\n";

static const char about_settings[] =
    ".SH SETTINGS\n"
    "A setting comes from its flag, then its variable, then its key in the YAML file that\n"
    ".B \\-\\-config\nnames.\n"
    "A secret has no flag, since anyone can read a command line.\n";

static const char closing[] =
    ".SH EXIT STATUS\n"
    "A command that runs a program exits as that program does, or with one of these.\n"
    ".TP\n.B 2\nThe command line, a setting or the request is wrong.\n"
    ".TP\n.B 124\nThe program ran out of time.\n"
    ".TP\n.B 125\nHutch itself failed.\n"
    ".SH FILES\n"
    ".TP\n.I \\(ti/.local/share/hutch\n"
    "The data folder, with the key, the server's socket, environments and sandboxes.\n"
    ".TP\n.I /etc/hutch/hutch.yaml\n"
    "The settings of\n.BR hutch.service .\n"
    ".TP\n.I /var/lib/hutch\n"
    "The home of that service's user.\nTo reach the service, run\n"
    ".B sudo \\-u hutch hutch\n.IR COMMAND .\n"
    ".SH SEE ALSO\n"
    "The full manual is in\n.I share/doc/hutch\nunder the installation's prefix.\n";

/* One line, in which roff finds no request and keeps what a reader might paste into a shell. */
static void print_line(const char *start, struct span text)
{
    static const char *const escapes[128] = {
        ['\\'] = "\\e",  ['-'] = "\\-",   ['\''] = "\\(aq", ['"'] = "\\(dq",
        ['`'] = "\\(ga", ['~'] = "\\(ti", ['^'] = "\\(ha"};
    printf("%s\\&", start);
    for (size_t i = 0; i < text.size; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        if (byte < COUNT(escapes) && escapes[byte])
            (void)fputs(escapes[byte], stdout);
        else
            (void)putchar(byte);
    }
    (void)putchar('\n');
}

static void print_owned(const char *start, char *owned_text)
{
    AUTO(string_drop) char *text = owned_text;
    print_line(start, span_trim(span_of(text)));
}

/* Its examples are the indented lines, and the rest is prose. */
static void print_command(const struct command *command)
{
    print_owned(".SS ", string_format("hutch %s %s %s", command->name, command->operand ?: "",
                                      command->more_operands ?: ""));
    print_owned("", string_format("%s.", command->summary));
    struct span lines = span_of(command->examples);
    bool in_example = false;
    for (struct span line; span_split(&lines, '\n', &line);) {
        if (span_starts_with(line, " ") != in_example) {
            in_example = !in_example;
            (void)fputs(in_example ? ".PP\n.EX\n" : ".EE\n.PP\n", stdout);
        }
        if (line.size > 0)
            print_line("", line);
    }
    if (in_example)
        (void)fputs(".EE\n", stdout);
    for (const struct option *option = command->options; option && option->name; option++) {
        print_owned(".TP\n.B ", string_format("--%s %s", option->name, option->value ?: ""));
        print_line("", span_of(option->help));
    }
}

static void print_setting(int index)
{
    struct setting_description about = setting_describe(index);
    print_owned(".TP\n.B ",
                string_format(about.flag.text[0] ? "--%s, %s, %s" : "%s%s, %s", about.flag.text,
                              about.variable.text, setting_at(index).name));
    print_owned("", string_format("%s%s%s%s", about.help, about.choices ? ": " : "",
                                  about.choices ?: "", about.usual));
}

void manual_print(void)
{
    (void)fputs(opening, stdout);
    for (size_t i = 0; command_at(i); i++)
        print_command(command_at(i));
    (void)fputs(about_settings, stdout);
    for (int index = 0; index < setting_count; index++)
        print_setting(index);
    (void)fputs(closing, stdout);
}
