/* Turns tar entries into the files of one layer, in the form that overlayfs reads. */
#pragma once

#include <time.h>

#include "guest/image/budget.h"
#include "guest/image/tar.h"

struct entry_writer {
    int root; /* borrowed */
    struct budget *budget;
    /* The last entry's folder, which is usually the next one's too. It starts as -1. */
    int folder;
    struct buffer folder_path;
    struct timespec folder_times[2];
};

/* Reads the entry's content from tar. */
int entry_write(struct entry_writer *writer, struct archive *tar, struct archive_entry *entry,
                struct error *err);
/* Gives the last folder its times back. */
void entry_writer_drop(struct entry_writer *writer);
