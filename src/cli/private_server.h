/*
 * What `hutch serve --private` adds to a server. It belongs to the program that started it, which
 * holds the other end of its standard input, so it ends even when that program is killed.
 */
#pragma once

#include "engine/engine.h"

#define MAX_PRIVATE_SERVERS 256

struct private_server;

/*
 * Claims the first free folder of DATA_DIR/private, and returns it locked. Once stdin has ended,
 * it stops the server. The log goes to a file in that folder, since nobody reads stderr for long.
 */
int private_server_open(struct event_base *loop, const char *data_dir, struct private_server **out,
                        struct error *err);
/* *server may be NULL. */
void private_server_drop(struct private_server **server);
const char *private_server_folder(const struct private_server *server);

/* For a healthy engine: deletes what a killed server left, then prints the socket's path. */
void private_server_announce(struct private_server *server, struct engine *engine);
/* Deletes the sandboxes and snapshots, then ends the loop. */
void private_server_stop(struct private_server *server);
/* Sends the log to stderr again, if the program is still waiting for the path. May be NULL. */
void private_server_give_up(struct private_server *server);
