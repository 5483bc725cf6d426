/*
 * What the server and hutch-image agree on. `hutch-image FOLDER` reads its order from stdin, so
 * that a login is in no command line or environment:
 *   {"reference": text or null, "known": [digest, ...], "max_bytes": number, "ca_file": path,
 *    "login": base64 of "user:password" or null, "login_advice": text}
 */
#pragma once

#define IMAGE_ARCHIVE "archive"
#define MAX_LAYERS 127
