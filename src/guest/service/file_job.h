/* One file operation, as file_protocol.h describes them, written as if its streams blocked. */
#pragma once

#include <sys/stat.h>

#include "guest/file_protocol.h"
#include "guest/service/users.h"

struct file_job {
    /* Set by whoever runs it. */
    int input;
    int output;
    int channel;
    void (*wait)(struct file_job *job, int fd, short events); /* NULL if the streams do block */
    void *context;

    struct file_order order;
    const char *path;
    const char *destination;
    struct span attributes;
    struct user user;
    struct accounts accounts;
    struct buffer reports;
    uint64_t received;
};

void file_job_run(struct file_job *job, struct span arguments, const char *user);
bool file_job_is_endless(struct span arguments);

/* Returns the count, or zero at the confirmed end of the upload. */
ssize_t file_job_receive(struct file_job *job, void *bytes, size_t size, struct error *err);
int file_job_send(struct file_job *job, struct span bytes, struct error *err);

/* Reports are sent in batches, and at the end. */
int file_job_report(struct file_job *job, enum file_report type, struct span payload,
                    struct error *err);
int file_job_flush(struct file_job *job, struct error *err);
/* Describes the name within the folder, under that path. */
int file_job_report_entry(struct file_job *job, int folder, const char *name, const char *path,
                          struct error *err);

/* The operations. */
int file_job_read(struct file_job *job, struct error *err);
int file_job_write(struct file_job *job, struct error *err);
int file_job_stat(struct file_job *job, struct error *err);
int file_job_make_folder(struct file_job *job, struct error *err);
int file_job_move(struct file_job *job, struct error *err);
int file_job_list(struct file_job *job, struct error *err);
int file_job_remove(struct file_job *job, struct error *err);
int file_job_watch(struct file_job *job, struct error *err);
int file_job_pack(struct file_job *job, struct error *err);
int file_job_unpack(struct file_job *job, struct error *err);
