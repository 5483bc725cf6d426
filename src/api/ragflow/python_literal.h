#pragma once

#include "base/buffer.h"

/*
 * Writes checked JSON as a Python literal. Old RAGFlow passes this to eval() outside any sandbox,
 * so nothing of the guest's reaches it but digits and the insides of strings that we have escaped.
 */
void python_literal_write(struct buffer *out, struct span value);
