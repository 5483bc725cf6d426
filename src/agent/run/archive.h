/*
 * What is kept of agent runs: a folder for each in the store, which only the server writes, and
 * whose names it chooses. Besides the parts that agents.h names, one holds the record, without
 * which the folder is deleted at the next start, and until the run ends, links to its uploads.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define ARCHIVE_FORMAT 1
#define RECORD_PART "run.json"
#define PROJECT_PART "project.tar"
#define SOURCE_PART "source.tar"
/* A file on its way from the sandbox. */
#define FETCHED_PART "fetched"

/* These two return a descriptor, or -1 with errno. */
int archive_open_folder(int shelf, const char *id);
int archive_open_part(int shelf, const char *id, const char *part, int flags);

/* Blocks on the disk. The last record goes there only after every other part. */
int archive_store(int shelf, const char *id, struct span record, bool is_last, struct error *err);

/*
 * For a run that is not under way. If it had not ended, it reads as interrupted, and this is 1.
 * Fails with ENOENT if there is no record, and EBADMSG if it is damaged or in a newer format.
 */
int archive_read_record(int shelf, const char *id, struct buffer *out, struct error *err);

/* What only a run that is under way needs. */
void archive_tidy(int shelf, const char *id);
void archive_delete(int shelf, const char *id);
