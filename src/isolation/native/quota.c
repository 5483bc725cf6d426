#include "isolation/native/quota.h"

#include <fcntl.h>
#include <linux/dqblk_xfs.h>
#include <linux/fs.h>
#include <linux/quota.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/kernel.h"

/* Far above the ids that administrators give out. */
#define PROJECT_BASE 0x40000000U
#define MAX_PROJECT_TRIES 4096

static int control(int folder, unsigned command, unsigned project, void *data)
{
    return (int)syscall(SYS_quotactl_fd, folder, QCMD(command, PRJQUOTA), project, data);
}

bool quota_is_enforced(int folder)
{
    struct fs_quota_statv state = {.qs_version = FS_QSTATV_VERSION1};
    /* Anyone may ask for the state, but another's limits only those who could also set them. */
    return control(folder, Q_XGETQSTATV, 0, &state) == 0 && state.qs_flags & FS_QUOTA_PDQ_ENFD &&
           (control(folder, Q_XGETQUOTA, 0, &(struct fs_disk_quota){0}) == 0 || errno == ENOENT);
}

/*
 * Goes by the inode number, so that the quota records of deleted disks are used again. On a large
 * XFS, folders made together have numbers that differ only in their high bits, so those are mixed
 * in. Returns zero with errno.
 */
static uint32_t find_unused_project(int folder, uint64_t inode)
{
    uint64_t first = inode + inode / PROJECT_BASE * 1000003;
    for (uint64_t number = first; number < first + MAX_PROJECT_TRIES; number++) {
        uint32_t project = PROJECT_BASE | (uint32_t)(number % PROJECT_BASE);
        struct fs_disk_quota usage = {0};
        if (control(folder, Q_XGETQUOTA, project, &usage) < 0 && errno != ENOENT)
            return 0;
        if (usage.d_icount == 0)
            return project;
    }
    errno = EUSERS;
    return 0;
}

int quota_apply(int folder, unsigned size_mb, struct error *err)
{
    AUTO(fd_drop) int opened = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat status;
    struct fsxattr attributes;
    if (opened < 0 || fstat(opened, &status) < 0 ||
        ioctl(opened, FS_IOC_FSGETXATTR, &attributes) < 0)
        return error_errno(err, "read the disk's project");
    if (attributes.fsx_projid < PROJECT_BASE)
        attributes.fsx_projid = find_unused_project(opened, status.st_ino);
    if (attributes.fsx_projid == 0)
        return error_errno(err, "find an unused project for the disk");
    attributes.fsx_xflags |= FS_XFLAG_PROJINHERIT;
    struct fs_disk_quota limits = {
        .d_version = FS_DQUOT_VERSION,
        .d_flags = FS_PROJ_QUOTA,
        .d_id = attributes.fsx_projid,
        .d_fieldmask = FS_DQ_BHARD | FS_DQ_IHARD,
        .d_blk_hardlimit = (uint64_t)size_mb * MIB / 512,
        .d_ino_hardlimit = size_mb == QUOTA_UNLIMITED ? 0 : 1024 + (uint64_t)size_mb * 256};
    if (control(opened, Q_XSETQLIM, attributes.fsx_projid, &limits) < 0 ||
        ioctl(opened, FS_IOC_FSSETXATTR, &attributes) < 0)
        return error_errno(err, "limit the disk with a project quota");
    return 0;
}
