/* The root of a sandbox whose guest is root: a private, writable layer over its realm's. */
#pragma once

#include "isolation/native/options.h"

/*
 * What a realm's root keeps for this. An image's layers are numbered from 0, and above them lies
 * the realm's own root without its mounts. Having the top layer makes Hutch's /dev, /proc and
 * /.hutch real folders whatever the image holds there.
 */
#define LAYERS_FOLDER "/.layers"
#define TOP_LAYER "top"
#define SCRATCH_FOLDER "scratch"
#define STORAGE_FOLDER "storage"
#define MOUNT_LIST "mounts" /* the paths to mount again over the layers, each NUL-terminated */

struct overlay_plan {
    struct sandbox_shape shape;
    int storage;     /* the socket on which its disk arrives, or -1 to keep its layer in memory */
    bool throw_away; /* so that nothing on that disk need ever be synced */
};

/* Makes that root, with its /proc and /dev, and pivots into it. */
int overlay_enter(const struct builder_options *options, struct overlay_plan plan,
                  struct error *err);
