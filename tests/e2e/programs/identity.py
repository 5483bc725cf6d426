"""What a script can see of how it was started."""

import builtins
import gc
import os
import signal
import sys
import threading

import __main__

print(sorted(name for name in globals() if name.startswith("__")))
print(__name__, __file__, __spec__, __package__, type(__loader__).__name__)
print(__builtins__ is builtins, vars(__main__) is globals())
print(sys.argv, sys.path[0], os.getcwd(), os.listdir())
print([name for name in sys.modules if "hutch" in name], sys.exc_info())
print([folder for folder in sys.path if "hutch" in os.path.basename(folder)])
print(sys.getrecursionlimit(), gc.isenabled(), gc.get_threshold(), sys.flags.optimize)
print(threading.current_thread().name, threading.active_count())
print(threading.main_thread().native_id == os.getpid())
print(signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGPIPE))
print(signal.getsignal(signal.SIGCHLD), signal.pthread_sigmask(signal.SIG_BLOCK, []))
for stream in sys.stdin, sys.stdout, sys.stderr:
    print(stream.name, stream.mode, stream.encoding, stream.errors, stream.line_buffering)
    print(stream.fileno(), stream.isatty(), stream.seekable(), os.get_blocking(stream.fileno()))
print(os.open(__file__, os.O_RDONLY))
