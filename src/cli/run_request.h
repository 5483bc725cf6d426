#pragma once

#include "cli/command.h"

/* Writes the native API's request for what `hutch run` was given. */
int run_request_write(const struct invocation *invocation, struct buffer *out, struct error *err);
bool run_calls_main(const struct invocation *invocation);
/* Adds the entries of each --network. */
int run_network_option(const struct invocation *invocation, struct network_policy *out,
                       struct error *err);
/* With no server the caller is the operator, so --network and --isolation become settings. */
int run_options_as_operator(const struct invocation *invocation, struct settings *settings,
                            struct network_policy *network, struct error *err);

/* Writes each NAME=VALUE of an option as a member, a string or a number, and ends the object. */
int write_option_pairs(const struct invocation *invocation, const char *option, bool numbers,
                       struct buffer *out, struct error *err);
/* Writes the option's time, if it is given, as a member in seconds. */
int write_duration_option(const struct invocation *invocation, const char *option,
                          const char *field, struct buffer *out, struct error *err);
/* Adds the members that a run and a long-lived sandbox share. */
int write_sandbox_options(const struct invocation *invocation, struct buffer *out,
                          struct error *err);
/* Adds the member mounts, from each --mount. */
int write_mount_options(const struct invocation *invocation, struct buffer *out, struct error *err);
