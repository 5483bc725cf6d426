#include "net/multipart.h"
#include "unit.h"

#define TYPE "multipart/form-data; boundary=\"b 1\""
#define HEAD "--b 1\r\nContent-Disposition: form-data; "
#define ROUNDS 10000

static const char sample[] =
    "preamble\r\n" HEAD "name=path\r\n\r\n/a\r\n" HEAD
    "name=\"file\"; filename=\"d/a;%22b\\\\=\\\".txt\"\r\nContent-Type: text/plain\r\n\r\n"
    "one\r\n--b \r\n\r\n--b 1 \r\ncontent-disposition: form-data; NAME=\"\"\r\n\r\n\r\n--b "
    "1--\r\nend";

/* What is read from a body that comes `step` bytes at a time. */
static struct buffer describe(struct span body, size_t step)
{
    AUTO(multipart_drop) struct multipart form = {0};
    struct buffer out = {0};
    struct error err;
    assert_int_equal(multipart_open(&form, span_of(TYPE), &err), 0);
    for (struct span data;;) {
        int piece = multipart_next(&form, &data, &err);
        if (piece < 0 || piece == MULTIPART_END || (piece == MULTIPART_MORE && body.size == 0)) {
            buffer_add_text(&out, piece < 0 ? err.text : piece == MULTIPART_END ? "end" : "short");
            return out;
        }
        if (piece == MULTIPART_MORE) {
            size_t size = body.size < step ? body.size : step;
            multipart_feed(&form, (struct span){body.data, size});
            body = span_from(body, size);
        } else if (piece == MULTIPART_PART) {
            buffer_printf(&out, "%s|%s<", form.name, form.filename ?: "-");
        } else {
            buffer_add_span(&out, piece == MULTIPART_DATA ? data : span_of(">"));
        }
    }
}

static void assert_read(const char *body, const char *part)
{
    AUTO(buffer_drop) struct buffer read = describe(span_of(body), 4096);
    assert_mentions(buffer_text(&read), part);
}

TEST(a_form_reads_the_same_however_it_is_cut)
{
    for (size_t step = 1; step < sizeof sample; step++) {
        AUTO(buffer_drop) struct buffer read = describe(span_of(sample), step);
        assert_text(&read, "path|-</a>file|d/a;\"b\\=\".txt<one\r\n--b \r\n>|-<>end");
    }
}

TEST(faults_are_named)
{
    assert_read("", "short");
    assert_read(HEAD "name=a\r\n\r\nx\r\n--b 1", "a|-<x>short");
    assert_read(HEAD "name=a\r\n\r\nx\r\n--b 12\r\n\r\n", "choose another");
    assert_read(HEAD "name=\"a\r\n\r\n", "malformed");
    assert_read(HEAD "name=a; name=b\r\n\r\n", "malformed");
    assert_read(HEAD "filename=a\r\n\r\n", "with a name");
    AUTO(buffer_drop) struct buffer endless = {0};
    buffer_printf(&endless, HEAD "%*s", (int)MULTIPART_MAX_HEAD * 2, "");
    assert_read(endless.data, "larger than 16 KiB");
    assert_read(endless.data + 1, "does not start with");
}

TEST(the_content_type_must_give_a_boundary)
{
    static const char *const types[] = {
        "", "text/plain; boundary=a", "multipart/form-data",
        "multipart/form-data; boundary=", "multipart/form-data; boundary=\"a"};
    for (size_t i = 0; i < COUNT(types); i++)
        assert_int_equal(
            multipart_open(&(struct multipart){0}, span_of(types[i]), &(struct error){0}),
            -EBADMSG);
}

TEST(a_mutated_form_reads_the_same_however_it_is_cut)
{
    uint64_t seed = 1;
    unsigned complete = 0;
    for (int round = 0; round < ROUNDS; round++) {
        struct span body = mutate(&seed, sample);
        AUTO(buffer_drop) struct buffer whole = describe(body, body.size);
        AUTO(buffer_drop) struct buffer cut = describe(body, 1 + draw(&seed, 20));
        assert_text(&cut, buffer_text(&whole));
        complete += span_ends_with_any_case(buffer_span(&whole), ">end");
        free((void *)body.data);
    }
    assert_in_range(complete, ROUNDS / 10, ROUNDS * 9 / 10);
}

RUN_TESTS(cmocka_unit_test(a_form_reads_the_same_however_it_is_cut),
          cmocka_unit_test(faults_are_named),
          cmocka_unit_test(the_content_type_must_give_a_boundary),
          cmocka_unit_test(a_mutated_form_reads_the_same_however_it_is_cut))
