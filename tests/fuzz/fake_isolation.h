/* Stands in for every isolation. Its sandboxes run nothing, and say what a script has them say. */
#pragma once

#include "guest/service_protocol.h"

/* Each speaks as the sandbox that was last told to start something, if that is still there. */
void fake_send(struct span bytes);
void fake_send_frame(uint32_t type, struct span payload);
/* About its latest process, or the one so many before that. */
void fake_send_message(uint32_t type, unsigned age, uint32_t detail, struct span body);
void fake_hang_up(void);

/* Where the server last listened inside a sandbox, such as for a model service. */
uint16_t fake_listening_port(void);
