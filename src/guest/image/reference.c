#include "guest/image/reference.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define DIGITS "0123456789"
#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"
#define UPPER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define MAX_REFERENCE 1024

/* How many of the first bytes are in the alphabet. */
static size_t count_leading(struct span text, const char *alphabet)
{
    size_t size = 0;
    while (size < text.size && text.data[size] && strchr(alphabet, text.data[size]))
        size++;
    return size;
}

static bool is_made_of(struct span text, const char *alphabet)
{
    return text.size > 0 && count_leading(text, alphabet) == text.size;
}

/* Cuts *text at the last separator. *tail gets what followed it. */
static bool cut_tail(struct span *text, char separator, struct span *tail)
{
    const char *at = text->size > 0 ? memrchr(text->data, separator, text->size) : NULL;
    if (!at)
        return false;
    *tail = span_from(*text, (size_t)(at - text->data) + 1);
    text->size = (size_t)(at - text->data);
    return true;
}

static bool store(char *field, size_t capacity, const char *prefix, struct span text)
{
    return (size_t)snprintf(field, capacity, "%s%.*s", prefix, (int)text.size, text.data) <
           capacity;
}

bool is_digest_hex(struct span text)
{
    return text.size == DIGEST_DIGITS && is_made_of(text, DIGITS "abcdef");
}

bool is_docker_hub(struct span registry)
{
    return span_list_has(span_of(DOCKER_HUB " index.docker.io registry-1.docker.io"), ' ',
                         registry);
}

static bool is_host_name(struct span host)
{
    if (!is_made_of(host, LOWER_CASE DIGITS "-.") || host.size > 253 ||
        host.data[host.size - 1] == '.')
        return false;
    struct span label = {0};
    while (span_split(&host, '.', &label))
        if (label.size == 0 || label.size > 63 || label.data[0] == '-' ||
            label.data[label.size - 1] == '-')
            return false;
    /* Resolvers take 127.1 and 0x7f000001 for addresses. */
    return !is_made_of(label, DIGITS) && !span_starts_with(label, "0x");
}

static bool read_host(struct span host, struct reference *out)
{
    char bare[INET6_ADDRSTRLEN];
    struct in6_addr six;
    struct in_addr four;
    if (!store(out->host, sizeof out->host, "", host))
        return false;
    if (host.size > 2 && host.data[0] == '[' && host.data[host.size - 1] == ']') {
        if (!store(bare, sizeof bare, "", (struct span){host.data + 1, host.size - 2}) ||
            inet_pton(AF_INET6, bare, &six) != 1)
            return false;
        out->loopback = IN6_IS_ADDR_LOOPBACK(&six);
        return true;
    }
    if (inet_pton(AF_INET, out->host, &four) == 1) {
        out->loopback = ntohl(four.s_addr) >> 24 == 127;
        return true;
    }
    out->loopback = span_is(host, "localhost");
    return is_host_name(host);
}

static const char *read_registry(struct span given, struct reference *out)
{
    if (is_docker_hub(given)) {
        (void)store(out->registry, sizeof out->registry, "", span_of(DOCKER_HUB));
        (void)store(out->host, sizeof out->host, "", span_of("registry-1.docker.io"));
        return NULL;
    }
    if (!store(out->registry, sizeof out->registry, "", given))
        return "the registry's name is too long";
    for (char *letter = out->registry; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    struct span host = span_of(out->registry);
    struct span port;
    if (!span_ends_with_any_case(host, "]") && cut_tail(&host, ':', &port)) {
        double number = 0;
        if (!is_made_of(port, DIGITS) || port.data[0] == '0' || !span_to_number(port, &number) ||
            number > 65535)
            return "the port must be a number from 1 to 65535";
        out->port = (unsigned)number;
    }
    return read_host(host, out) ? NULL : "the registry is not a host name or an IP address";
}

/* Letters and digits, joined by one dot, one or two underscores, or any number of hyphens. */
static bool is_repository_part(struct span part)
{
    for (;;) {
        size_t word = count_leading(part, LOWER_CASE DIGITS);
        if (word == 0 || word == part.size)
            return word > 0;
        part = span_from(part, word);
        struct span joint = {part.data, count_leading(part, "._-")};
        if (!is_made_of(joint, "-") && !span_list_has(span_of(". _ __"), ' ', joint))
            return false;
        part = span_from(part, joint.size);
    }
}

static const char *read_repository(struct span name, struct reference *out)
{
    if (name.size == 0 || name.data[name.size - 1] == '/')
        return "the image's name is missing";
    struct span rest = name;
    for (struct span part; span_split(&rest, '/', &part);)
        if (!is_repository_part(part))
            return "a name is lower-case letters and digits, joined by . _ - or /";
    bool official = strcmp(out->registry, DOCKER_HUB) == 0 && !span_contains(name, "/");
    if (!store(out->repository, sizeof out->repository, official ? "library/" : "", name))
        return "the name is longer than 255 characters";
    return NULL;
}

static const char *read_version(struct span *name, struct reference *out)
{
    struct span tail;
    if (cut_tail(name, '@', &tail)) {
        struct span hex = span_from(tail, strlen(DIGEST_PREFIX));
        if (!span_starts_with(tail, DIGEST_PREFIX) || !is_digest_hex(hex))
            return "a digest is sha256: and 64 lower-case hex digits";
        (void)store(out->digest, sizeof out->digest, "", hex);
    }
    if (!cut_tail(name, ':', &tail)) {
        (void)store(out->tag, sizeof out->tag, "", span_of(out->digest[0] ? "" : "latest"));
        return NULL;
    }
    if (!is_made_of(tail, LOWER_CASE UPPER_CASE DIGITS "_.-") || count_leading(tail, ".-") > 0 ||
        !store(out->tag, sizeof out->tag, "", tail))
        return "a tag is up to 128 letters, digits and _ . - and does not start with . or -";
    return NULL;
}

/* The first part is a registry only if no repository could start that way. */
static bool names_registry(struct span first)
{
    return span_is(first, "localhost") || !is_made_of(first, LOWER_CASE DIGITS "_-");
}

/* Returns what is wrong, or NULL. */
static const char *read_reference(struct span text, struct reference *out)
{
    if (text.size > MAX_REFERENCE)
        return "it is too long";
    if (!is_made_of(text, LOWER_CASE UPPER_CASE DIGITS "._-/:@[]"))
        return text.size > 0 ? "it holds a character that no reference can" : "it is empty";
    out->plain_http = span_starts_with(text, "http://");
    bool is_url = out->plain_http || span_starts_with(text, "https://");
    if (is_url || span_starts_with(text, "docker://"))
        text = span_from(text, count_leading(text, LOWER_CASE) + strlen("://"));

    struct span name = text;
    struct span registry = {0};
    bool has_registry = span_contains(text, "/") && span_split(&name, '/', &registry) &&
                        (is_url || names_registry(registry));
    if (is_url && !has_registry)
        return "the image's name is missing";
    if (!has_registry) {
        name = text;
        registry = span_of(DOCKER_HUB);
    }
    return read_registry(registry, out) ?: read_version(&name, out) ?: read_repository(name, out);
}

int reference_parse(struct span text, struct reference *out, struct error *err)
{
    struct reference reference = {0};
    const char *fault = read_reference(text, &reference);
    if (fault)
        return error_set(err, EINVAL,
                         "\"%.*s\" is not an image reference: %s. Write "
                         "[HOST[:PORT]/]NAME[:TAG][@sha256:DIGEST], as in python:3.12-slim",
                         SPAN_FORMAT(text), fault);
    *out = reference;
    return 0;
}
