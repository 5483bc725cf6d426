#include <ctype.h>
#include <string.h>

#include "base/json.h"
#include "base/utf8.h"

struct scanner {
    struct span text;
    size_t at;
    const char *reason;
    bool is_part;
};

static bool fail(struct scanner *scanner, const char *reason)
{
    scanner->reason = scanner->at < scanner->text.size ? reason : "the text ends too early";
    return false;
}

static int peek(const struct scanner *scanner)
{
    return scanner->at < scanner->text.size ? (unsigned char)scanner->text.data[scanner->at] : -1;
}

static bool accept_one_of(struct scanner *scanner, const char *characters)
{
    for (int next = peek(scanner); *characters; characters++) {
        if (*characters == next) {
            scanner->at++;
            return true;
        }
    }
    return false;
}

static void skip_space(struct scanner *scanner)
{
    while (peek(scanner) <= ' ' && accept_one_of(scanner, " \t\r\n"))
        continue;
}

static bool accept_word(struct scanner *scanner, const char *word)
{
    if (!span_starts_with(span_from(scanner->text, scanner->at), word))
        return false;
    scanner->at += strlen(word);
    return true;
}

static bool scan_digits(struct scanner *scanner)
{
    if (!isdigit(peek(scanner)))
        return fail(scanner, "expected a digit");
    while (isdigit(peek(scanner)))
        scanner->at++;
    return true;
}

static bool scan_number(struct scanner *scanner)
{
    (void)accept_one_of(scanner, "-");
    if (!accept_one_of(scanner, "0") && !scan_digits(scanner))
        return false;
    if (accept_one_of(scanner, ".") && !scan_digits(scanner))
        return false;
    if (!accept_one_of(scanner, "eE"))
        return true;
    (void)accept_one_of(scanner, "+-");
    return scan_digits(scanner);
}

static bool scan_escape(struct scanner *scanner)
{
    if (!accept_one_of(scanner, "u"))
        return accept_one_of(scanner, "\"\\/bfnrt") || fail(scanner, "unknown escape");
    for (int i = 0; i < 4; i++)
        if (!accept_one_of(scanner, "0123456789abcdefABCDEF"))
            return fail(scanner, "\\u needs four hexadecimal digits");
    return true;
}

/*
 * Eight bytes at a time, while none is a quote, a backslash, a control character or beyond ASCII.
 */
static void skip_plain_text(struct scanner *scanner)
{
    const uint64_t ones = UINT64_MAX / 255;
    size_t at = scanner->at;
    for (uint64_t word; scanner->text.size - at >= sizeof word; at += sizeof word) {
        memcpy(&word, scanner->text.data + at, sizeof word);
        /* While all are ASCII, a subtraction sets a top bit only if some byte is too small. */
        uint64_t marks = word | (word - ones * ' ') | ((word ^ ones * '"') - ones) |
                         ((word ^ ones * '\\') - ones);
        if (marks & ones * 0x80)
            break;
    }
    scanner->at = at;
}

static bool scan_string(struct scanner *scanner)
{
    if (!accept_one_of(scanner, "\""))
        return fail(scanner, "expected a name in double quotes");
    for (unsigned steps = 0;; steps++) {
        if (steps % 8 == 0)
            skip_plain_text(scanner);
        int next = peek(scanner);
        if (next < ' ')
            return fail(scanner, "a line break or control character in a string must be escaped");
        size_t size = next < 0x80 ? 1 : utf8_character_size(span_from(scanner->text, scanner->at));
        if (size == 0)
            return fail(scanner, "the text is not UTF-8");
        scanner->at += size;
        if (next == '"')
            return true;
        if (next == '\\' && !scan_escape(scanner))
            return false;
    }
}

static bool scan_value(struct scanner *scanner, unsigned depth);

static bool scan_container(struct scanner *scanner, bool is_object, unsigned depth)
{
    _Static_assert(JSON_MAX_DEPTH == 128 && JSON_MAX_PART_DEPTH == 120,
                   "the messages below state the limits");
    if (scanner->is_part && depth > JSON_MAX_PART_DEPTH)
        return fail(scanner, "nested deeper than 120 levels");
    if (depth > JSON_MAX_DEPTH)
        return fail(scanner, "nested deeper than 128 levels");
    const char *closer = is_object ? "}" : "]";
    scanner->at++;
    skip_space(scanner);
    if (accept_one_of(scanner, closer))
        return true;
    do {
        skip_space(scanner);
        if (is_object) {
            if (!scan_string(scanner))
                return false;
            skip_space(scanner);
            if (!accept_one_of(scanner, ":"))
                return fail(scanner, "expected ':'");
            skip_space(scanner);
        }
        if (!scan_value(scanner, depth))
            return false;
        skip_space(scanner);
    } while (accept_one_of(scanner, ","));
    return accept_one_of(scanner, closer) ||
           fail(scanner, is_object ? "expected ',' or '}'" : "expected ',' or ']'");
}

static bool scan_value(struct scanner *scanner, unsigned depth)
{
    int next = peek(scanner);
    if (next == '{' || next == '[')
        return scan_container(scanner, next == '{', depth + 1);
    if (next == '"')
        return scan_string(scanner);
    if (next == '-' || isdigit(next))
        return scan_number(scanner);
    return accept_word(scanner, "true") || accept_word(scanner, "false") ||
           accept_word(scanner, "null") || fail(scanner, "expected a value");
}

static bool check(struct span text, bool is_part, struct span *value, struct json_fault *fault)
{
    struct scanner scanner = {.text = text, .is_part = is_part};
    skip_space(&scanner);
    size_t start = scanner.at;
    if (scan_value(&scanner, 0)) {
        size_t end = scanner.at;
        skip_space(&scanner);
        if (scanner.at == text.size) {
            *value = (struct span){text.data + start, end - start};
            return true;
        }
        scanner.reason = "more text follows the value";
    }
    *fault = (struct json_fault){.offset = scanner.at, .reason = scanner.reason};
    return false;
}

bool json_check(struct span text, struct span *value, struct json_fault *fault)
{
    return check(text, false, value, fault);
}

bool json_check_part(struct span text, struct span *value, struct json_fault *fault)
{
    return check(text, true, value, fault);
}
