#include "api/e2b/kernels.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/random.h"

int kernel_read_language(const char *name, enum language *out, struct error *err)
{
    struct span wanted = span_trim(span_of(name ?: "python"));
    if (span_is_any_case(wanted, "js"))
        wanted = span_of("javascript");
    for (*out = 0; *out < LANGUAGE_COUNT; (*out)++)
        if (span_is_any_case(wanted, languages[*out].name))
            return 0;
    return error_set(err, ENOTSUP,
                     "the language \"%.*s\" is not supported by Hutch; use python, javascript or "
                     "bash",
                     SPAN_FORMAT(wanted));
}

int kernel_add(struct box *box, enum language language, const char *name, const char *folder,
               struct kernel *out, struct error *err)
{
    AUTO(buffer_drop) struct buffer made_up = {0};
    if (!name)
        random_add_hex(&made_up, 16);
    name = name ?: made_up.data;
    *out = (struct kernel){0};
    if (language == LANGUAGE_BASH)
        return session_create(box_sessions(box), name, &(struct process_spec){.folder = folder},
                              &out->session, err);
    struct context_spec spec = {.name = span_of(name), .language = language, .folder = folder};
    return context_add(box_contexts(box), &spec, &out->context, err);
}

int kernel_find(struct box *box, struct span id, struct kernel *out, struct error *err)
{
    AUTO(string_drop) char *name = span_copy(id);
    *out = (struct kernel){.context = contexts_find(box_contexts(box), id)};
    if (!out->context)
        out->session = sessions_find(box_sessions(box), name);
    if (out->context || out->session)
        return 0;
    for (enum language language = 0; language < LANGUAGE_COUNT; language++)
        if (span_is(id, languages[language].name))
            return kernel_add(box, language, name, NULL, out, err);
    return error_set(err, ENOENT, "Context %.*s not found", SPAN_FORMAT(id));
}

int kernel_restart(struct box *box, struct kernel kernel, struct error *err)
{
    if (kernel.context) {
        context_restart(kernel.context);
        return 0;
    }
    AUTO(string_drop) char *name = span_copy(span_of(session_name(kernel.session)));
    AUTO(string_drop) char *folder = span_copy(span_of(session_folder(kernel.session)));
    session_delete(kernel.session);
    return kernel_add(box, LANGUAGE_BASH, name, *folder ? folder : NULL, &kernel, err);
}

void kernel_delete(struct kernel kernel)
{
    if (kernel.context)
        context_delete(kernel.context);
    else
        session_delete(kernel.session);
}

void kernel_write(struct buffer *out, const struct box *box, struct kernel kernel)
{
    struct context_status status =
        kernel.context ? context_status_of(kernel.context)
                       : (struct context_status){.name = session_name(kernel.session),
                                                 .language = LANGUAGE_BASH,
                                                 .folder = session_folder(kernel.session)};
    buffer_add_text(out, "{");
    json_write_text_member(out, "id", status.name);
    json_write_text_member(out, "language", languages[status.language].name);
    json_write_text_member(out, "cwd", status.folder ?: service_folder(box_service(box)));
    buffer_add_text(out, "}");
}

void kernels_write(struct buffer *out, struct box *box)
{
    /* E2B starts with these two. An environment may lack either. */
    struct kernel each;
    struct error ignored;
    (void)kernel_find(box, span_of(languages[LANGUAGE_PYTHON].name), &each, &ignored);
    (void)kernel_find(box, span_of(languages[LANGUAGE_JAVASCRIPT].name), &each, &ignored);
    buffer_add_text(out, "[");
    for (each = (struct kernel){0};
         (each.context = contexts_next(box_contexts(box), each.context));) {
        json_write_separator(out);
        kernel_write(out, box, each);
    }
    while ((each.session = sessions_next(box_sessions(box), each.session))) {
        json_write_separator(out);
        kernel_write(out, box, each);
    }
    buffer_add_text(out, "]");
}
