#pragma once

struct event_base;

/* An event loop whose timers keep to fractions of a millisecond. */
struct event_base *loop_new(void);
/* Suits AUTO(loop_drop). */
void loop_drop(struct event_base **loop);
