#include "api/media_type.h"

#include <string.h>

#include "base/macros.h"
#include "base/span.h"

#define OFFICE "application/vnd.openxmlformats-officedocument."

static const struct {
    const char *suffixes;
    const char *type;
} media_types[] = {
    {".png", "image/png"},
    {".jpg .jpeg", "image/jpeg"},
    {".gif", "image/gif"},
    {".webp", "image/webp"},
    {".svg", "image/svg+xml"},
    {".pdf", "application/pdf"},
    {".csv", "text/csv"},
    {".tsv", "text/tab-separated-values"},
    {".json", "application/json"},
    {".html .htm", "text/html"},
    {".xml", "application/xml"},
    {".md", "text/markdown"},
    {".txt .log .py .js .sh", "text/plain"},
    {".xlsx", OFFICE "spreadsheetml.sheet"},
    {".docx", OFFICE "wordprocessingml.document"},
    {".pptx", OFFICE "presentationml.presentation"},
    {".zip", "application/zip"},
    {".wav", "audio/wav"},
    {".mp4", "video/mp4"},
};

const char *media_type_of(const char *path)
{
    for (size_t i = 0; i < COUNT(media_types); i++)
        if (span_list_has(span_of(media_types[i].suffixes), ' ', span_of(strrchr(path, '.'))))
            return media_types[i].type;
    return "application/octet-stream";
}
