#include "isolation/gvisor/checkpoint.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"

#define MAX_CHECKPOINT_SIZE "1g"

static const char *const paths[] = {CHECKPOINT_FOLDER "/checkpoint.img",
                                    CHECKPOINT_FOLDER "/pages_meta.img",
                                    CHECKPOINT_FOLDER "/pages.img"};

int checkpoint_make_room(struct error *err)
{
    if (mkdir(CHECKPOINT_FOLDER, 0755) < 0 ||
        mount("checkpoint", CHECKPOINT_FOLDER, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC,
              "size=" MAX_CHECKPOINT_SIZE) < 0)
        return error_errno(err, "make room for a checkpoint");
    return 0;
}

static int sealed_copy(const char *path)
{
    const int seals = F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL;
    AUTO(fd_drop) int source = open(path, O_RDONLY | O_CLOEXEC);
    AUTO(fd_drop) int copy = memfd_create("checkpoint", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    ssize_t sent = 0;
    while ((sent = sendfile(copy, source, NULL, 64 * MIB)) > 0)
        continue;
    return sent < 0 || fcntl(copy, F_ADD_SEALS, seals) < 0 ? -1 : fd_take(&copy);
}

void checkpoint_seal(struct packet_fds *files)
{
    for (files->count = 0; files->count < COUNT(paths); files->count++)
        if ((files->fd[files->count] = sealed_copy(paths[files->count])) < 0) {
            packet_fds_drop(files);
            return;
        }
}

int checkpoint_lay_out(const struct packet_fds *files, struct error *err)
{
    if (files->count != COUNT(paths))
        return error_set(err, EPROTO, "the checkpoint is not whole");
    if (mkdir(CHECKPOINT_FOLDER, 0755) < 0)
        return error_errno(err, "make " CHECKPOINT_FOLDER);
    for (size_t i = 0; i < COUNT(paths); i++) {
        /* Opened afresh through this link, so that each reader has an offset of its own. */
        AUTO(string_drop) char *target = string_format("/proc/1/fd/%d", files->fd[i]);
        if (symlink(target, paths[i]) < 0)
            return error_errno(err, "link %s", paths[i]);
    }
    return 0;
}
