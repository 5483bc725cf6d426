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
#define MOUNT_LIST "mounts" /* the paths to mount again over the layers, each NUL-terminated */

/* Makes that root, with its /proc and /dev, and pivots into it. */
int overlay_enter(const struct builder_options *options, unsigned size_mb, struct error *err);
