/*
 * Tar archives, as streams. Written in GNU's format; read in that, ustar and pax. The code is our
 * own because it must run in a static program, in images that have no tar.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

#define TAR_BLOCK 512

enum tar_type {
    TAR_FILE = '0',
    TAR_HARD_LINK = '1',
    TAR_SYMLINK = '2',
    TAR_FOLDER = '5',
    TAR_SPECIAL = '6', /* a FIFO or a device */
    TAR_LONG_NAME = 'L',
    TAR_LONG_TARGET = 'K',
};

struct tar_header {
    char name[100];
    char mode[8];
    char uid[8];
    char gid[8];
    char size[12];
    char modified[12];
    char checksum[8];
    char type;
    char target[100];
    char magic[8];
    char unused[80];
    char prefix[155];
    char padding[12];
};

unsigned tar_checksum(const struct tar_header *header);

static inline size_t tar_padding(uint64_t size)
{
    return (size_t)(-size % TAR_BLOCK);
}

struct tar_sink {
    int (*write)(void *context, struct span bytes, struct error *err);
    void *context;
};

/* The folder's contents, named from within it. FIFOs, sockets and devices are left out. */
int tar_pack(const char *folder, struct tar_sink sink, struct error *err);

struct tar_source {
    ssize_t (*read)(void *context, void *bytes, size_t size, struct error *err); /* 0 at the end */
    void *context;
};

/* Zero but for its source. */
struct tar_reader {
    struct tar_source source;
    /* The entry at hand. */
    enum tar_type type;
    struct buffer name;
    struct buffer target;
    mode_t mode;
    int64_t modified_s;
    uint64_t unread;
    size_t padding;
};

/* Returns 1, or 0 once the source has been read to its end. A bad archive is EBADMSG. */
int tar_next(struct tar_reader *reader, struct error *err);
/* The entry's contents. Returns the count, or 0 at their end. */
ssize_t tar_read(struct tar_reader *reader, void *bytes, size_t size, struct error *err);
void tar_reader_drop(struct tar_reader *reader);

struct tar_destination {
    const char *folder; /* made if need be */
    bool durable;       /* everything is on the disk before success */
    /*
     * Set for an archive that is not trusted with the rest of the file system. No link is then
     * followed, none is made that leads out of the folder, and the umask applies.
     */
    void (*skipped)(void *context, const char *name, const char *why);
    void *context;
};

/* Owners are not kept, nor setuid bits. Each file appears whole or not at all. */
int tar_unpack(struct tar_source source, const struct tar_destination *destination,
               struct error *err);
