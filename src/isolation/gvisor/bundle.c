#include "isolation/gvisor/bundle.h"

#include <mntent.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"
#include "guest/protocol.h"
#include "isolation/native/lockdown.h"

static const struct {
    const char *path;
    const char *mode;
} scratch_folders[] = {{GUEST_WORKSPACE, "0755"}, {"/tmp", "1777"}, {"/dev/shm", "1777"}};

static void write_rlimit(struct buffer *out, const char *name, unsigned long long value)
{
    json_write_separator(out);
    buffer_printf(out, "{\"type\":\"RLIMIT_%s\",\"soft\":%llu,\"hard\":%llu}", name, value, value);
}

static void write_process(struct buffer *out, const struct bundle *bundle)
{
    /* The same as native's root guests have. */
    static const char root_capabilities[] =
        "[\"CAP_CHOWN\",\"CAP_DAC_OVERRIDE\",\"CAP_FOWNER\",\"CAP_FSETID\",\"CAP_SETUID\","
        "\"CAP_SETGID\",\"CAP_KILL\"]";
    const struct briefing *briefing = &bundle->briefing;
    const char *kept = briefing->as_root ? root_capabilities : "[]";
    unsigned id = briefing->as_root ? 0 : GUEST_ID;
    AUTO(buffer_drop) struct buffer command = {0};
    buffer_add_entry(&command, GUEST_PROGRAMS "/" INIT_PROGRAM);
    buffer_add_entry(&command, INIT_ON_STDIN);
    buffer_add_span(&command, bundle->arguments);

    buffer_printf(out,
                  "{\"cwd\":\"" GUEST_WORKSPACE "\",\"noNewPrivileges\":true,"
                  "\"user\":{\"uid\":%u,\"gid\":%u},"
                  "\"capabilities\":{\"bounding\":%s,\"effective\":%s,\"permitted\":%s}",
                  id, id, kept, kept, kept);
    json_write_entries_member(out, "args", buffer_span(&command));
    /* Without a HOME, runsc would parse the guest's /etc/passwd for one. */
    json_write_entries_member(
        out, "env", bundle->variables.size > 0 ? bundle->variables : (struct span){"HOME=/", 7});
    buffer_add_text(out, ",\"rlimits\":[");
    write_rlimit(out, "NPROC", briefing->shape.processes + 1ULL);
    write_rlimit(out, "NOFILE", briefing->shape.open_files);
    write_rlimit(out, "CORE", 0);
    if (briefing->on_disk)
        write_rlimit(out, "FSIZE", briefing->shape.disk_mb * (unsigned long long)MIB);
    buffer_add_text(out, "]}");
}

static void write_memory_mount(struct buffer *out, const char *path, const char *mode, unsigned id,
                               unsigned size_mb)
{
    buffer_printf(out,
                  ",{\"destination\":\"%s\",\"type\":\"tmpfs\",\"source\":\"scratch\",\"options\":"
                  "[\"mode=%s\",\"uid=%u\",\"gid=%u\",\"size=%llu\"]}",
                  path, mode, id, id, size_mb * (unsigned long long)MIB);
}

static void write_bind_mount(struct buffer *out, const char *path, const char *more_options)
{
    AUTO(string_drop) char *source = string_format(GUEST_ROOT "%s", path);
    buffer_printf(out, ",{\"type\":\"bind\",\"options\":[\"rbind\"%s]", more_options);
    json_write_text_member(out, "source", source);
    json_write_text_member(out, "destination", path);
    buffer_add_text(out, "}");
}

/* The guest's writes stay in the sentry's memory, and nothing on the host is open to them. */
static void write_scratch(struct buffer *out, const struct bundle *bundle)
{
    for (size_t i = 0; i < COUNT(scratch_folders); i++) {
        write_memory_mount(out, scratch_folders[i].path, scratch_folders[i].mode, GUEST_ID,
                           bundle->briefing.shape.disk_mb);
        for (char **path = bundle->host_paths; *path; path++)
            if (path_is_within(*path, scratch_folders[i].path))
                write_bind_mount(out, *path, "");
    }
}

static void write_root_guests_mounts(struct buffer *out, const struct briefing *briefing)
{
    write_memory_mount(out, "/dev/shm", "1777", 0,
                       briefing->on_disk ? briefing->shape.memory_mb : briefing->shape.disk_mb);
    /*
     * runsc would cover an empty /tmp with memory. An earlier guest may have left a link there,
     * which must not be followed out here; nothing is running that could swap one in.
     */
    struct stat status;
    if (lstat(GUEST_ROOT "/tmp", &status) == 0 && S_ISDIR(status.st_mode))
        write_bind_mount(out, "/tmp", "");
}

/*
 * The host's kernel keeps these read-only. But unless the sentry knows it, access(2) tells root
 * that they can be written, and pip tries that instead of installing into the home.
 */
static void write_read_only_mounts(struct buffer *out)
{
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    AUTO(string_drop) char *last = string_copy("/proc");
    for (const struct mntent *mount; mounts && (mount = getmntent(mounts));) {
        struct stat status;
        if (!path_is_within(mount->mnt_dir, GUEST_ROOT) || !hasmntopt(mount, MNTOPT_RO) ||
            lstat(mount->mnt_dir, &status) < 0 || !S_ISDIR(status.st_mode))
            continue;
        const char *path = mount->mnt_dir + strlen(GUEST_ROOT);
        if (!path[0] || path_is_within(path, last) || path_is_within(path, "/proc") ||
            path_is_within(path, "/dev") || hasmntopt(mount, "noexec"))
            continue;
        write_bind_mount(out, path, ",\"ro\",\"nosuid\",\"nodev\"");
        string_drop(&last);
        last = string_copy(path);
    }
    if (mounts)
        (void)endmntent(mounts);
}

/* runsc cannot remount the root, which is locked, so the host's kernel alone guards that. */
void bundle_write(struct buffer *out, const struct bundle *bundle)
{
    buffer_add_text(out, "{\"ociVersion\":\"1.0.2\",\"hostname\":\"sandbox\",\"linux\":{},"
                         "\"root\":{\"path\":\"" GUEST_ROOT "\",\"readonly\":false},\"process\":");
    write_process(out, bundle);
    buffer_add_text(
        out, ",\"mounts\":[{\"destination\":\"/proc\",\"type\":\"proc\",\"source\":\"proc\"}");
    if (bundle->briefing.as_root) {
        write_root_guests_mounts(out, &bundle->briefing);
        write_read_only_mounts(out);
    } else {
        write_scratch(out, bundle);
    }
    buffer_add_text(out, "]}");
}
