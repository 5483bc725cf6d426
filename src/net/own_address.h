#pragma once

#include "net/address.h"

/* Whether a connection to it would end on this machine. Sends nothing. True if in doubt. */
bool ip_is_own(struct ip_address address);
