/*
 * pip and npm. Each installation is a run of a driver from runtimes/, in a sandbox that has the
 * environment's bare interpreter, the packages so far at GUEST_PREVIOUS (absent the first time),
 * and an empty, writable folder at GUEST_PYTHON_PACKAGES or GUEST_NODE_PACKAGES.
 */
#pragma once

#include "engine/run.h"

/* What to do to one language's packages. Each list holds NUL-terminated strings. */
struct package_change {
    struct buffer add;      /* as pip or npm takes them: "pandas>=2", "lodash@4" */
    struct buffer manifest; /* the text of a requirements.txt or package.json to add too */
    struct buffer remove;   /* names; one that was never asked for is an error */
    struct buffer retire;   /* names to remove if they are there and are not being added */
};

/* The operator's index, proxy and CA settings. */
struct installer;

/* Reads the calling user's variables and files, so it comes before privileges are shed. */
struct installer *installer_open(void);
void installer_drop(struct installer **installer);

/* The hosts that those settings name, as a list of "host:port". They may be private. */
struct span installer_hosts(const struct installer *installer, enum language language);
/* Adds such a list to a policy. */
int installer_trust_hosts(struct network_policy *policy, struct span hosts, struct error *err);
/* The folders that they name as an index or for links, which an installation is shown. */
struct span installer_folders(const struct installer *installer);

/* The error names the package and says how to spell it. */
int package_change_check(enum language language, const struct package_change *change,
                         struct error *err);
void package_change_drop(struct package_change *change);

/*
 * Fills in the language, code, arguments, files and variables. The run prints its progress, and
 * fails with a message fit for the user or returns
 *   {"requested": [spec, ...], "installed": {name: version, ...}, "added": [name, ...]}
 * where added names what `add` and `manifest` asked for. A Python folder ends up as a virtual
 * environment with bin/python3, and a Node folder with node_modules.
 */
void installer_write_request(const struct installer *installer, enum language language,
                             const struct package_change *change, struct run_request *out);

/*
 * For a guest that calls pip and npm itself: adds the files, named from within that folder, and the
 * variables that lead to them. They hold logins. The CAs in authorities.pem are left to the caller.
 */
void installer_write_configuration(const struct installer *installer, const char *folder,
                                   struct run_request *out);
