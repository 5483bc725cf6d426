/*
 * An installation is a portable snapshot of a sandbox in which the recipe's installing commands
 * have run. Its name follows from them, so finding it is all that a later run has to do.
 *
 * That of a shipped recipe is the default key's, and every key uses it: no request has a say in
 * what it holds. Any other is the key's that asked for it.
 */
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/run/parts.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/work.h"
#include "engine/jobs.h"

/* Raise it when installations that were made earlier will no longer do. */
#define INSTALLATION_FORMAT 1
#define SCRIPT "hutch_agent_install.sh"
/* In memory, so that the logins are in no snapshot. */
#define SETTINGS "/dev/shm/installer"
#define SCRATCH "/var/tmp/installer"
#define HASH_DIGITS 12
#define MAX_SHOWN_NAME 30

static const char installer_variables[] = "PIP_DISABLE_PIP_VERSION_CHECK=1\0"
                                          "PIP_NO_CACHE_DIR=1\0"
                                          "PIP_NO_INPUT=1\0"
                                          "PIP_PROGRESS_BAR=off\0"
                                          "PIP_ROOT_USER_ACTION=ignore\0"
                                          "npm_config_prefix=" AGENT_FOLDER "\0"
                                          "npm_config_cache=" SCRATCH "/npm\0"
                                          "npm_config_audit=false\0"
                                          "npm_config_fund=false\0"
                                          "npm_config_update_notifier=false\0"
                                          /* Here the sandbox contains them. */
                                          "npm_config_dangerously_allow_all_scripts=true\0"
                                          "GIT_TERMINAL_PROMPT=0";
static const char trust_variables[] = "SSL_CERT_FILE=" SETTINGS "/bundle.pem\0"
                                      "REQUESTS_CA_BUNDLE=" SETTINGS "/bundle.pem\0"
                                      "CURL_CA_BUNDLE=" SETTINGS "/bundle.pem\0"
                                      "GIT_SSL_CAINFO=" SETTINGS "/bundle.pem\0"
                                      "NODE_EXTRA_CA_CERTS=" SETTINGS "/bundle.pem";

/* The recipe's own, one named after its runtime, such as node-22, or the default. */
static char *choose_environment(const struct engine *engine, const struct recipe *recipe)
{
    const char *version = recipe->runtime.version;
    if (recipe->runtime.environment || !version)
        return span_copy(span_of(recipe->runtime.environment ?: DEFAULT_ENVIRONMENT));
    char *name = string_format("%s-%s", recipe->runtime.type, version + strspn(version, ">="));
    AUTO(buffer_drop) struct buffer found = {0};
    if (engine_describe_environments(engine, name, &found, &(struct error){0}) == 0)
        return name;
    free(name);
    return span_copy(span_of(DEFAULT_ENVIRONMENT));
}

static void add_hash(struct buffer *out, const struct buffer *text)
{
    unsigned char digest[EVP_MAX_MD_SIZE];
    if (!EVP_Digest(text->data, text->size, digest, NULL, EVP_sha256(), NULL))
        abort();
    for (size_t i = 0; i < HASH_DIGITS / 2; i++)
        buffer_printf(out, "%02x", digest[i]);
}

char *installation_name(const struct agents *agents, const char *agent, const struct recipe *recipe,
                        struct span source_digest)
{
    struct buffer name = {0};
    AUTO(buffer_drop) struct buffer text = {0};
    buffer_printf(&name, "agent-%.*s-", MAX_SHOWN_NAME, agent);
    buffer_printf(&text, "%d %s %s", INSTALLATION_FORMAT, recipe->runtime.type ?: "",
                  recipe->runtime.version ?: "");
    for (enum recipe_phase phase = 0; phase < RECIPE_BEFORE_RUN; phase++)
        for (size_t i = 0; i < recipe->phases[phase].count; i++)
            buffer_printf(&text, "%c%u %s", 0, phase, recipe->phases[phase].items[i].text);
    add_hash(&name, &text);

    AUTO(string_drop) char *environment = choose_environment(agents->engine, recipe);
    /* With the commands again: half the digits are few enough to forge another recipe's. */
    buffer_add(&text, "", 1);
    buffer_add_entry(&text, environment);
    buffer_add_span(&text, source_digest.size > 0 ? source_digest : span_of(recipe->source));
    add_hash(&name, &text);
    return name.data;
}

size_t installation_stem_size(const char *name)
{
    return strlen(name) - HASH_DIGITS;
}

bool agents_have_installed(const struct agents *agents, const char *name,
                           const struct recipe *recipe)
{
    AUTO(string_drop) char *snapshot = installation_name(agents, name, recipe, (struct span){0});
    return snapshots_have(engine_boxes(agents->engine), engine_default_key(agents->engine),
                          snapshot);
}

struct digesting {
    struct runner *runner; /* for the loop alone */
    int file;
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned size; /* zero if it failed */
};

static void digest_file(void *data)
{
    struct digesting *digesting = data;
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    char bytes[64 * KIB];
    ssize_t size = hash && EVP_DigestInit_ex(hash, EVP_sha256(), NULL) ? 1 : -1;
    while (size > 0 && (size = read(digesting->file, bytes, sizeof bytes)) > 0)
        size = EVP_DigestUpdate(hash, bytes, (size_t)size) ? size : -1;
    if (size == 0)
        (void)EVP_DigestFinal_ex(hash, digesting->digest, &digesting->size);
    EVP_MD_CTX_free(hash);
}

static void on_digested(void *data)
{
    const struct digesting *digesting = data;
    static const struct error unreadable = {EIO, "the upload cannot be read; send it again"};
    buffer_add(&digesting->runner->source_digest, digesting->digest, digesting->size);
    step_conclude(digesting->runner, digesting->size > 0 ? NULL : &unreadable);
}

static void free_digesting(void *data)
{
    struct digesting *digesting = data;
    fd_drop(&digesting->file);
    free(digesting);
}

static int begin_digest(struct runner *runner, UNUSED struct error *err)
{
    struct digesting *digesting = NEW(struct digesting);
    digesting->runner = runner;
    digesting->file = agent_run_open_part(runner->run, SOURCE_PART);
    runner->work = work_start(runner->agents->loop, (struct work_task){.perform = digest_file,
                                                                       .done = on_digested,
                                                                       .release = free_digesting,
                                                                       .data = digesting});
    return runner->work ? STEP_WAITING : STEP_LATER;
}

static int begin_claim(struct runner *runner, UNUSED struct error *err)
{
    const struct agent_request *request = &runner->request;
    runner->installer =
        request->is_shipped ? engine_default_key(runner->agents->engine) : runner->run->owner;
    string_drop(&runner->installation);
    runner->installation = installation_name(runner->agents, request->agent, &request->recipe,
                                             buffer_span(&runner->source_digest));
    if (request->sandbox ||
        (!request->reinstalls && snapshots_have(engine_boxes(runner->agents->engine),
                                                runner->installer, runner->installation)))
        return STEP_DONE;
    int result = claim_take(runner, runner->installation);
    runner->must_install = result == STEP_DONE;
    return result;
}

static int begin_sandbox(struct runner *runner, struct error *err)
{
    struct agents *agents = runner->agents;
    const struct engine_config *config = engine_status_of(agents->engine).config;
    if (agents->install_network_fault.code) {
        *err = agents->install_network_fault;
        return error_result(err);
    }
    AUTO(box_request_drop)
    struct box_request request = {
        .run = {.environment = choose_environment(agents->engine, &runner->request.recipe),
                .isolation = runner->request.box.run.isolation,
                .limits = config->sandboxes.limits}};
    runner->is_trusted = key_may(runner->installer, RIGHT_INSTALLER);
    if (runner->is_trusted) {
        request.granted = &agents->install_network;
        request.run.limits.value[LIMIT_MEMORY_MB] = config->install.memory_mb;
        request.run.limits.value[LIMIT_DISK_MB] = config->install.disk_mb;
    } else {
        runner_log_line(runner,
                        "the key %s lacks use_installer, so this installs with any guest's "
                        "network, and without the server's package indexes",
                        runner->installer->name);
    }
    runner->is_installing = true;
    return sandbox_create(runner, &request, true, err);
}

void install_write_prelude(const struct runner *runner, struct buffer *out)
{
    static const char *const values[VALUE_COUNT] = {[VALUE_AGENT_DIR] = AGENT_FOLDER,
                                                    [VALUE_BIN_DIR] = AGENT_BIN,
                                                    [VALUE_SOURCE_DIR] = AGENT_SOURCE};
    AUTO(run_request_drop) struct run_request settings = {0};
    if (runner->is_trusted)
        installer_write_configuration(jobs_installer(engine_jobs(runner->agents->engine)), SETTINGS,
                                      &settings);
    buffer_add_text(out, "mkdir -p " SETTINGS " " AGENT_FOLDER "; cd " AGENT_FOLDER "; ");
    for (size_t i = 0; i < settings.file_count; i++) {
        const struct file *file = &settings.files[i];
        buffer_add_text(out, "printf %s ");
        bash_add_word(out, buffer_span(&file->content));
        buffer_printf(out, " >" SETTINGS "/%s; ", file->path);
        if (strcmp(file->path, "authorities.pem") == 0 && file->content.size > 0)
            buffer_add(&settings.variables, trust_variables, sizeof trust_variables);
    }
    buffer_add(&settings.variables, installer_variables, sizeof installer_variables);
    prelude_add_exports(out, buffer_span(&settings.variables));
    prelude_add_values(out, values, VALUE_RESULTS_DIR);
    buffer_add_text(out, "PATH=" AGENT_FOLDER "/bin:" SCRATCH "/bin:$PATH; ");
}

static int run_script(struct runner *runner, const char *step, const char *first,
                      const char *second, struct error *err)
{
    AUTO(buffer_drop) struct buffer words = {0};
    buffer_printf(&words, "%s%c%s%c%s%c", step, 0, first ?: "", 0, second ?: "", 0);
    return sandbox_run_script(runner, SCRIPT, buffer_span(&words), err);
}

static int begin_prepare(struct runner *runner, struct error *err)
{
    return run_script(runner, "prepare", NULL, NULL, err);
}

static int begin_source(struct runner *runner, struct error *err)
{
    if (runner->request.source_upload)
        return transfer_unpack(runner, SOURCE_PART, AGENT_SOURCE, err);
    const char *url = runner->request.recipe.source;
    return url ? run_script(runner, "clone", url, NULL, err) : STEP_DONE;
}

static int begin_runtime(struct runner *runner, struct error *err)
{
    const struct recipe *recipe = &runner->request.recipe;
    const char *type = recipe->runtime.type;
    if (!type)
        return STEP_DONE;
    AUTO(string_drop) char *environment = choose_environment(runner->agents->engine, recipe);
    AUTO(buffer_drop) struct buffer description = {0};
    if (engine_describe_environments(runner->agents->engine, environment, &description, err) < 0)
        return error_result(err);
    enum language language = strcmp(type, "node") == 0 ? LANGUAGE_JAVASCRIPT : LANGUAGE_PYTHON;
    struct span interpreters = json_get(buffer_span(&description), "interpreters");
    AUTO(string_drop)
    char *program = json_copy_string(json_get(interpreters, languages[language].name));
    if (!program)
        return error_set(err, ENOENT,
                         "the environment %s has no %s; make one that has with `hutch env create`, "
                         "and name it in the recipe's runtime.environment",
                         environment, type);
    return run_script(runner, type, program, recipe->runtime.version, err);
}

static int begin_seal(struct runner *runner, struct error *err)
{
    return run_script(runner, "seal", runner->installation, NULL, err);
}

static int begin_snapshot(struct runner *runner, struct error *err)
{
    int entered = sandbox_enter(runner, err);
    if (entered != STEP_DONE)
        return entered;
    runner->box_task = box_snapshot_portable(runner->visit.box, runner->installation,
                                             sandbox_task_events(runner), err);
    return runner->box_task ? STEP_WAITING : error_result(err);
}

static int end_snapshot(struct runner *runner, UNUSED struct error *err)
{
    sandbox_release(runner);
    runner->is_installing = false;
    claim_release(runner, NULL);
    return STEP_DONE;
}

static void add_own(struct runner *runner, const char *name,
                    int (*begin)(struct runner *runner, struct error *err))
{
    runner_add_step(runner, (struct step){.name = name,
                                          .time = INSTALLING,
                                          .begin = begin,
                                          .continues = true,
                                          .timeout_s = runner->request.recipe.timeouts.install_s});
}

void plan_phase(struct runner *runner, enum recipe_phase phase)
{
    const struct recipe *recipe = &runner->request.recipe;
    bool installs = phase < RECIPE_BEFORE_RUN;
    double usual_s = installs ? recipe->timeouts.install_s : recipe->timeouts.setup_s;
    for (size_t i = 0; i < recipe->phases[phase].count; i++) {
        const struct recipe_command *command = &recipe->phases[phase].items[i];
        runner_add_step(
            runner,
            (struct step){.name = recipe_phase_names[phase],
                          .time = installs ? INSTALLING : BEFORE_AGENT,
                          .begin = sandbox_run_users,
                          .command = command->text,
                          .timeout_s = command->timeout_s > 0 ? command->timeout_s : usual_s});
    }
}

void plan_installation(struct runner *runner)
{
    if (runner->request.source_upload)
        runner_add_step(runner, (struct step){.name = "checksum", .begin = begin_digest});
    runner_add_step(runner, (struct step){.name = "wait", .begin = begin_claim});
    add_own(runner, "prepare", begin_sandbox);
    add_own(runner, "prepare", begin_prepare);
    plan_phase(runner, RECIPE_PRE_INIT);
    add_own(runner, "runtime", begin_runtime);
    add_own(runner, "source", begin_source);
    plan_phase(runner, RECIPE_INSTALL);
    plan_phase(runner, RECIPE_POST_INIT);
    add_own(runner, "keep", begin_seal);
    runner_add_step(runner, (struct step){.name = "keep",
                                          .time = INSTALLING,
                                          .begin = begin_snapshot,
                                          .end = end_snapshot,
                                          .continues = true,
                                          .is_firm = true});
}
