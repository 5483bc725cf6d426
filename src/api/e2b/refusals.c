#include "api/e2b/common.h"
#include "api/native/native_api.h"
#include "base/memory.h"

struct refusal e2b_refusal(const struct error *err)
{
    static const struct refusal_rule rules[] = {
        {EINVAL, 400, "invalid_argument"},   {EBADMSG, 400, "invalid_argument"},
        {E2BIG, 400, "invalid_argument"},    {ENONET, 400, "invalid_argument"},
        {EISDIR, 400, "invalid_argument"},   {ENOTDIR, 400, "invalid_argument"},
        {ENODEV, 400, "invalid_argument"},   {ELOOP, 400, "invalid_argument"},
        {ENOEXEC, 400, "invalid_argument"},  {ENAMETOOLONG, 400, "invalid_argument"},
        {EPIPE, 400, "failed_precondition"}, {ENOTEMPTY, 400, "failed_precondition"},
        {EACCES, 403, "permission_denied"},  {EPERM, 403, "permission_denied"},
        {EROFS, 403, "permission_denied"},   {ENOENT, 404, "not_found"},
        {EEXIST, 409, "already_exists"},     {EHOSTDOWN, 409, "aborted"},
        {EAGAIN, 429, "resource_exhausted"}, {ENOTSUP, 501, "unimplemented"},
        {EBUSY, 503, "unavailable"},         {ETIMEDOUT, 504, "deadline_exceeded"},
        {ENOSPC, 507, "resource_exhausted"}, {EDQUOT, 507, "resource_exhausted"},
        {EFBIG, 507, "resource_exhausted"},  {OVER_QUOTA, 429, "resource_exhausted"},
    };
    return refusal_by_rules(rules, COUNT(rules), err, (struct refusal){500, "internal", err->text});
}

void e2b_refuse(struct http_request *request, struct refusal refusal)
{
    struct buffer body = {0};
    buffer_printf(&body, "{\"code\":%u", refusal.status);
    json_write_text_member(&body, "message", refusal.message);
    buffer_add_text(&body, "}");
    api_reply_json(request, refusal.status, &body);
}

void e2b_write_rpc_error(struct buffer *out, struct refusal refusal)
{
    buffer_add_text(out, "{");
    json_write_text_member(out, "code", refusal.code);
    json_write_text_member(out, "message", refusal.message);
    buffer_add_text(out, "}");
}

void e2b_refuse_rpc(struct http_request *request, struct refusal refusal)
{
    /* The refusals that all routes share have Hutch's own codes. */
    static const struct {
        const char *own;
        const char *connect;
    } codes[] = {
        {"host_not_allowed", "permission_denied"}, {"origin_not_allowed", "permission_denied"},
        {"method_not_allowed", "unimplemented"},   {"dialect_off", "unimplemented"},
        {"bad_framing", "invalid_argument"},       {"invalid_request", "invalid_argument"},
        {"body_too_large", "resource_exhausted"},  {"busy", "unavailable"},
        {"quota_exceeded", "resource_exhausted"},  {"forbidden", "permission_denied"},
    };
    for (size_t i = 0; i < COUNT(codes); i++)
        if (span_is(span_of(refusal.code), codes[i].own))
            refusal.code = codes[i].connect;
    struct buffer body = {0};
    e2b_write_rpc_error(&body, refusal);
    api_reply_json(request, refusal.status, &body);
}

void e2b_refuse_in_text(struct http_request *request, struct refusal refusal)
{
    struct buffer body = {0};
    buffer_add_text(&body, refusal.message);
    http_reply(request, refusal.status, "text/plain; charset=utf-8", &body);
}

void e2b_refuse_gone(struct http_request *request, const char *why)
{
    AUTO(string_drop) char *message = string_format("a running sandbox was not found: %s", why);
    e2b_refuse(request, (struct refusal){.status = 502, .message = message});
}

void e2b_reply_no_content(struct http_request *request)
{
    http_reply(request, 204, NULL, &(struct buffer){0});
}
