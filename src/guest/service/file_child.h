/*
 * Runs file operations, each in a child so that the service never waits for a disk. When the guest
 * has used up its processes they borrow the service instead, one at a time, and keep its loop
 * turning from within.
 */
#pragma once

#include "guest/service/service.h"

int file_child_start(struct child *child, struct error *err);
/* Call it between turns of the loop, never within one. */
void file_children_borrow_service(struct service *service);
