"""Stands in for `_ssl` under wasm, as a client only. The work is behind wasm/host/tls.h."""

from __future__ import annotations

import binascii
import contextlib
import os
import select
import socket
import struct
import time
import weakref
from typing import Any

from hutch_wasm_x509 import describe_certificate

OPENSSL_VERSION = "OpenSSL 3 (the host's)"
OPENSSL_VERSION_NUMBER = 0x30000000
OPENSSL_VERSION_INFO = _OPENSSL_API_VERSION = (3, 0, 0, 0, 0)
HAS_SNI = HAS_ECDH = HAS_ALPN = HAS_TLSv1_2 = HAS_TLSv1_3 = True
HAS_NPN = HAS_SSLv2 = HAS_SSLv3 = HAS_TLSv1 = HAS_TLSv1_1 = HAS_PSK = HAS_PHA = False
CERT_NONE, CERT_OPTIONAL, CERT_REQUIRED = range(3)
PROTOCOL_TLS, PROTOCOL_TLSv1_2, PROTOCOL_TLS_CLIENT, PROTOCOL_TLS_SERVER = 2, 5, 16, 17
PROTO_MINIMUM_SUPPORTED, PROTO_MAXIMUM_SUPPORTED = -2, -1
PROTO_SSLv3, PROTO_TLSv1, PROTO_TLSv1_1, PROTO_TLSv1_2, PROTO_TLSv1_3 = range(0x300, 0x305)
OP_ALL, OP_NO_SSLv2, OP_NO_TICKET, OP_NO_COMPRESSION = 0x80000050, 0, 1 << 14, 1 << 17
OP_NO_SSLv3, OP_NO_TLSv1, OP_NO_TLSv1_2 = 1 << 25, 1 << 26, 1 << 27
OP_NO_TLSv1_1, OP_NO_TLSv1_3, OP_NO_RENEGOTIATION = 1 << 28, 1 << 29, 1 << 30
VERIFY_DEFAULT, VERIFY_X509_STRICT = 0, 0x20
VERIFY_X509_TRUSTED_FIRST, VERIFY_X509_PARTIAL_CHAIN = 0x8000, 0x80000
HOSTFLAG_NEVER_CHECK_SUBJECT = 0x20
SSL_ERROR_SSL, SSL_ERROR_WANT_READ, SSL_ERROR_WANT_WRITE = 1, 2, 3
SSL_ERROR_SYSCALL, SSL_ERROR_ZERO_RETURN, SSL_ERROR_EOF = 5, 6, 8
ALERT_DESCRIPTION_HANDSHAKE_FAILURE = 40
_DEFAULT_CIPHERS = "@SECLEVEL=2:ECDH+AESGCM:ECDH+CHACHA20:ECDH+AES:DHE+AES:!aNULL:!eNULL:!SHA1"

_NO_PARTIAL_WILDCARDS = 0x4
_CERTIFICATE_REFUSED = 100
_PIECE = 1 << 16
_SYSTEM_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
_PURPOSES = {
    "1.3.6.1.5.5.7.3.1": (129, "serverAuth", "TLS Web Server Authentication"),
    "1.3.6.1.5.5.7.3.2": (130, "clientAuth", "TLS Web Client Authentication"),
}


class SSLError(OSError):
    __module__ = "ssl"
    library: str | None = "SSL"
    reason: str | None = None

    def __str__(self) -> str:
        return self.strerror or super().__str__()


def _error_class(name: str, *bases: type) -> Any:
    return type(name, (SSLError, *bases), {"__module__": "ssl"})


SSLZeroReturnError = _error_class("SSLZeroReturnError")
SSLWantReadError = _error_class("SSLWantReadError")
SSLWantWriteError = _error_class("SSLWantWriteError")
SSLSyscallError = _error_class("SSLSyscallError")
SSLEOFError = _error_class("SSLEOFError")
SSLCertVerificationError = _error_class("SSLCertVerificationError", ValueError)


def _error_of(status: int, text: str) -> Any:
    if status == SSL_ERROR_WANT_READ:
        return SSLWantReadError(status, "The operation did not complete (read)")
    if status == SSL_ERROR_WANT_WRITE:
        return SSLWantWriteError(status, "The operation did not complete (write)")
    if status == SSL_ERROR_ZERO_RETURN:
        return SSLZeroReturnError(status, "TLS/SSL connection has been closed (EOF)")
    if status == SSL_ERROR_SYSCALL:
        return SSLEOFError(SSL_ERROR_EOF, "EOF occurred in violation of protocol")
    if status != _CERTIFICATE_REFUSED:
        reason = text.upper().replace(" ", "_")
        error = SSLError(SSL_ERROR_SSL, f"[SSL: {reason}] {text}")
        error.reason = reason
        return error
    code, _, message = text.partition(" ")
    reason = "CERTIFICATE_VERIFY_FAILED"
    refusal = SSLCertVerificationError(1, f"[SSL: {reason}] certificate verify failed: {message}")
    vars(refusal).update(reason=reason, verify_code=int(code), verify_message=message)
    return refusal


def txt2obj(text: str, name: bool = False) -> tuple[int, str, str, str]:
    if text not in _PURPOSES:
        raise ValueError(f"unknown object {text!r}")
    return (*_PURPOSES[text], text)


def nid2obj(number: int) -> tuple[int, str, str, str]:
    return txt2obj(next((oid for oid, row in _PURPOSES.items() if row[0] == number), str(number)))


def get_default_verify_paths() -> tuple[str, str, str, str]:
    return "SSL_CERT_FILE", _SYSTEM_BUNDLE, "SSL_CERT_DIR", os.path.dirname(_SYSTEM_BUNDLE)


def RAND_status() -> bool:
    return True


def RAND_add(_bytes: object, _entropy: float) -> None:
    """The kernel's generator needs no help."""


RAND_bytes = os.urandom


class SSLSession:
    """Sessions are never resumed, so there is none of these."""


class MemoryBIO:
    def __init__(self) -> None:
        self._bytes = bytearray()
        self._ended = False

    @property
    def pending(self) -> int:
        return len(self._bytes)

    @property
    def eof(self) -> bool:
        return self._ended and not self._bytes

    def read(self, size: int = -1) -> bytes:
        taken = bytes(self._bytes if size < 0 else self._bytes[:size])
        del self._bytes[: len(taken)]
        return taken

    def write(self, data: bytes) -> int:
        before = len(self._bytes)
        self._bytes += data
        return len(self._bytes) - before

    def write_eof(self) -> None:
        self._ended = True


def _read_file(path: Any) -> bytes:
    with open(path, "rb") as file:
        return file.read() + b"\n"


def _setting(name: str) -> Any:
    """ssl.SSLContext wraps these, and calls their descriptors."""
    return property(lambda self: self._values[name], lambda self, value: self._set(name, value))


class _SSLContext:
    protocol = _setting("protocol")
    options = _setting("options")
    verify_mode = _setting("verify_mode")
    verify_flags = _setting("verify_flags")
    check_hostname = _setting("check_hostname")
    minimum_version = _setting("minimum_version")
    maximum_version = _setting("maximum_version")
    post_handshake_auth = None  # which tells callers that there is none
    _host_flags = _NO_PARTIAL_WILDCARDS
    _trusted = _identity = _protocols = b""
    _ciphers = _DEFAULT_CIPHERS
    _values: dict[str, Any]

    def __new__(cls, protocol: int) -> Any:
        self = super().__new__(cls)
        is_strict, is_fixed = protocol == PROTOCOL_TLS_CLIENT, protocol == PROTOCOL_TLSv1_2
        self._values = {
            "protocol": protocol,
            "options": OP_ALL | OP_NO_SSLv3 | OP_NO_COMPRESSION,
            "verify_mode": CERT_REQUIRED if is_strict else CERT_NONE,
            "verify_flags": VERIFY_X509_TRUSTED_FIRST,
            "check_hostname": is_strict,
            "minimum_version": PROTO_TLSv1_2,
            "maximum_version": PROTO_TLSv1_2 if is_fixed else PROTO_MAXIMUM_SUPPORTED,
        }
        return self

    def _set(self, name: str, value: int) -> None:
        if name == "verify_mode" and value == CERT_NONE and self.check_hostname:
            raise ValueError("Cannot set verify_mode to CERT_NONE when check_hostname is enabled.")
        if name == "check_hostname" and value and self._values["verify_mode"] == CERT_NONE:
            self._values["verify_mode"] = CERT_REQUIRED
        self._values[name] = value

    def load_verify_locations(
        self, cafile: Any = None, capath: Any = None, cadata: Any = None
    ) -> None:
        if cafile is None and capath is None and cadata is None:
            raise TypeError("cafile, capath and cadata cannot be all omitted")
        paths = [cafile] if cafile else []
        paths += [entry for entry in os.scandir(capath) if entry.is_file()] if capath else []
        self._trusted += b"".join(map(_read_file, paths))
        if isinstance(cadata, str):
            self._trusted += cadata.encode() + b"\n"
        elif cadata:
            frame = b"-----BEGIN CERTIFICATE-----\n%s-----END CERTIFICATE-----\n"
            self._trusted += frame % binascii.b2a_base64(cadata)

    def set_default_verify_paths(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.load_verify_locations(os.environ.get("SSL_CERT_FILE", _SYSTEM_BUNDLE))

    def load_cert_chain(self, certfile: Any, keyfile: Any = None, password: Any = None) -> None:
        if password:
            raise NotImplementedError("wasm reads no encrypted TLS key")
        self._identity = _read_file(certfile) + (_read_file(keyfile) if keyfile else b"")

    def set_ciphers(self, ciphers: str) -> None:
        self._ciphers = ciphers

    def _set_alpn_protocols(self, protocols: bytes) -> None:
        self._protocols = bytes(protocols)

    def _wrap_socket(self, sock: Any, server_side: bool, name: str | None, **_: object) -> Any:
        return _SocketConnection(self, server_side, name, sock)

    def _wrap_bio(
        self, *bios: MemoryBIO, server_side: bool, server_hostname: Any, **_: object
    ) -> Any:
        return _MemoryConnection(self, server_side, server_hostname, *bios)


def _is_address(name: str) -> bool:
    return ":" in name or name.replace(".", "").isdigit()


class _Connection:
    """A subclass carries the records."""

    session = None
    session_reused = server_side = False
    _device = -1

    def __init__(self, context: _SSLContext, server_side: bool, name: str | None) -> None:
        if server_side:
            raise NotImplementedError("wasm has no TLS server")
        self.context, self.server_hostname = context, name
        self._is_established = False
        self._device = os.open("/dev/tls", os.O_RDWR)
        values = context._values
        versions = (max(values[bound], 0) for bound in ("minimum_version", "maximum_version"))
        flags = values["verify_mode"], values["verify_flags"], context._host_flags
        self._order(b"S", struct.pack("6I", *flags, *versions, values["options"] & 0xFFFFFFFF))
        self._order(b"C", context._ciphers.encode())
        self._order(b"T", context._trusted if values["verify_mode"] else b"")
        if context._identity:
            self._order(b"K", context._identity)
        if context._protocols:
            self._order(b"A", context._protocols)
        if name and not _is_address(name):
            self._order(b"N", name.encode())
        if name and context.check_hostname:
            self._order(b"E", name.encode())

    def __del__(self, close: Any = os.close) -> None:
        if self._device >= 0:
            close(self._device)

    def _order(self, name: bytes, argument: bytes = b"") -> bytes:
        os.write(self._device, name + argument)
        answer = b"".join(iter(lambda: os.read(self._device, 2 * _PIECE), b""))
        if answer[0]:
            raise _error_of(answer[0], answer[1:].decode())
        return answer[1:]

    def _send(self, records: bytes) -> None:
        raise NotImplementedError

    def _receive(self, began: float) -> bytes:
        raise NotImplementedError

    def _drive(self, name: bytes, argument: bytes = b"") -> bytes:
        began = time.monotonic()
        while True:
            try:
                return self._order(name, argument)
            except SSLWantReadError:
                pass
            finally:
                self._send(self._order(b">"))
            self._order(b"<", self._receive(began))

    def do_handshake(self) -> None:
        self._drive(b"H")
        self._is_established = True

    def read(self, size: int, buffer: Any = None) -> bytes | int:
        room = None if buffer is None else memoryview(buffer).cast("B")
        if room is not None:
            size = size if 0 < size < len(room) else len(room)
        try:
            data = self._drive(b"R", struct.pack("I", min(size, _PIECE))) if size else b""
        except SSLZeroReturnError:
            data = b""
        if room is None:
            return data
        room[: len(data)] = data
        return len(data)

    def write(self, data: bytes) -> int:
        view = memoryview(data).cast("B")
        for start in range(0, len(view), _PIECE):
            self._drive(b"W", bytes(view[start : start + _PIECE]))
        return len(view)

    def shutdown(self) -> Any:
        self._drive(b"G")

    def _facts(self) -> list[str]:
        return self._order(b"D").decode().split(" ", 4)

    def pending(self) -> int:
        return int(self._facts()[0])

    def version(self) -> str | None:
        return self._facts()[1] if self._is_established else None

    def cipher(self) -> tuple[str, str, int] | None:
        _, version, name, bits, _ = self._facts()
        return (name, version, int(bits)) if self._is_established else None

    def selected_alpn_protocol(self) -> str | None:
        return self._facts()[4] or None

    def compression(self) -> None:
        return None

    def getpeercert(self, binary_form: bool = False) -> object:
        if not self._is_established:
            raise ValueError("handshake not done yet")
        der = self._order(b"P")
        if binary_form or not der:
            return der or None
        return describe_certificate(der) if self.context.verify_mode else {}


class _MemoryConnection(_Connection):
    def __init__(self, context: Any, server_side: bool, name: Any, *bios: MemoryBIO) -> None:
        super().__init__(context, server_side, name)
        self._incoming, self._outgoing = bios

    def _send(self, records: bytes) -> None:
        self._outgoing.write(records)

    def _receive(self, began: float) -> bytes:
        if not self._incoming.pending and not self._incoming.eof:
            raise _error_of(SSL_ERROR_WANT_READ, "")
        return self._incoming.read(_PIECE)


class _SocketConnection(_Connection):
    def __init__(self, context: Any, server_side: bool, name: Any, sock: Any) -> None:
        super().__init__(context, server_side, name)
        self._socket: Any = weakref.ref(sock)

    def _send(self, records: bytes) -> None:
        """Records cannot be taken back, so even a socket that does not block waits here."""
        sock, rest = self._socket(), memoryview(records)
        while rest:
            if not select.select([], [sock], [], sock.gettimeout() or None)[1]:
                raise TimeoutError("The write operation timed out")
            with contextlib.suppress(BlockingIOError):
                rest = rest[socket.socket.send(sock, rest) :]

    def _receive(self, began: float) -> bytes:
        sock = self._socket()
        patience = sock.gettimeout()
        left = patience and max(began + patience - time.monotonic(), 0)
        if select.select([sock], [], [], left)[0]:
            return socket.socket.recv(sock, _PIECE)
        if patience:
            raise TimeoutError("The read operation timed out")
        raise _error_of(SSL_ERROR_WANT_READ, "")

    def shutdown(self) -> Any:
        super().shutdown()
        return self._socket()
