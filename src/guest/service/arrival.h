#pragma once

#include "guest/service/service.h"

/* Opens the door that the child's one argument names, and adopts whoever comes: see door.h. */
int arrival_expect(struct child *child, struct error *err);
