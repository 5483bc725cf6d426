/* How each kind of setting is spelt. Each error says what the text must be. */
#pragma once

#include "base/error.h"
#include "base/span.h"
#include "net/dial.h"

int parse_switch(struct span text, bool *out, struct error *err);
int parse_number(struct span text, double least, double most, double *out, struct error *err);
/* choices are separated by "|"; yields the index. */
int parse_choice(struct span text, const char *choices, unsigned *out, struct error *err);
/* "60", "45s", "2m", "1m30s" or "7d". */
bool read_duration(struct span text, double *seconds);
/* The same, as a run's time limit. */
int parse_duration(struct span text, double *seconds, struct error *err);
/* "256m", "1g" and so on. A bare number is MiB. */
int parse_size(struct span text, double *mebibytes, struct error *err);
/* Docker's none and bridge, as off and public. */
int parse_docker_network(struct span text, struct network_policy *out, struct error *err);

/* Takes what the settings left open from https_proxy and no_proxy. */
void upstream_add_defaults(struct upstream_config *upstream, bool has_proxy_setting);
