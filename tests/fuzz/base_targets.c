/* JSON and the small encodings. */
#include "api/ragflow/python_literal.h"
#include "api/rock/text.h"
#include "base/base64.h"
#include "base/json.h"
#include "base/percent.h"
#include "base/utf8.h"
#include "engine/outputs.h"
#include "fuzz.h"

#include <iconv.h>
#include <jansson.h>
#include <math.h>
#include <string.h>

/* Writes the value again from what the readers make of it. */
static void rebuild(struct span value, struct buffer *out)
{
    AUTO(buffer_drop) struct buffer text = {0};
    struct span key;
    struct span inner;
    switch (json_type_of(value)) {
    case JSON_IS_STRING:
        (void)json_read_string(value, &text);
        PROVE(utf8_is_valid(buffer_span(&text)));
        json_write_string(out, buffer_span(&text));
        break;
    case JSON_IS_ARRAY:
        buffer_add_text(out, "[");
        while (json_next_element(&value, &inner)) {
            json_write_separator(out);
            rebuild(inner, out);
        }
        buffer_add_text(out, "]");
        break;
    case JSON_IS_OBJECT:
        buffer_add_text(out, "{");
        while (json_next_member(&value, &key, &inner)) {
            json_write_separator(out);
            rebuild(key, out);
            buffer_add_text(out, ":");
            rebuild(inner, out);
        }
        buffer_add_text(out, "}");
        break;
    default:
        buffer_add_span(out, value);
    }
}

static json_t *load(struct span text)
{
    return json_loadb(text.data, text.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
}

static void prove_equal(const json_t *expected, const struct buffer *text)
{
    prove_json(buffer_span(text));
    json_t *found = load(buffer_span(text));
    PROVE(!expected || json_equal(expected, found));
    json_decref(found);
}

static bool fuzz_json(struct span input)
{
    AUTO(buffer_drop) struct buffer rebuilt = {0};
    AUTO(buffer_drop) struct buffer compact = {0};
    struct span value;
    struct json_fault fault;
    json_t *theirs = load(input);
    bool accepted = json_check(input, &value, &fault);
    if (accepted) {
        prove_json(input);
        rebuild(value, &rebuilt);
        prove_equal(theirs, &rebuilt);
        json_write_compact(&compact, value);
        prove_equal(theirs, &compact);
        PROVE(!strpbrk(compact.data, "\r\n"));
    } else {
        /* Jansson takes a NUL for the end. */
        PROVE(!theirs || strstr(fault.reason, "nest") || span_has_nul(input));
        PROVE(fault.offset <= input.size);
    }
    json_decref(theirs);
    return accepted;
}

static bool fuzz_base64(struct span input)
{
    AUTO(buffer_drop) struct buffer text = {0};
    AUTO(buffer_drop) struct buffer bytes = {0};
    base64_encode(&text, input);
    PROVE(base64_decode(&bytes, buffer_span(&text)) && span_equals(buffer_span(&bytes), input));
    buffer_truncate(&bytes, 0);
    bool accepted = base64_decode(&bytes, input);
    PROVE(!accepted || (bytes.size + 2) / 3 * 4 == input.size);
    return accepted;
}

static bool iconv_takes(struct span text)
{
    static iconv_t converter;
    converter = converter ?: iconv_open("UTF-32LE", "UTF-8");
    AUTO(buffer_drop) struct buffer wide = {0};
    size_t room = 4 * text.size + 4;
    char *to = buffer_reserve(&wide, room);
    return iconv(converter, &(char *){(char *)text.data}, &text.size, &to, &room) != (size_t)-1;
}

static bool fuzz_utf8(struct span input)
{
    AUTO(buffer_drop) struct buffer out = {0};
    bool is_valid = utf8_is_valid(input);
    PROVE(is_valid == iconv_takes(input));
    PROVE(input.size - utf8_complete_size(input) <= (is_valid ? 0 : 3));
    utf8_add_abridged(&out, input, 64);
    PROVE(!is_valid || utf8_is_valid(buffer_span(&out)));
    utf8_from_saved_text(&out, input);
    buffer_truncate(&out, 0);
    json_write_string(&out, input);
    prove_json(buffer_span(&out));
    return is_valid;
}

static bool fuzz_percent(struct span input)
{
    AUTO(buffer_drop) struct buffer text = {0};
    AUTO(buffer_drop) struct buffer bytes = {0};
    for (size_t i = 0; i < input.size; i++)
        buffer_printf(&text, i % 2 ? "%%%02x" : "%%%02X", (unsigned char)input.data[i]);
    PROVE(percent_decode(&bytes, buffer_span(&text)) && span_equals(buffer_span(&bytes), input));
    return percent_decode(&bytes, input);
}

static bool fuzz_number(struct span input)
{
    double number = 0;
    bool accepted = span_to_number(input, &number);
    PROVE(!accepted || isfinite(number));
    return accepted;
}

static bool fuzz_outputs(struct span input)
{
    AUTO(buffer_drop) struct buffer picked = {0};
    struct span declared;
    struct span value;
    struct json_fault fault;
    struct error err;
    if (!json_check(take_part(&input), &declared, &fault) || !json_check(input, &value, &fault) ||
        json_type_of(declared) != JSON_IS_OBJECT || outputs_check_declaration(declared, &err) < 0 ||
        outputs_pick(declared, value, &picked, &err) < 0)
        return false;
    prove_json(buffer_span(&picked));
    return true;
}

/* RAGFlow evaluates it, so outside its strings there may be no call, name or operator. */
static bool fuzz_python_literal(struct span input)
{
    AUTO(buffer_drop) struct buffer literal = {0};
    struct span value;
    if (!json_check(input, &value, &(struct json_fault){0}))
        return false;
    python_literal_write(&literal, value);
    int quote = 0;
    for (const char *at = literal.data; at < literal.data + literal.size; at++) {
        PROVE(*at != '\0' && *at != '\n' && *at != '\r');
        if (quote && *at == '\\')
            at++;
        else if (quote ? *at == quote : *at == '"' || *at == '\'')
            quote = quote ? 0 : *at == '"' ? '"' : '\'';
        else
            PROVE(quote || strchr("0123456789.+-eE[]{},: TrueFalseNone", *at));
    }
    PROVE(!quote);
    return true;
}

static bool fuzz_rock_text(struct span input)
{
    AUTO(buffer_drop) struct buffer text = {0};
    struct codec codec = {input.size % ENCODING_COUNT, input.size / 4 % BAD_BYTES_COUNT};
    (void)rock_read_size(input, &(double){0});
    rock_decode_output(&text, input);
    rock_decode_terminal(&text, input);
    bool accepted = rock_decode_file(&text, input, codec, &(struct error){0}) == 0;
    PROVE(utf8_is_valid(buffer_span(&text)));
    return accepted;
}

const struct target base_targets[] = {
    {"json", fuzz_json},
    {"base64", fuzz_base64},
    {"utf8", fuzz_utf8},
    {"percent", fuzz_percent},
    {"number", fuzz_number},
    {"outputs", fuzz_outputs},
    {"rock_text", fuzz_rock_text},
    {"python_literal", fuzz_python_literal},
    {0},
};
