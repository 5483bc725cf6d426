#include "api/mcp/content.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/json.h"
#include "base/utf8.h"

void content_drop(struct content *content)
{
    buffer_drop(&content->text);
    buffer_drop(&content->images);
}

void content_add(struct content *content, const char *title, struct span text, size_t max_size)
{
    if (text.size == 0)
        return;
    buffer_end_line(&content->text);
    if (title)
        buffer_printf(&content->text, "[%s]\n", title);
    utf8_add_abridged(&content->text, text, max_size);
}

void content_note(struct content *content, const char *format, ...)
{
    char note[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(note, sizeof note, format, arguments);
    va_end(arguments);
    buffer_end_line(&content->text);
    buffer_printf(&content->text, "[%s]", note);
}

/* By content, since a model's API refuses the whole conversation over one mislabelled image. */
static const char *image_type_of(struct span bytes)
{
    if (span_starts_with(bytes, "\x89PNG\r\n\x1a\n"))
        return "image/png";
    if (span_starts_with(bytes, "\xff\xd8\xff"))
        return "image/jpeg";
    if (span_starts_with(bytes, "GIF87a") || span_starts_with(bytes, "GIF89a"))
        return "image/gif";
    if (bytes.size > 8 && span_starts_with(bytes, "RIFF") &&
        span_starts_with(span_from(bytes, 8), "WEBP"))
        return "image/webp";
    return NULL;
}

bool content_add_image(struct content *content, struct span bytes)
{
    const char *type = image_type_of(bytes);
    if (!type)
        return false;
    if (content->image_count == MAX_IMAGES || bytes.size > MAX_IMAGE_SIZE) {
        content->images_left_out++;
        return true;
    }
    content->image_count++;
    buffer_printf(&content->images, ",{\"type\":\"image\",\"mimeType\":\"%s\",\"data\":", type);
    json_write_base64(&content->images, bytes);
    buffer_add_text(&content->images, "}");
    return true;
}

void content_write(struct buffer *out, struct content *content)
{
    if (content->images_left_out > 0)
        content_note(content, "images left out: %zu; a call returns at most %d, of %g MB each",
                     content->images_left_out, MAX_IMAGES, MAX_IMAGE_SIZE / 1e6);
    if (content->text.size == 0 && content->image_count == 0)
        content_note(content, "no output");
    buffer_add_text(out, ",\"content\":[");
    if (content->text.size > 0) {
        buffer_add_text(out, "{\"type\":\"text\",\"text\":");
        json_write_string(out, buffer_span(&content->text));
        buffer_add_text(out, "}");
    }
    buffer_add_span(out, span_from(buffer_span(&content->images), content->text.size == 0));
    buffer_printf(out, "],\"isError\":%s", content->is_error ? "true" : "false");
}
