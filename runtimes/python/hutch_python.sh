#!/bin/sh
# A link would hide from Python which virtual environment it is in.
exec python3 "$@"
