/* Adds up a sandbox's files, following no link. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/packet.h"
#include "isolation/native/storage.h"

#define MAX_DEPTH 512
/* So that empty files count too. */
#define LEAST_FILE_SIZE 1024

/* False if it is nested too deeply to be added up. What vanishes meanwhile is passed over. */
static bool add_folder(int parent, const char *name, unsigned depth, uint64_t *bytes)
{
    int folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *listing = folder < 0 ? NULL : fdopendir(folder);
    if (!listing)
        return errno != EMFILE && errno != ENFILE;
    bool whole = depth < MAX_DEPTH;
    for (struct dirent *entry; whole && (entry = readdir(listing));) {
        struct stat status;
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0 ||
            fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        bool is_folder = S_ISDIR(status.st_mode);
        uint64_t size = (uint64_t)status.st_blocks * 512 / (is_folder ? 1 : status.st_nlink ?: 1);
        *bytes += size > LEAST_FILE_SIZE ? size : LEAST_FILE_SIZE;
        if (is_folder)
            whole = add_folder(dirfd(listing), entry->d_name, depth + 1, bytes);
    }
    (void)closedir(listing);
    return whole;
}

_Noreturn void storage_measure(int socket, int report)
{
    enum { SOCKET = 3, REPORT };
    if (fd_arrange((int[]){socket, report}, (int[]){SOCKET, REPORT}, 2) < 0)
        _exit(EXIT_FAILURE);
    int tree = storage_receive(SOCKET, &(struct error){0});
    if (tree < 0)
        _exit(EXIT_FAILURE);
    struct disk_usage usage = {0};
    usage.too_deep = !add_folder(tree, STORAGE_DISK, 0, &usage.bytes);
    _exit(packet_send(REPORT, &usage, sizeof usage, NULL) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}
