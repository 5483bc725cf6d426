/* The data folder: the generated key, and the socket through which the CLI finds its server. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define LOCAL_SOCKET "hutch.sock"

/* Makes the folder if need be, and returns it locked against a second server. */
int data_dir_claim(const char *path, struct error *err);
/* Reads the stored key, generating it the first time. */
int data_dir_key(int folder, const char *path, struct buffer *key, struct error *err);
/* Returns the folder if it holds a socket that belongs to this user, or -1. */
int data_dir_with_socket(const char *path);

/* Returns a listener on the claimed folder's LOCAL_SOCKET. */
int data_dir_listen(int folder, struct error *err);
/* Removes the socket, if this process still may. */
void data_dir_stop_listening(int folder);
