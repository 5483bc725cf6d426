/* What the trials of `hutch doctor` share. */
#pragma once

#include "cli/local.h"
#include "engine/checkup.h"

/* Pinned to the loopback, so that no trial sends anything beyond this machine. */
#define GATEWAY_TRIAL_NAME "doctor.hutch.test"

struct doctor {
    struct local_engine local;
    enum isolation_kind needed; /* a failure of any other leaves the exit code alone */
    enum isolation_kind subject;
    bool failed;
};

/* The fix, which may have several lines, is shown unless it works. */
void report(struct doctor *doctor, enum verdict verdict, const char *subject, const char *finding,
            const char *fix);

struct trial_terms {
    bool as_root;
    const struct network_policy *network;
};

/* The outcome is one line: what the bash script printed, or else why it failed. */
void try_script(struct doctor *doctor, const char *script, struct trial_terms terms,
                struct buffer *outcome);

/* On failure, *outcome says why. Otherwise it is the trimmed output, or the error's type. */
bool try_code(struct doctor *doctor, enum language language, const struct trial *trial,
              struct buffer *outcome);
void report_trial(struct doctor *doctor, const struct trial *trial, const char *outcome);

/* Gives the doctor a new engine on which that is the usual isolation, or reports why not. */
bool open_isolation(struct doctor *doctor, const struct engine_config *config,
                    enum isolation_kind kind);
void check_gvisor(struct doctor *doctor, const struct engine_config *config);
void check_wasm(struct doctor *doctor, const struct engine_config *config);
/* Reports on that isolation alone, which must work. Returns the exit code. */
int examine_isolation(const struct settings *settings, enum isolation_kind kind);

void check_gateway(struct doctor *doctor);
/* Whether a guest that is root can be made at all. */
bool check_root_guest(struct doctor *doctor);
/* Opens an engine of its own, so drop the doctor's first. */
void check_disks(struct doctor *doctor, const struct engine_config *config);
