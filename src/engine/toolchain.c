#include "engine/toolchain.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "engine/record.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+#.-"

/* What is compiled is hidden, so that it does not come back as an artifact. */
static const struct toolchain built_in[] = {
    {.name = "c",
     .file = "program.c",
     .compile = "gcc -std=gnu17 program.c -o .program -pthread -lm",
     .run = "./.program"},
    {.name = "cpp",
     .file = "program.cpp",
     .compile = "g++ -std=c++17 program.cpp -o .program -pthread",
     .run = "./.program"},
    {.name = "pytest",
     .file = "test_program.py",
     .driver = "import pytest\nraise SystemExit(int(pytest.main(['test_program.py'])))\n"},
};

static int read_row(struct span fields, struct toolchain *row, struct error *err)
{
    for (struct span rest = json_or_empty(fields, JSON_IS_OBJECT), key, value;
         json_next_member(&rest, &key, &value);) {
        const char **field = json_string_is(key, "file")          ? &row->file
                             : json_string_is(key, "compile")     ? &row->compile
                             : json_string_is(key, "run")         ? &row->run
                             : json_string_is(key, "environment") ? &row->environment
                                                                  : NULL;
        if (!field || *field)
            return error_set(err, EINVAL, "%.*s is not a key; use file, compile, run, environment",
                             SPAN_FORMAT(key));
        *field = json_copy_string(value);
        if (span_trim(span_of(*field)).size == 0)
            return error_set(err, EINVAL, "%.*s must be a line of text", SPAN_FORMAT(key));
    }
    if (!row->run || !path_is_plain(span_of(row->file)))
        return error_set(err, EINVAL,
                         "needs a relative file and a command to run, such as "
                         "{file: main.rb, run: ruby main.rb}");
    if (row->environment && !environment_name_is_valid(span_of(row->environment)))
        return error_set(err, EINVAL, "environment is not an environment's name");
    return 0;
}

int toolchains_read(struct span section, struct toolchains *out, struct error *err)
{
    for (struct span rest = json_or_empty(section, JSON_IS_OBJECT), key, fields;
         json_next_member(&rest, &key, &fields);) {
        const char *name = json_copy_string(key);
        APPEND(out->rows, out->count) = (struct toolchain){.name = name};
        if (!name || !name[0] || name[strspn(name, NAME_CHARACTERS)] ||
            language_named(span_of(name)) != LANGUAGE_COUNT)
            return error_set(
                err, EINVAL,
                "languages: %.*s must be one word, other than python, javascript and bash",
                SPAN_FORMAT(key));
        if (read_row(fields, &out->rows[out->count - 1], err) < 0)
            return error_context(err, "languages: %s", name);
    }
    return 0;
}

void toolchains_drop(struct toolchains *all)
{
    for (size_t i = 0; i < all->count; i++) {
        const struct toolchain *row = &all->rows[i];
        const char *texts[] = {row->name, row->file, row->compile, row->run, row->environment};
        for (size_t j = 0; j < COUNT(texts); j++)
            free((char *)texts[j]);
    }
    free(all->rows);
    *all = (struct toolchains){0};
}

/* NULL after the last. */
static const struct toolchain *row_at(const struct toolchains *all, size_t index)
{
    return index < all->count                     ? &all->rows[index]
           : index - all->count < COUNT(built_in) ? &built_in[index - all->count]
                                                  : NULL;
}

static const struct toolchain *find(const struct toolchains *all, struct span name)
{
    size_t index = 0;
    while (row_at(all, index) && !span_is(name, row_at(all, index)->name))
        index++;
    return row_at(all, index);
}

int run_request_choose_language(struct run_request *request, const struct toolchains *all,
                                struct span name, struct error *err)
{
    request->language = language_named(name);
    if (request->language != LANGUAGE_COUNT)
        return 0;
    const struct toolchain *row = request->toolchain = find(all, name);
    request->language = row && row->driver ? LANGUAGE_PYTHON : LANGUAGE_BASH;
    if (row)
        return 0;
    AUTO(buffer_drop) struct buffer names = {0};
    for (size_t i = 0; (row = row_at(all, i)); i++)
        if (row == find(all, span_of(row->name)))
            buffer_printf(&names, ", %s", row->name);
    return error_set(err, EINVAL,
                     "\"%.*s\" is unknown, unless the operator adds it to the section languages; "
                     "use python, javascript, bash%s",
                     SPAN_FORMAT(name), buffer_text(&names));
}

int run_request_place_code(struct run_request *request, struct error *err)
{
    const struct toolchain *row = request->toolchain;
    if (!row)
        return 0;
    if (row->environment && !request->environment)
        request->environment = span_copy(span_of(row->environment));
    if (run_request_add_file(request, span_of(row->file), &request->code, err) < 0) {
        err->code = EINVAL;
        return error_context(err, "the code is saved as %s", row->file);
    }
    buffer_add_text(&request->code, row->driver ?: "");
    return 0;
}

const char *toolchain_of_file(const char *path)
{
    struct span suffix = span_of(strrchr(path, '.'));
    return span_is(suffix, ".c")                                  ? "c"
           : span_list_has(span_of(".cpp .cc .cxx"), ' ', suffix) ? "cpp"
                                                                  : NULL;
}

void toolchain_split_command(struct buffer *words, const char *command)
{
    struct span rest = span_trim(span_of(command));
    bool sets_variable = strcspn(rest.data, "=") < strcspn(rest.data, " ");
    if (sets_variable || strpbrk(command, "|&;<>()$`\\\"'*?[#~\t\n")) {
        buffer_printf(words, "sh%c-c%c%s%c", 0, 0, command, 0);
        return;
    }
    for (struct span word; span_split(&rest, ' ', &word);)
        if (word.size > 0)
            buffer_printf(words, "%.*s%c", (int)word.size, word.data, 0);
}
