/* What the fuzz targets share. Each program links driver.c and defines `target_tables`. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/memory.h"

/* In the current folder, and in memory. Targets may write here and nowhere else. */
#define SCRATCH "scratch"

struct target {
    const char *name; /* NULL ends a table */
    /* Returns whether the parser accepted the input, which shows that the seeds are sound. */
    bool (*run)(struct span input);
};

/* Up to a NULL. */
extern const struct target *const target_tables[];

#define PROVE(claim) ((claim) ? (void)0 : disprove(#claim, __FILE__, __LINE__))
_Noreturn void disprove(const char *claim, const char *file, int line);

/* Exactly one JSON value, in Jansson's opinion too. */
void prove_json(struct span text);
void prove_same(const struct buffer *left, const struct buffer *right);

/* For a target with several inputs: takes the next, up to a line "~" or the end. */
struct span take_part(struct span *rest);

/* Cuts a stream into pieces, at places that follow from its bytes. Zeroed gives it whole. */
struct cutter {
    uint64_t state;
};
struct cutter cutter_for(struct span stream);
bool cutter_next(struct cutter *cutter, struct span *rest, struct span *piece);

/* `read` notes what it found in the stream. That must not depend on where the stream is cut. */
bool prove_cuts_harmless(struct span stream, bool (*read)(struct span stream, struct cutter cutter,
                                                          struct buffer *found));

/* Gives each block with ustar's magic its checksum, which a mutation would never hit on. */
void mend_tar_checksums(struct buffer *archive);

/* Empties SCRATCH, and returns it opened. */
int scratch_renew(void);
void scratch_write(const char *name, struct span content);
