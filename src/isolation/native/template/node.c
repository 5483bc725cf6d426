/* The hutch_template addon. It keeps to Node-API, so one build serves every Node. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "isolation/native/template/fork_server.h"
#include "isolation/native/template/threads.h"
#include "isolation/native/template/v8_random.h"

/* The few calls we need, declared here so that building needs no Node. Zero means success. */
struct napi_env;
struct napi_value;
struct napi_call;
typedef struct napi_value *napi_function(struct napi_env *env, struct napi_call *call);
int napi_get_cb_info(struct napi_env *env, struct napi_call *call, size_t *count,
                     struct napi_value **arguments, struct napi_value **self, void **data);
int napi_get_value_int32(struct napi_env *env, struct napi_value *value, int32_t *out);
int napi_get_buffer_info(struct napi_env *env, struct napi_value *value, void **data, size_t *size);
int napi_get_boolean(struct napi_env *env, bool value, struct napi_value **out);
int napi_create_function(struct napi_env *env, const char *name, size_t size,
                         napi_function *function, void *data, struct napi_value **out);
int napi_set_named_property(struct napi_env *env, struct napi_value *object, const char *name,
                            struct napi_value *value);
int napi_throw_error(struct napi_env *env, const char *code, const char *message);

static struct napi_value *throw_error(struct napi_env *env, const char *message)
{
    (void)napi_throw_error(env, NULL, message);
    return NULL;
}

static struct napi_value *serve(struct napi_env *env, struct napi_call *call)
{
    static const struct fork_method method = {
        .prepare = threads_park, .fork = threads_fork, .resume = threads_resume};
    struct napi_value *argument = NULL;
    int32_t seed = 0;
    if (napi_get_cb_info(env, call, &(size_t){1}, &argument, NULL, NULL) != 0 ||
        napi_get_value_int32(env, argument, &seed) != 0)
        return throw_error(env, "serve takes the random seed");

    struct v8_generators generators;
    bool rehearse = false;
    struct error err;
    /* Not thrown: with its threads stopped, Node could hang on the way out. */
    if (v8_random_locate(seed, &generators, &err) < 0 ||
        fork_server_run(&method, span_of(""), &rehearse, &err) < 0) {
        dprintf(STDERR_FILENO, "%s\n", err.text);
        _exit(EXIT_FAILURE);
    }
    v8_random_reseed(&generators);
    struct napi_value *result = NULL;
    (void)napi_get_boolean(env, rehearse, &result);
    return result;
}

static struct napi_value *finish(struct napi_env *env, struct napi_call *call)
{
    struct napi_value *arguments[2] = {0};
    void *frames = NULL;
    size_t size = 0;
    int32_t exit_code = 0;
    if (napi_get_cb_info(env, call, &(size_t){2}, arguments, NULL, NULL) != 0 ||
        napi_get_buffer_info(env, arguments[0], &frames, &size) != 0 ||
        napi_get_value_int32(env, arguments[1], &exit_code) != 0)
        return throw_error(env, "finish takes the frames and the exit code");
    fork_finish((struct span){frames, size}, exit_code);
}

static bool export_function(struct napi_env *env, struct napi_value *exports, const char *name,
                            napi_function *function)
{
    struct napi_value *value = NULL;
    return napi_create_function(env, name, SIZE_MAX, function, NULL, &value) == 0 &&
           napi_set_named_property(env, exports, name, value) == 0;
}

__attribute__((visibility("default"))) struct napi_value *
napi_register_module_v1(struct napi_env *env, struct napi_value *exports);

struct napi_value *napi_register_module_v1(struct napi_env *env, struct napi_value *exports)
{
    if (!export_function(env, exports, "serve", serve) ||
        !export_function(env, exports, "finish", finish))
        return throw_error(env, "cannot load hutch_template");
    return exports;
}
