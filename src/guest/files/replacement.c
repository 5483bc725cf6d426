#include "guest/files/replacement.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/random.h"

int replacement_begin(struct replacement *replacement, int folder, bool is_new, struct error *err)
{
    unsigned long long random = 0;
    random_fill(&random, sizeof random);
    *replacement = (struct replacement){.folder = folder};
    (void)snprintf(replacement->name, sizeof replacement->name, "%s%016llx",
                   is_new ? ASIDE_NEW_PREFIX : ASIDE_PREFIX, random);
    /* A file with no name leaves nothing behind even if we are killed, but not every file system
     * has them. */
    replacement->file = openat(folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (replacement->file < 0 && (errno == EOPNOTSUPP || errno == EISDIR)) {
        replacement->file =
            openat(folder, replacement->name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600);
        replacement->named = replacement->file >= 0;
    }
    return replacement->file < 0 ? error_errno(err, "create the file") : 0;
}

int replacement_commit(struct replacement *replacement, const char *name, struct error *err)
{
    int folder = replacement->folder;
    char link[32];
    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", replacement->file);
    if (!replacement->named &&
        linkat(AT_FDCWD, link, folder, replacement->name, AT_SYMLINK_FOLLOW) < 0)
        return error_errno(err, "name the file");
    replacement->named = true;
    if (renameat(folder, replacement->name, folder, name) < 0)
        return error_errno(err, "put the file in place");
    replacement->named = false;
    return 0;
}

void replacement_drop(struct replacement *replacement)
{
    if (replacement->named)
        (void)unlinkat(replacement->folder, replacement->name, 0);
    fd_drop(&replacement->file);
    replacement->named = false;
}
