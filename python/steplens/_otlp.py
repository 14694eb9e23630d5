"""Writes OTLP protobuf. A job may have no protobuf package, or one that must stay as it is."""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterable, Mapping

from ._span import STEP, Span

# Each is a run of tags and fixed-width fields of the Span message.
_IDS_AND_TIMES = struct.Struct("<2s16s2sQcQcQ")
_PARENT = struct.Struct("<2sQ")
_DOUBLE = struct.Struct("<d")
_KIND_INTERNAL = b"\x30\x01"
_STATUS_ERROR = b"\x18\x02"
_SEVERITY_INFO = b"\x10\x09"


def _varint(number: int) -> bytes:
    if 0 <= number < 0x80:
        return bytes((number,))
    number &= 2**64 - 1
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
    return bytes(out)


def _field(number: int, content: bytes) -> bytes:
    size = len(content)
    if size < 0x80:
        return bytes((number << 3 | 2, size)) + content
    return bytes((number << 3 | 2,)) + _varint(size) + content


def _text(number: int, text: str) -> bytes:
    return _field(number, text.encode(errors="replace"))


def _value(value: object) -> bytes:
    if isinstance(value, bool):
        return b"\x10" + _varint(value)
    if isinstance(value, int):
        return b"\x18" + _varint(value)
    if isinstance(value, float):
        return b"\x21" + _DOUBLE.pack(value)
    if isinstance(value, bytes):
        return _field(7, value)
    if isinstance(value, (list, tuple)):
        return _field(5, b"".join(_field(1, _value(item)) for item in value))
    if isinstance(value, Mapping):
        return _field(6, _attributes(1, value))
    return b"" if value is None else _text(1, str(value))


def _attributes(number: int, attributes: Mapping[str, object]) -> bytes:
    return b"".join(_field(number, _text(1, key) + _field(2, _value(value))) for key, value in attributes.items())


_SCOPE = _field(1, _text(1, "steplens.python"))
_SKIPPED = _attributes(9, {"steplens.step.skipped": True})


def resource(attributes: Mapping[str, object]) -> bytes:
    """A Resource message."""
    return _attributes(1, attributes)


def span(s: Span) -> bytes:
    """A span as an entry for request."""
    name = _name_and_kind(s.name)
    out = _IDS_AND_TIMES.pack(b"\x0a\x10", s.trace, b"\x12\x08", s.id, b"\x39", s.start, b"\x41", s.end) + name
    if s.parent:
        out += _PARENT.pack(b"\x22\x08", s.parent)
    if s.device_seconds is not None:
        out += _start_of_double("steplens.device.duration_seconds") + _DOUBLE.pack(s.device_seconds)
    if s.name == STEP:
        out += _attributes(9, {"dl.iteration": s.iteration}) + (_SKIPPED if s.skipped else b"")
    if s.signals:
        out += b"".join([_signal(key, value) for key, value in s.signals.items()])
    if s.attributes:
        out += _attributes(9, s.attributes)
    if s.error:
        out += _field(15, _text(2, s.error) + _STATUS_ERROR)
    return _field(2, out)


# The cache is bounded, since the names of a job's own spans may hold ids.
@functools.lru_cache(maxsize=4096)
def _name_and_kind(name: str) -> bytes:
    return _text(5, name) + _KIND_INTERNAL


def _signal(key: str, value: float) -> bytes:
    if isinstance(value, int):
        return _field(9, _key(key) + _field(2, b"\x18" + _varint(value)))
    return _start_of_double(key) + _DOUBLE.pack(value)


@functools.cache
def _key(key: str) -> bytes:
    return _text(1, key)


@functools.cache
def _start_of_double(key: str) -> bytes:
    return _attributes(9, {key: 0.0})[: -_DOUBLE.size]


def event(name: str, time: int, attributes: Mapping[str, object], about: Span | None = None) -> bytes:
    """A log event as an entry for request."""
    out = struct.pack("<cQcQ", b"\x09", time, b"\x59", time) + _SEVERITY_INFO
    out += _text(12, name) + _attributes(6, attributes)
    if about:
        out += _field(9, about.trace) + _field(10, about.id.to_bytes(8, "little"))
    return _field(2, out)


def request(resource: bytes, entries: Iterable[bytes]) -> bytes:
    """An export request. Traces and logs number their outer fields alike."""
    return _field(1, _field(1, resource) + _field(2, _SCOPE + b"".join(entries)))
