import os
import subprocess
import sys

print(subprocess.check_output(["tr", "a-z", "A-Z"], input=b"quiet"))
print(subprocess.call([sys.executable, "-c", "import sys; print(sys.version); sys.exit(3)"]))
print(os.system("echo to stderr >&2; kill -TERM $$"))
print(subprocess.check_output(["ls", "/proc/self/fd"], close_fds=False).split())
print(subprocess.check_output("yes | head -n 1", shell=True))
