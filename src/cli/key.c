/* `hutch key`: making, changing and revoking a server's API keys. */
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "cli/resource.h"
#include "cli/sandbox_report.h"

static int ask(const struct invocation *invocation, const char *method, const char *tail,
               struct span body, void (*report)(struct span reply))
{
    return resource_ask(invocation, method, "keys", invocation->operand, tail, body, report);
}

static int write_rights(const struct invocation *invocation, struct buffer *out, struct error *err)
{
    for (size_t i = 0; i < invocation->option_count; i++) {
        struct given_option option = invocation->options[i];
        bool allows = strcmp(option.name, "allow") == 0;
        if (!allows && strcmp(option.name, "deny") != 0)
            continue;
        for (struct span rest = span_of(option.value), right; span_split(&rest, ',', &right);) {
            enum right index = 0;
            while (index < RIGHT_COUNT && !span_is(span_trim(right), right_names[index]))
                index++;
            if (index == RIGHT_COUNT)
                return error_set(err, EINVAL,
                                 "--%s: \"%.*s\" is not a right; use admin, use_model or "
                                 "use_installer",
                                 option.name, SPAN_FORMAT(right));
            json_write_key(out, right_names[index]);
            buffer_add_text(out, allows ? "true" : "false");
        }
    }
    return 0;
}

static int write_quotas(const struct invocation *invocation, struct buffer *out, struct error *err)
{
    json_write_key(out, "quotas");
    buffer_add_text(out, "{");
    for (size_t i = 0; i < invocation->option_count; i++) {
        if (strcmp(invocation->options[i].name, "quota") != 0)
            continue;
        struct span rest = span_of(invocation->options[i].value);
        for (struct span name, value; span_split_pair(&rest, &name, &value);) {
            AUTO(string_drop) char *member = span_copy(name);
            double number = 0;
            json_write_key(out, member);
            if (span_is(value, "none"))
                buffer_add_text(out, "null");
            else if (span_to_number(value, &number))
                buffer_printf(out, "%.16g", number);
            else
                return error_set(err, EINVAL, "--quota: must be like sandboxes=20 or runs=none");
        }
    }
    buffer_add_text(out, "}");
    return 0;
}

static void write_mounts(const char *list, struct buffer *out)
{
    AUTO(buffer_drop) struct buffer names = {0};
    for (struct span rest = span_of(list), name; span_split(&rest, ',', &name);) {
        buffer_add_span(&names, span_trim(name));
        buffer_add_entry(&names, "");
    }
    if (list)
        json_write_entries_member(out, "mounts", buffer_span(&names));
}

/* Ends the object. */
static int write_terms(const struct invocation *invocation, struct buffer *out, struct error *err)
{
    if (write_rights(invocation, out, err) < 0 || write_quotas(invocation, out, err) < 0)
        return error_result(err);
    write_mounts(invocation_option(invocation, "mounts"), out);
    buffer_add_text(out, "}");
    return 0;
}

static int create(const struct invocation *invocation)
{
    AUTO(buffer_drop) struct buffer body = {0};
    struct error err;
    buffer_add_text(&body, "{");
    json_write_text_member(&body, "name", invocation->operand);
    return write_terms(invocation, &body, &err) < 0
               ? resource_fail(&err)
               : resource_ask(invocation, "POST", "keys", NULL, "", buffer_span(&body),
                              report_secret);
}

static int update(const struct invocation *invocation)
{
    AUTO(buffer_drop) struct buffer body = {0};
    struct error err;
    buffer_add_text(&body, "{");
    return write_terms(invocation, &body, &err) < 0
               ? resource_fail(&err)
               : ask(invocation, "PATCH", "", buffer_span(&body), NULL);
}

static int list(const struct invocation *invocation)
{
    return ask(invocation, "GET", "", (struct span){0}, report_keys);
}

static int show(const struct invocation *invocation)
{
    return ask(invocation, "GET", "", (struct span){0}, report_members);
}

static int show_own(const struct invocation *invocation)
{
    return resource_ask(invocation, "GET", "key", NULL, "", (struct span){0}, report_members);
}

static int rotate(const struct invocation *invocation)
{
    return ask(invocation, "POST", "/rotate", span_of("{}"), report_secret);
}

static int revoke_key(const struct invocation *invocation)
{
    return ask(invocation, "POST", "/revoke", span_of("{}"), NULL);
}

static int delete_key(const struct invocation *invocation)
{
    return ask(invocation, "DELETE", "", (struct span){0}, NULL);
}

static int generate(UNUSED const struct invocation *invocation)
{
    AUTO(buffer_drop) struct buffer secret = {0};
    char hash[KEY_HASH_DIGITS + 1];
    secret_generate(&secret);
    secret_hash(buffer_span(&secret), hash);
    printf("secret: %s\nsha256: %s\n", secret.data, hash);
    return EXIT_SUCCESS;
}

static const struct option terms_options[] = {
    {.name = "quota",
     .value = "NAME=NUMBER",
     .help = "such as runs=4 or sandboxes=none; repeatable"},
    {.name = "allow", .value = "RIGHTS", .help = "admin, use_model or use_installer, with commas"},
    {.name = "deny", .value = "RIGHTS", .help = "take those away"},
    {.name = "mounts", .value = "NAMES", .help = "all that it may use of sandboxes.mounts"},
    JSON_OPTION,
    {0},
};

static const struct option plain_options[] = {JSON_OPTION, {0}};

#define ACTION(word, what, function)                                                               \
    {                                                                                              \
        .name = "key " word, .operand = "NAME", .summary = (what),                                 \
        .examples = "  hutch key " word " team-a\n", .options = plain_options,                     \
        .only_calls_server = true, .run = (function)                                               \
    }

const struct command key_commands[] = {
    {.name = "key create",
     .operand = "NAME",
     .summary = "Make an API key, and print its secret this once",
     .examples = "  hutch key create team-a --quota runs=4 --quota sandboxes=20\n"
                 "  hutch key create operations --allow admin\n",
     .options = terms_options,
     .only_calls_server = true,
     .run = create},
    {.name = "key list",
     .summary = "List the API keys",
     .examples = "  hutch key list\n",
     .options = plain_options,
     .only_calls_server = true,
     .run = list},
    ACTION("show", "Show a key's rights, quotas and usage", show),
    {.name = "key self",
     .summary = "Show the same of the key in use",
     .examples = "  hutch key self\n",
     .options = plain_options,
     .only_calls_server = true,
     .run = show_own},
    {.name = "key update",
     .operand = "NAME",
     .summary = "Change a key's rights or quotas",
     .examples = "  hutch key update team-a --quota runs=none --allow use_model\n",
     .options = terms_options,
     .only_calls_server = true,
     .run = update},
    ACTION("rotate", "Give a key a new secret, and print it", rotate),
    ACTION("revoke", "Shut a key out, and stop its sandboxes", revoke_key),
    ACTION("delete", "Delete a revoked key, and all that it owns", delete_key),
    {.name = "key generate",
     .summary = "Print a new secret and its hash, for the settings' file",
     .examples = "  hutch key generate\n",
     .only_calls_server = true,
     .run = generate},
    {0},
};
