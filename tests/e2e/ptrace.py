"""Just enough of ptrace to watch system calls and to change their results, on x86-64 and arm64."""

import ctypes
import errno
import functools
import platform
import re
import struct
import subprocess

CONTINUE, DETACH, STEP_TO_CALL = 7, 17, 24
EVENT_MESSAGE, GET_REGISTERS, SET_REGISTERS = 0x4201, 0x4204, 0x4205
SEIZE, INTERRUPT, LISTEN, CALL_INFO = 0x4206, 0x4207, 0x4208, 0x420E
BIRTH_EVENTS, EXEC_EVENT, STOP_EVENT = (1, 2, 3), 4, 128
CALL_STOP = 0x85
# Marks the stops at calls, and reports forks, vforks, clones and execs.
OPTIONS = 0x1F
# For waitpid: every tracee of this thread, and no child of another thread.
OWN_TRACEES = 0x40000000 | 0x20000000

# Each as a register set, its size in bytes, and the place of the register in it.
NUMBER_REGISTER, RESULT_REGISTER = {
    "x86_64": ((1, 216, 120), (1, 216, 80)),
    "aarch64": ((0x404, 4, 0), (1, 272, 0)),
}[platform.machine()]

libc = ctypes.CDLL(None, use_errno=True)
libc.ptrace.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p]
libc.ptrace.restype = ctypes.c_long


@functools.cache
def call_names():
    """By number, from this machine's headers."""
    macros = subprocess.check_output(
        ["cc", "-E", "-dM", "-"], input="#include <sys/syscall.h>", text=True
    )
    values = dict(re.findall(r"^#define (__NR\w+) (\w+)$", macros, re.MULTILINE))
    numbers = {name[5:]: values.get(v, v) for name, v in values.items() if name[4] == "_"}
    return {int(number): name for name, number in numbers.items() if number.isdigit()}


def request(what, pid, address=0, data=0):
    """Raises ProcessLookupError if the tracee has been killed."""
    if libc.ptrace(what, pid, address, data) < 0:
        raise OSError(ctypes.get_errno(), f"ptrace request {what:#x} of {pid}")


def newborn(parent):
    pid = ctypes.c_ulong()
    request(EVENT_MESSAGE, parent, 0, ctypes.byref(pid))
    return pid.value


def read_stop(pid):
    """Returns (name, arguments) on the way into a call, and (None, result) on the way out."""
    info = ctypes.create_string_buffer(88)
    request(CALL_INFO, pid, len(info), info)
    number, *arguments = struct.unpack_from("q6Q", info, 24)
    is_entry = info[0] == b"\1"
    return (call_names().get(number, f"call {number}"), arguments) if is_entry else (None, number)


def vector(address, size):
    return (ctypes.c_size_t * 2)(address, size)


def read_text(pid, address):
    text = ctypes.create_string_buffer(257)
    ours, theirs = vector(ctypes.addressof(text), 256), vector(address, 256)
    one, none = ctypes.c_ulong(1), ctypes.c_ulong(0)
    libc.process_vm_readv(pid, ours, one, theirs, one, none)
    return text.value.decode(errors="replace")


def set_register(pid, register, value):
    kind, size, place = register
    registers = ctypes.create_string_buffer(size)
    span = vector(ctypes.addressof(registers), size)
    request(GET_REGISTERS, pid, kind, span)
    struct.pack_into("i" if size == 4 else "q", registers, place, value)
    request(SET_REGISTERS, pid, kind, span)


def skip_call(pid):
    """Swaps it for one that does nothing, since a seccomp filter may kill for no call at all."""
    (getpid,) = [number for number, name in call_names().items() if name == "getpid"]
    set_register(pid, NUMBER_REGISTER, getpid)


def fail_call(pid):
    set_register(pid, RESULT_REGISTER, -errno.ENOMEM)
