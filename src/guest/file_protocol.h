/*
 * A file operation is a process of kind PROCESS_FILES. Its arguments are a struct file_order and
 * two paths, each NUL-terminated, and absolute or beginning with "~" for its user's home; then, for
 * a WRITE, the file's attributes. Contents travel on its stdin or stdout. On its channel it writes
 * frames: any number of ENTRY or CHANGE, then DONE or FAILED.
 *
 * The end of stdin might be a cut. So an upload counts only if the server then confirms it, by
 * writing its size to the channel as a uint64_t.
 */
#pragma once

#include <stdint.h>

enum file_operation {
    FILE_READ,
    FILE_WRITE, /* reports its entry, as do the next three */
    FILE_STAT,
    FILE_MAKE_FOLDER,
    FILE_MOVE,
    FILE_LIST,
    FILE_REMOVE,
    FILE_WATCH, /* reports the folder's entry once it is watching, and is never done */
    FILE_PACK,
    FILE_UNPACK,
    FILE_OPERATION_COUNT
};

#define FILE_MAX_DEPTH 128
#define FILE_USUAL_MODE (-1)
/* Attributes are NAME=text, each NUL-terminated: the extended attributes called "user.NAME". */
#define FILE_ATTRIBUTE_PREFIX "user."
#define FILE_MAX_ATTRIBUTES_SIZE 4096

struct file_order {
    uint32_t operation;
    uint32_t depth;        /* of LIST, WATCH and REMOVE: 1 is the folder's own entries */
    int32_t mode;          /* of WRITE and MAKE_FOLDER */
    uint32_t follows_link; /* of STAT */
    uint32_t describes; /* of WATCH: a CHANGE follows the ENTRY of its path, if that still exists */
};

enum file_report {
    /* struct file_status; path, link target, owner, group, each NUL-terminated; attributes */
    REPORT_ENTRY = 1,
    REPORT_CHANGE, /* one byte of enum file_change, then a path beneath the watched folder */
    REPORT_DONE,
    REPORT_FAILED, /* an int32_t errno, then why, as text */
};

struct file_status {
    uint64_t size;
    int64_t modified_s;
    uint32_t modified_ns;
    uint32_t mode; /* as st_mode */
    uint32_t uid;
    uint32_t gid;
    uint32_t target_mode; /* of what a link leads to; otherwise zero */
    uint32_t unused;
};

enum file_change {
    FILE_CHANGE_CREATE,
    FILE_CHANGE_WRITE,
    FILE_CHANGE_REMOVE,
    FILE_CHANGE_RENAME, /* of the old name; the new one is created */
    FILE_CHANGE_CHMOD,
    FILE_CHANGE_OVERFLOW, /* some changes were lost */
    FILE_CHANGE_COUNT
};
