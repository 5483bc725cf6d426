/* The parsers of what sandboxes and their clients send: tar archives and WebSocket frames. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "guest/files/tar.h"
#include "guest/files/tree_edit.h"
#include "net/websocket.h"
#include "unit.h"

static ssize_t read_span(void *context, void *bytes, size_t size, UNUSED struct error *err)
{
    struct span *rest = context;
    size = size < rest->size ? size : rest->size;
    size = size < 700 ? size : 700;
    memcpy(bytes, rest->data, size);
    *rest = span_from(*rest, size);
    return (ssize_t)size;
}

static void seal(struct tar_header *header)
{
    (void)snprintf(header->checksum, sizeof header->checksum, "%06o", tar_checksum(header));
}

static void add_member(struct buffer *archive, char type, const char *name, const char *target,
                       const char *content)
{
    static const char zeros[TAR_BLOCK];
    struct tar_header header = {.type = type, .mode = "4777", .magic = "ustar"};
    (void)snprintf(header.name, sizeof header.name, "%s", name);
    (void)snprintf(header.target, sizeof header.target, "%s", target);
    (void)snprintf(header.size, sizeof header.size, "%o", (unsigned)strlen(content));
    seal(&header);
    buffer_add(archive, &header, sizeof header);
    buffer_add_text(archive, content);
    buffer_add(archive, zeros, tar_padding(strlen(content)));
}

static void add_end(struct buffer *archive)
{
    buffer_add(archive, &(struct tar_header){0}, TAR_BLOCK);
}

TEST(pax_records_replace_the_headers_fields)
{
    AUTO(buffer_drop) struct buffer archive = {0};
    add_member(&archive, 'x', "pax", "", "14 path=a=b c\n20 size=99999999999\n13 mtime=7.5\n");
    add_member(&archive, TAR_FILE, "short", "", "");
    struct span rest = buffer_span(&archive);
    AUTO(tar_reader_drop) struct tar_reader reader = {.source = {read_span, &rest}};
    struct error err;
    assert_int_equal(tar_next(&reader, &err), 1);
    assert_text(&reader.name, "a=b c");
    assert_int_equal(reader.unread, 99999999999);
    assert_int_equal(reader.modified_s, 7);
    assert_int_equal(tar_next(&reader, &err), -EBADMSG);
}

TEST(any_archive_ends_or_is_refused)
{
    AUTO(buffer_drop) struct buffer sound = {0};
    add_member(&sound, 'x', "pax", "", "12 path=a/b\n14 linkpath=c\n10 size=3\n");
    add_member(&sound, TAR_FILE, "a", "", "abc");
    add_member(&sound, TAR_LONG_NAME, "long", "", "d/e");
    add_member(&sound, TAR_SYMLINK, "d", "a", "");
    add_end(&sound);
    uint64_t seed = 1;
    unsigned refused = 0;
    for (int round = 0; round < 20000; round++) {
        AUTO(buffer_drop) struct buffer archive = {0};
        buffer_add_span(&archive, buffer_span(&sound));
        for (uint32_t edits = 1 + draw(&seed, 3); edits > 0; edits--) {
            char *block = archive.data + TAR_BLOCK * draw(&seed, archive.size / TAR_BLOCK);
            bool is_header = strcmp(block + offsetof(struct tar_header, magic), "ustar") == 0;
            block[draw(&seed, is_header ? 160 : 40)] = "\x80\xff 079=\nxLK15"[draw(&seed, 14)];
            if (is_header)
                seal((struct tar_header *)block);
        }
        struct span rest = buffer_span(&archive);
        AUTO(tar_reader_drop) struct tar_reader reader = {.source = {read_span, &rest}};
        struct error err;
        int found = 0;
        while ((found = tar_next(&reader, &err)) > 0)
            assert_int_equal(strlen(buffer_text(&reader.name)), reader.name.size);
        assert_true(found == 0 || found == -EBADMSG);
        refused += found < 0;
    }
    assert_in_range(refused, 1000, 19000);
}

static void ignore_skipped(UNUSED void *context, UNUSED const char *name, UNUSED const char *why)
{
}

static void draw_path(uint64_t *seed, struct buffer *out, size_t choices)
{
    static const char *const parts[] = {"a", "b", ".", "..", "..", "canary"};
    for (uint32_t count = 1 + draw(seed, 3); count > 0; count--)
        buffer_printf(out, "%s%s", parts[draw(seed, choices)], count > 1 ? "/" : "");
}

static void assert_nothing_leads_out(const char *path, const char *inside, unsigned depth)
{
    AUTO(string_drop) char *resolved = realpath(path, NULL);
    assert_true(!resolved || path_is_within(resolved, inside));
    for (char name = 'a'; resolved && depth > 0 && name <= 'b'; name++) {
        AUTO(string_drop) char *inner = string_format("%s/%c", path, name);
        assert_nothing_leads_out(inner, inside, depth - 1);
    }
}

TEST(no_series_of_links_leads_out_of_the_folder)
{
    static const char types[] = {TAR_FILE, TAR_FOLDER, TAR_SYMLINK, TAR_SYMLINK, TAR_HARD_LINK};
    char pattern[] = "/dev/shm/hutch-test-XXXXXX";
    assert_non_null(mkdtemp(pattern));
    AUTO(string_drop) char *top = realpath(pattern, NULL);
    /* Deep enough that even a faulty unpacker stays within the test's own folder. */
    AUTO(string_drop) char *outside = string_format("%s/1/2/3/4/5/6/7/8/9/10/11/12", top);
    AUTO(string_drop) char *inside = string_format("%s/inside", outside);
    struct error err;
    uint64_t seed = 2;
    for (int round = 0; round < 1500; round++) {
        AUTO(buffer_drop) struct buffer archive = {0};
        for (int member = 0; member < 4; member++) {
            AUTO(buffer_drop) struct buffer name = {0};
            AUTO(buffer_drop) struct buffer target = {0};
            draw_path(&seed, &name, 2);
            draw_path(&seed, &target, 6);
            add_member(&archive, types[draw(&seed, sizeof types)], name.data, target.data, "");
        }
        add_end(&archive);
        struct span rest = buffer_span(&archive);
        (void)tar_unpack((struct tar_source){read_span, &rest},
                         &(struct tar_destination){.folder = inside, .skipped = ignore_skipped},
                         &err);
        assert_nothing_leads_out(inside, inside, 3);
        assert_int_equal(tree_remove(inside, true, &err), 0);
        assert_int_equal(rmdir(outside), 0);
    }
    assert_int_equal(tree_remove(top, true, &err), 0);
}

TEST(the_handshake_is_that_of_rfc_6455)
{
    AUTO(buffer_drop) struct buffer accept = {0};
    websocket_add_accept(&accept, span_of("dGhlIHNhbXBsZSBub25jZQ=="));
    assert_text(&accept, "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
}

TEST(frames_survive_any_size_and_any_cut)
{
    static const size_t sizes[] = {0, 1, 125, 126, 65535, 65536, 200000};
    static char content[200000];
    uint64_t seed = 3;
    for (size_t i = 0; i < sizeof content; i++)
        content[i] = (char)draw(&seed, 256);
    for (int masked = 0; masked <= 1; masked++) {
        AUTO(buffer_drop) struct buffer wire = {0};
        AUTO(websocket_reader_drop) struct websocket_reader reader = {.masked = masked};
        for (size_t i = 0; i < COUNT(sizes); i++)
            websocket_add_frame(&wire, WEBSOCKET_BINARY, (struct span){content, sizes[i]}, masked);
        size_t count = 0;
        for (size_t at = 0; at < wire.size; at++) {
            struct websocket_message message;
            buffer_add(&reader.inbox, wire.data + at, 1);
            while (websocket_next(&reader, &message) > 0)
                assert_true(span_equals(message.payload, (struct span){content, sizes[count++]}));
        }
        assert_int_equal(count, COUNT(sizes));
    }
}

static int first_outcome(const char *wire, size_t size)
{
    AUTO(websocket_reader_drop) struct websocket_reader reader = {0};
    buffer_add(&reader.inbox, wire, size);
    return websocket_next(&reader, &(struct websocket_message){0});
}

#define OUTCOME(wire) first_outcome(wire, sizeof(wire) - 1)

TEST(bad_frames_are_refused)
{
    assert_int_equal(OUTCOME("\x01\x01\xc3\x80\x01\xa9"), 1);
    assert_int_equal(OUTCOME("\x81\x01\xff"), -WEBSOCKET_BAD_TEXT);
    assert_int_equal(OUTCOME("\x82\x7f\xff\xff\xff\xff\xff\xff\xff\xff"), -WEBSOCKET_TOO_BIG);
    assert_int_equal(OUTCOME("\x80\x00"), -WEBSOCKET_PROTOCOL_ERROR);
    assert_int_equal(OUTCOME("\x01\x00\x81\x00"), -WEBSOCKET_PROTOCOL_ERROR);
    assert_int_equal(OUTCOME("\x09\x00"), -WEBSOCKET_PROTOCOL_ERROR);
    assert_int_equal(OUTCOME("\xc1\x00"), -WEBSOCKET_PROTOCOL_ERROR);
    assert_int_equal(OUTCOME("\x81\x80"), -WEBSOCKET_PROTOCOL_ERROR);
}

TEST(any_bytes_give_messages_or_a_refusal)
{
    static const char likely[] = "\x00\x01\x02\x03\x09\x7e\x7f\x80\x81\x82\x88\x89\x8a\xfe";
    uint64_t seed = 4;
    for (int round = 0; round < 50000; round++) {
        AUTO(websocket_reader_drop) struct websocket_reader reader = {.masked = round % 2};
        struct websocket_message message;
        int found = 0;
        for (size_t size = 1; size <= 40 && found == 0; size++) {
            buffer_add(&reader.inbox, &likely[draw(&seed, sizeof likely - 1)], 1);
            while ((found = websocket_next(&reader, &message)) > 0)
                assert_true(message.opcode != WEBSOCKET_CONTINUATION &&
                            message.payload.size < size);
        }
    }
}

RUN_TESTS(cmocka_unit_test(pax_records_replace_the_headers_fields),
          cmocka_unit_test(any_archive_ends_or_is_refused),
          cmocka_unit_test(no_series_of_links_leads_out_of_the_folder),
          cmocka_unit_test(the_handshake_is_that_of_rfc_6455),
          cmocka_unit_test(frames_survive_any_size_and_any_cut),
          cmocka_unit_test(bad_frames_are_refused),
          cmocka_unit_test(any_bytes_give_messages_or_a_refusal))
