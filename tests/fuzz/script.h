/*
 * An input that plays every party to a server: its clients, its sandboxes, their agents and the
 * model. Each step follows a newline and a tilde, and begins with a letter:
 *
 *   h  a request on a new connection: "METHOD PATH", any headers, an empty line, and the body
 *   a  the same, from an agent to its model service
 *   w  more bytes on the last connection          q  that client hangs up
 *   u  the model's reply, after "HTTP/1.1 "
 *   f  a frame from the sandbox: its type, as a byte, and its payload
 *   m  a message: a byte each for its type, the age of its process and its detail; and its body
 *   c  a frame on the latest process's channel, as for f
 *   r  bytes from the sandbox, as they are        k  the sandbox dies
 *
 * In a request, $S is a sandbox that was made for the script, $T its token, and $I the last id in
 * any reply.
 */
#pragma once

#include "base/span.h"

#define SCRIPT_KEY "e2b_00"
#define SERVER_PORT 9385
#define MODEL_PORT 9000

struct event_base;

/* On the server's own thread. Returns whether there were replies, and none was a refusal. */
bool script_play(struct event_base *loop, struct span script);
