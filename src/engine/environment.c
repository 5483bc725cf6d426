#include "engine/environment.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "build_info.h"

#define SYSTEM_PATH "/usr/local/bin:/usr/bin:/bin"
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

static const char *const fixed_variables[] = {
    "HOME=/tmp",
    "LANG=C.UTF-8",
    "MPLBACKEND=Agg",
    /* So that output streams, and survives a timeout. */
    "PYTHONUNBUFFERED=1",
    /* A pool as wide as the host would use up the process limit, and not survive a fork. */
    "OPENBLAS_NUM_THREADS=1",
    "OMP_NUM_THREADS=1",
};

static bool is_program(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

static char *parent_of(const char *path)
{
    const char *slash = strrchr(path, '/');
    return span_copy((struct span){path, slash && slash > path ? (size_t)(slash - path) : 1});
}

static char *find_program(const char *name)
{
    if (strchr(name, '/'))
        return is_program(name) ? span_copy(span_of(name)) : NULL;
    AUTO(string_drop) char *search = string_format("%s:" SYSTEM_PATH, getenv("PATH") ?: "");
    struct span folders = span_of(search);
    for (struct span folder; span_split(&folders, ':', &folder);) {
        char *path = string_format("%.*s/%s", (int)folder.size, folder.data, name);
        if (span_starts_with(folder, "/") && is_program(path))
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
    if (pid < 0 || waitpid(pid, &status, 0) < 0 || status != 0 || result < 0 ||
        buffer_text(answer)[0] != '/')
        return error_set(err, ENOEXEC, "%s does not run as %s", path, languages[language].program);
    return 0;
}

static void show(struct environment *environment, const char *path)
{
    if (!environment_shows(environment, path) && access(path, F_OK) == 0)
        buffer_add_entry(&environment->host_paths, path);
}

/* A prefix may be a home folder, so only what an interpreter needs from it is shown. */
static void show_prefix(struct environment *environment, const char *prefix)
{
    static const char *const parts[] = {"bin", "lib", "lib64", "pyvenv.cfg"};
    static const char *const conda_parts[] = {"share", "ssl", "etc/fonts", "fonts", "libexec"};
    AUTO(string_drop) char *conda_mark = string_format("%s/conda-meta", prefix);
    size_t count = COUNT(parts) + (access(conda_mark, F_OK) == 0 ? COUNT(conda_parts) : 0);
    for (size_t i = 0; i < count && strcmp(prefix, "/") != 0; i++) {
        AUTO(string_drop)
        char *path = string_format("%s/%s", prefix,
                                   i < COUNT(parts) ? parts[i] : conda_parts[i - COUNT(parts)]);
        show(environment, path);
    }
}

static char *prefix_of(const char *program)
{
    AUTO(string_drop) char *folder = parent_of(program);
    return parent_of(folder);
}

/* Each link on the way to the real program must exist in the sandbox too. */
static void show_program(struct environment *environment, const char *program)
{
    AUTO(string_drop) char *path = span_copy(span_of(program));
    for (int hops = 0; hops < 16; hops++) {
        char target[4096] = {0};
        bool is_link = readlink(path, target, sizeof target - 1) > 0;
        AUTO(string_drop) char *folder = parent_of(path);
        AUTO(string_drop) char *prefix = parent_of(folder);
        if (span_ends_with_any_case(span_of(folder), "/bin"))
            show_prefix(environment, prefix);
        show(environment, path);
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

static int add_interpreter(struct environment *environment, enum language language,
                           const char *chosen, struct error *err)
{
    const char *program = languages[language].program;
    AUTO(string_drop)
    char *path =
        find_program(chosen
                         ?: is_program(recipes[language].prepared) ? recipes[language].prepared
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
    environment->interpreters[language] = span_copy(line);
    while (span_split(&lines, '\n', &line)) {
        AUTO(string_drop) char *prefix = span_copy(line);
        show_prefix(environment, prefix);
    }
    show_program(environment, environment->interpreters[language]);
    return 0;
}

static void add_node_modules(struct environment *environment)
{
    static const char *const debian_folders[] = {"/usr/share/nodejs", "/usr/lib/nodejs"};
    AUTO(string_drop) char *prefix = prefix_of(environment->interpreters[LANGUAGE_JAVASCRIPT]);
    AUTO(string_drop) char *global = string_format("%s/lib/node_modules", prefix);
    if (environment_shows(environment, global))
        buffer_add_entry(&environment->node_modules, global);
    buffer_add_entry(&environment->node_modules, "/usr/local/lib/node_modules");
    for (size_t i = 0; i < COUNT(debian_folders); i++)
        buffer_add_entry(&environment->node_modules, debian_folders[i]);
}

static void add_variables(struct environment *environment)
{
    AUTO(buffer_drop) struct buffer search = {0};
    for (enum language language = 0; language < LANGUAGE_COUNT; language++) {
        AUTO(string_drop) char *folder = parent_of(environment->interpreters[language] ?: "/bin/");
        if (!span_list_has(span_of(SYSTEM_PATH), ':', span_of(folder)) &&
            !span_list_has(buffer_span(&search), ':', span_of(folder)))
            buffer_printf(&search, "%s:", folder);
    }
    buffer_printf(&environment->variables, "PATH=%s" SYSTEM_PATH "%c", buffer_text(&search), 0);
    for (size_t i = 0; i < COUNT(fixed_variables); i++)
        buffer_add_entry(&environment->variables, fixed_variables[i]);
}

int environment_discover(const char *const chosen[LANGUAGE_COUNT], struct environment *out,
                         struct error *err)
{
    struct environment environment = {0};
    for (enum language language = 0; language < LANGUAGE_COUNT; language++) {
        if (add_interpreter(&environment, language, chosen[language],
                            &environment.missing[language]) < 0 &&
            chosen[language]) {
            *err = environment.missing[language];
            environment_drop(&environment);
            return error_result(err);
        }
    }
    if (environment.interpreters[LANGUAGE_JAVASCRIPT])
        add_node_modules(&environment);
    add_variables(&environment);
    *out = environment;
    return 0;
}

bool environment_shows(const struct environment *environment, const char *path)
{
    struct span shown = buffer_span(&environment->host_paths);
    for (struct span folder; span_split(&shown, '\0', &folder);)
        if (path_is_within(path, folder.data))
            return true;
    return is_system_path(path);
}

void environment_drop(struct environment *environment)
{
    for (enum language language = 0; language < LANGUAGE_COUNT; language++)
        string_drop(&environment->interpreters[language]);
    buffer_drop(&environment->host_paths);
    buffer_drop(&environment->node_modules);
    buffer_drop(&environment->variables);
}
