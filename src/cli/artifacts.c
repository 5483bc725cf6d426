#include "cli/artifacts.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"
#include "cli/remote.h"

/* The name is the guest's, so no link on the way is followed. */
static int save_artifact(int folder, struct span path, struct span content, struct error *err)
{
    AUTO(fd_drop) int parent = fcntl(folder, F_DUPFD_CLOEXEC, 0);
    if (!path_is_plain(path))
        return error_set(err, EINVAL, "its name is unsafe");
    for (struct span part; span_split(&path, '/', &part);) {
        AUTO(string_drop) char *name = span_copy(part);
        AUTO(fd_drop) int outer = fd_take(&parent);
        if (path.size > 0)
            (void)mkdirat(outer, name, 0777);
        int flags = path.size > 0 ? O_RDONLY | O_DIRECTORY : O_WRONLY | O_CREAT | O_TRUNC;
        parent = openat(outer, name, flags | O_NOFOLLOW | O_CLOEXEC, 0666);
        if (parent < 0)
            return error_errno(err, "open %s", name);
    }
    return fd_write_all(parent, content.data, content.size) < 0 ? error_errno(err, "write") : 0;
}

int save_artifacts(struct span artifacts, const char *folder_path, struct error *err)
{
    AUTO(string_drop) char *slashed = string_format("%s/", folder_path);
    if (file_make_parents(AT_FDCWD, slashed, 0777, err) < 0)
        return error_result(err);
    AUTO(fd_drop) int folder = open(folder_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return error_errno(err, "open %s", folder_path);
    for (struct span artifact; json_next_element(&artifacts, &artifact);) {
        AUTO(buffer_drop) struct buffer path = {0};
        AUTO(buffer_drop) struct buffer content = {0};
        read_bytes_member(artifact, "path", "", &path);
        read_bytes_member(artifact, "", "content_base64", &content);
        if (save_artifact(folder, buffer_span(&path), buffer_span(&content), err) < 0)
            return error_context(err, "cannot save the artifact %s", buffer_text(&path));
    }
    return 0;
}
