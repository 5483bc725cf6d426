#include "engine/interpreter.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"
#include "build_info.h"

#define PROBE_TIMEOUT_S 10

static const struct {
    const char *prepared; /* the one that the build found or installed packages for */
    const char *probe[3]; /* prints the real program's path, then the prefixes it needs */
    const char *setting;
} recipes[LANGUAGE_COUNT] = {
    [LANGUAGE_PYTHON] =
        {.prepared = HUTCH_PREPARED_PYTHON,
         .probe = {"-Ic",
                   "import sys; print(sys.executable, sys.prefix, sys.base_prefix, sep='\\n')"},
         .setting = "python"},
    [LANGUAGE_JAVASCRIPT] = {.prepared = HUTCH_PREPARED_NODE,
                             .probe = {"-p", "process.execPath"},
                             .setting = "node"},
    [LANGUAGE_BASH] = {.prepared = "/bin/bash", .probe = {"-c", "echo \"$BASH\""}},
};

static char *parent_of(const char *path)
{
    const char *slash = strrchr(path, '/');
    return span_copy((struct span){path, slash && slash > path ? (size_t)(slash - path) : 1});
}

static char *find_program(const char *name)
{
    if (strchr(name, '/'))
        return path_is_program(name) ? span_copy(span_of(name)) : NULL;
    AUTO(string_drop) char *search = string_format("%s:" SYSTEM_PATH, getenv("PATH") ?: "");
    struct span folders = span_of(search);
    for (struct span folder; span_split(&folders, ':', &folder);) {
        char *path = string_format("%.*s/%s", (int)folder.size, folder.data, name);
        if (span_starts_with(folder, "/") && path_is_program(path))
            return path;
        free(path);
    }
    return NULL;
}

static bool is_system_path(const char *path)
{
    return path_is_within(path, "/usr") || path_is_within(path, "/bin");
}

/* A shim or a link could lead anywhere, and has to be asked. */
static bool is_system_program(const char *path)
{
    char magic[5];
    AUTO(string_drop) char *real = realpath(path, NULL);
    return real && is_system_path(path) && is_system_path(real) &&
           span_is(file_peek(AT_FDCWD, real, magic, sizeof magic), "\177ELF");
}

static int probe(enum language language, const char *path, struct buffer *answer, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "create a pipe");
    AUTO(fd_drop) int reader = ends[0];
    pid_t pid = fork();
    if (pid == 0) {
        int null = open("/dev/null", O_RDWR | O_CLOEXEC);
        (void)alarm(PROBE_TIMEOUT_S);
        if (fd_arrange((int[]){null, ends[1], null}, (int[]){0, 1, 2}, 3) == 0)
            execl(path, path, recipes[language].probe[0], recipes[language].probe[1], NULL);
        _exit(EXIT_FAILURE);
    }
    fd_drop(&ends[1]);
    int status = -1;
    int result = fd_read_all(reader, 64 * KIB, answer, err);
    fd_drop(&reader);
    if (pid > 0 && waitpid(pid, &status, 0) == pid && WIFSIGNALED(status) &&
        WTERMSIG(status) == SIGALRM)
        return error_set(err, ENOEXEC,
                         "%s did not answer within %d s; if the machine is busy, try again", path,
                         PROBE_TIMEOUT_S);
    if (status != 0 || result < 0 || buffer_text(answer)[0] != '/')
        return error_set(err, ENOEXEC, "%s does not run as %s", path, languages[language].program);
    return 0;
}

static bool is_shown(const struct interpreter *interpreter, const char *path)
{
    struct span shown = buffer_span(&interpreter->host_paths);
    for (struct span folder; span_split(&shown, '\0', &folder);)
        if (path_is_within(path, folder.data))
            return true;
    return is_system_path(path);
}

static void show(struct interpreter *interpreter, const char *path)
{
    if (!is_shown(interpreter, path) && access(path, F_OK) == 0)
        buffer_add_entry(&interpreter->host_paths, path);
}

/* A prefix may be a home folder, so only what an interpreter needs from it is shown. */
static void show_prefix(struct interpreter *interpreter, const char *prefix)
{
    static const char *const parts[] = {"bin", "include", "lib", "lib64", "pyvenv.cfg"};
    static const char *const conda_parts[] = {"share", "ssl", "etc/fonts", "fonts", "libexec"};
    AUTO(string_drop) char *conda_mark = string_format("%s/conda-meta", prefix);
    size_t count = COUNT(parts) + (access(conda_mark, F_OK) == 0 ? COUNT(conda_parts) : 0);
    for (size_t i = 0; i < count && strcmp(prefix, "/") != 0; i++) {
        AUTO(string_drop)
        char *path = string_format("%s/%s", prefix,
                                   i < COUNT(parts) ? parts[i] : conda_parts[i - COUNT(parts)]);
        show(interpreter, path);
    }
}

/* Each link on the way to the real program must exist in the sandbox too. */
static void show_program(struct interpreter *interpreter, const char *program)
{
    AUTO(string_drop) char *path = span_copy(span_of(program));
    for (int hops = 0; hops < 16; hops++) {
        char target[4096] = {0};
        bool is_link = readlink(path, target, sizeof target - 1) > 0;
        AUTO(string_drop) char *folder = parent_of(path);
        AUTO(string_drop) char *prefix = parent_of(folder);
        if (span_ends_with_any_case(span_of(folder), "/bin"))
            show_prefix(interpreter, prefix);
        show(interpreter, path);
        if (!is_link)
            return;
        AUTO(string_drop)
        char *next =
            target[0] == '/' ? string_format("%s", target) : string_format("%s/%s", folder, target);
        free(path);
        path = strstr(next, "/../") ? realpath(next, NULL) : span_copy(span_of(next));
        if (!path)
            return;
    }
}

int interpreter_discover(enum language language, const char *chosen, struct interpreter *out,
                         struct error *err)
{
    const char *program = languages[language].program;
    AUTO(string_drop)
    char *path =
        find_program(chosen
                         ?: path_is_program(recipes[language].prepared) ? recipes[language].prepared
                                                                        : program);
    if (!path && recipes[language].setting)
        return error_set(
            err, ENOENT,
            "%s was not found; install it (`make run` does), or give its path in the setting %s",
            chosen ?: program, recipes[language].setting);
    if (!path)
        return error_set(err, ENOENT, "%s was not found; install it", program);
    AUTO(buffer_drop) struct buffer answer = {0};
    if (!chosen && is_system_program(path))
        buffer_add_text(&answer, path);
    else if (probe(language, path, &answer, err) < 0)
        return error_result(err);

    struct span lines = buffer_span(&answer);
    struct span line = {0};
    (void)span_split(&lines, '\n', &line);
    *out = (struct interpreter){.program = span_copy(line)};
    while (span_split(&lines, '\n', &line)) {
        AUTO(string_drop) char *prefix = span_copy(line);
        show_prefix(out, prefix);
    }
    show_program(out, out->program);
    return 0;
}

int interpreter_check_privacy(const struct interpreter *interpreter, const char *data_path,
                              struct error *err)
{
    if (is_shown(interpreter, data_path))
        return error_set(err, EPERM,
                         "guests could read the data folder %s; choose another with --data-dir",
                         data_path);
    return 0;
}

void interpreter_drop(struct interpreter *interpreter)
{
    string_drop(&interpreter->program);
    buffer_drop(&interpreter->host_paths);
}

static char *registration_of(const char *program)
{
    return string_format("%016" PRIx64 ".json", span_hash(span_of(program)));
}

int interpreter_register(int folder, const struct interpreter *interpreter, struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    AUTO(string_drop) char *file = registration_of(interpreter->program);
    buffer_add_text(&text, "{\"format\":1");
    json_write_text_member(&text, "program", interpreter->program);
    json_write_entries_member(&text, "host_paths", buffer_span(&interpreter->host_paths));
    buffer_add_text(&text, "}\n");
    return file_replace(folder, file, buffer_span(&text), 0644, err);
}

int interpreter_find(int folder, const char *program, struct interpreter *out, struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    AUTO(string_drop) char *file = registration_of(program);
    struct span object;
    bool registered = file_read(folder, file, MIB, &text, err) == 0 &&
                      json_check(buffer_span(&text), &object, &(struct json_fault){0}) &&
                      json_string_is(json_get(object, "program"), program) &&
                      json_read_entries(json_get(object, "host_paths"), &out->host_paths);
    if (!registered && (strstr(program, "/..") || !is_system_program(program)))
        return error_set(
            err, EPERM,
            "%.200s is neither a program under /usr nor one that the operator has named; "
            "name it once on the server's machine, with `hutch env create` or in the "
            "configuration file",
            program);
    out->program = span_copy(span_of(program));
    return 0;
}
