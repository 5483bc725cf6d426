/*
 * A checkpoint is a template's trial, frozen with its preloads in memory and before it has seen any
 * request. It travels as sealed memory files, so no sandbox that restores it can alter another's.
 */
#pragma once

#include "base/error.h"
#include "base/packet.h"

#define CHECKPOINT_FOLDER "/checkpoint"

/* Makes the folder, with room for runsc to write one. */
int checkpoint_make_room(struct error *err);
/* Copies what runsc has written. Leaves *files empty if that is not as expected. */
void checkpoint_seal(struct packet_fds *files);
/* Makes the folder, for runsc to read these from. They must stay open. */
int checkpoint_lay_out(const struct packet_fds *files, struct error *err);
