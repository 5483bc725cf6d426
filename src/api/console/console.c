/* Serves the web console's files. They hold no data: the page calls the native API with the key. */
#include <string.h>

#include "api/console/files.h"
#include "api/native/native_api.h"
#include "base/memory.h"
#include "base/random.h"

#define NONCE_MARK "@NONCE@"
#define NONCE_DIGITS 32

/* The terminal colours text through style attributes, which can load nothing under this policy. */
#define PAGE_POLICY                                                                                \
    "default-src 'none'; script-src 'nonce-" NONCE_MARK "'; style-src 'self' 'nonce-" NONCE_MARK   \
    "'; style-src-attr 'unsafe-inline'; img-src 'self' data:; connect-src 'self'; frame-src "      \
    "'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "                        \
    "require-trusted-types-for 'script'; trusted-types 'none'"
#define FRAME_POLICY                                                                               \
    "sandbox allow-scripts; default-src 'none'; script-src 'nonce-" NONCE_MARK "'; style-src "     \
    "'unsafe-inline'; img-src data:; font-src data:; base-uri 'none'; form-action 'none'; "        \
    "frame-ancestors 'self'"

static const struct {
    const char *ending;
    const char *type;
    const char *policy; /* for a page, which gets a nonce too */
} kinds[] = {
    {"index.html", "text/html; charset=utf-8", PAGE_POLICY},
    {"frame.html", "text/html; charset=utf-8", FRAME_POLICY},
    {".js", "text/javascript; charset=utf-8", NULL},
    {".css", "text/css; charset=utf-8", NULL},
    {".svg", "image/svg+xml", NULL},
    {"", "text/plain; charset=utf-8", NULL},
};

static void add_with_nonce(struct buffer *out, struct span text, const struct buffer *nonce)
{
    for (const char *mark; (mark = memmem(text.data, text.size, NONCE_MARK, strlen(NONCE_MARK)));) {
        size_t before = (size_t)(mark - text.data);
        buffer_add(out, text.data, before);
        buffer_add_span(out, buffer_span(nonce));
        text = span_from(text, before + strlen(NONCE_MARK));
    }
    buffer_add_span(out, text);
}

static void send_file(struct http_request *request, const struct console_file *file)
{
    AUTO(buffer_drop) struct buffer nonce = {0};
    AUTO(buffer_drop) struct buffer policy = {0};
    struct buffer body = {0};
    size_t kind = 0;
    while (!span_ends_with_any_case(span_of(file->name), kinds[kind].ending))
        kind++;
    random_add_hex(&nonce, NONCE_DIGITS);
    add_with_nonce(&policy, span_of(kinds[kind].policy ?: INERT_POLICY), &nonce);
    http_add_header(request, "Content-Security-Policy", policy.data);
    http_add_header(request, "Cache-Control", "no-store");
    http_add_header(request, "Referrer-Policy", "no-referrer");
    http_add_header(request, "Cross-Origin-Opener-Policy", "same-origin");
    http_add_header(request, "X-DNS-Prefetch-Control", "off");
    if (kinds[kind].policy) {
        add_with_nonce(&body, file->content, &nonce);
        http_reply(request, 200, kinds[kind].type, &body);
    } else {
        http_reply_constant(request, kinds[kind].type, file->content);
    }
}

static void get_file(UNUSED struct api *api, struct http_request *request)
{
    struct span name = api_path_value(request, "name");
    const struct console_file *file = console_files;
    while (file->name && !span_is(name.data ? name : span_of("index.html"), file->name))
        file++;
    if (file->name)
        send_file(request, file);
    else
        native_refuse(request, (struct refusal){404, "not_found",
                                                console_files[0].name
                                                    ? "the console has no such file; open /console"
                                                    : "this build has no console; run `make` where "
                                                      "npm can install packages"});
}

const struct route console_routes[] = {
    {.method = "GET",
     .path = "/console",
     .access = ACCESS_PUBLIC,
     .is_page = true,
     .handle = get_file,
     .refuse = native_refuse},
    {.method = "GET",
     .path = "/console/{name}",
     .access = ACCESS_PUBLIC,
     .is_page = true,
     .handle = get_file,
     .refuse = native_refuse},
    {0},
};
