import atexit
import os
import sys

atexit.register(print, "each process runs this")
for ending in "falls off the end", "exits", "raises":
    if (child := os.fork()) == 0:
        break
    print(ending, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
else:
    ending = "parent"
if ending == "exits":
    sys.exit(5)
if ending == "raises":
    raise ValueError("in the child")
