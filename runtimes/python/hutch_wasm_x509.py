"""Reads a certificate (RFC 5280, 4.1) into the dictionary of `SSLSocket.getpeercert`."""

from __future__ import annotations

import ipaddress
from datetime import datetime

VERSION, EXTENSIONS, UTC_TIME = 0xA0, 0xA3, 0x17
ALTERNATIVE_NAMES = bytes.fromhex("551d11")
IP_ADDRESS = 0x87
NAME_KINDS = {0x81: "email", 0x82: "DNS", 0x86: "URI", IP_ADDRESS: "IP Address"}
ATTRIBUTES = {
    "550403": "commonName",
    "550406": "countryName",
    "550407": "localityName",
    "550408": "stateOrProvinceName",
    "55040a": "organizationName",
    "55040b": "organizationalUnitName",
}


def describe_certificate(der: bytes) -> dict[str, object]:
    fields = _elements(_contents(_contents(der)[0])[0])
    version = _contents(fields.pop(0)[1])[0][0] if fields[0][0] == VERSION else 0
    serial, _, issuer, validity, subject = (content for _, content in fields[:5])
    start, end = (_time(*element) for element in _elements(validity))
    described = {
        "subject": _name(subject),
        "issuer": _name(issuer),
        "version": version + 1,
        "serialNumber": (serial.lstrip(b"\0") or b"\0").hex().upper(),
        "notBefore": start,
        "notAfter": end,
    }
    extensions = dict(fields[5:]).get(EXTENSIONS)
    for extension in _contents(_contents(extensions)[0]) if extensions else []:
        identifier, *_critical, value = _contents(extension)
        if identifier == ALTERNATIVE_NAMES:
            described["subjectAltName"] = _alternative_names(_contents(value)[0])
    return described


def _elements(der: bytes) -> list[tuple[int, bytes]]:
    """The tag and content of each in a row."""
    found = []
    while der:
        tag, size, start = der[0], der[1], 2
        if size & 0x80:
            start += size & 0x7F
            size = int.from_bytes(der[2:start], "big")
        found.append((tag, der[start : start + size]))
        der = der[start + size :]
    return found


def _contents(der: bytes) -> list[bytes]:
    return [content for _, content in _elements(der)]


def _name(der: bytes) -> object:
    return tuple(
        tuple(
            (ATTRIBUTES.get(identifier.hex(), identifier.hex()), text.decode(errors="replace"))
            for identifier, text in map(_contents, _contents(part))
        )
        for part in _contents(der)
    )


def _alternative_names(der: bytes) -> object:
    return tuple(
        (NAME_KINDS[tag], str(ipaddress.ip_address(name)) if tag == IP_ADDRESS else name.decode())
        for tag, name in _elements(der)
        if tag in NAME_KINDS
    )


def _time(tag: int, text: bytes) -> str:
    century = "" if tag != UTC_TIME else "19" if text >= b"50" else "20"
    time = datetime.strptime(century + text.decode(), "%Y%m%d%H%M%SZ")
    return f"{time:%b} {time.day:2} {time:%H:%M:%S %Y} GMT"
