/* Moves one file, or one folder as a tar, between this host and a route of a sandbox. */
#pragma once

#include <sys/types.h>

#include "cli/settings.h"

int transfer_upload_file(const struct settings *settings, const char *route, FILE *file,
                         struct error *err);
int transfer_upload_folder(const struct settings *settings, const char *route, const char *folder,
                           struct error *err);
int transfer_post_folder(const struct settings *settings, const char *route, const char *folder,
                         struct buffer *reply, struct error *err);

/* A regular file appears whole or not at all. The umask applies to the mode. */
int transfer_download_file(const struct settings *settings, const char *route, const char *path,
                           mode_t mode, struct error *err);
int transfer_download_stream(const struct settings *settings, const char *route, int fd,
                             struct error *err);
/* Nothing that the sandbox sends can reach outside the folder. */
int transfer_download_folder(const struct settings *settings, const char *route, const char *folder,
                             struct error *err);
