#pragma once

#include "base/error.h"
#include "base/span.h"

/* Writes the files of a reply's array into the folder, which is made if it is missing. */
int save_artifacts(struct span artifacts, const char *folder_path, struct error *err);
