"""RESP, the protocol of Redis: reading commands within limits, and writing replies."""

import re

from forebay._kernel import ProtocolError
from forebay.errors import needing
from forebay.server.limits import MAX_PIPELINED_BYTES, MAX_REQUEST_BYTES, MAX_WORDS

with needing("hiredis", "server"):
    import hiredis

HEADER = re.compile(rb"([*$])(0|[1-9]\d{0,17})\r\n")
HEADER_SO_FAR = re.compile(rb"([*$]\d{0,18}\r?)?")
OK = b"+OK\r\n"

Reply = str | int | None | list["Reply"] | dict[str, "Reply"]


class CommandReader:
    """hiredis allocates whatever a frame declares, so it sees a command only once every length in it is checked."""

    def __init__(self) -> None:
        self._parser = hiredis.Reader(encoding="utf-8")
        self._buffer = bytearray()
        self._checked = 0  # bytes of the first command
        self._words_left = 0  # in that command

    def feed(self, data: bytes) -> None:
        if len(self._buffer) > MAX_PIPELINED_BYTES:
            raise ProtocolError(f"at most {MAX_PIPELINED_BYTES:,} bytes of commands may wait behind an ADMIT")
        self._buffer += data

    def next_command(self) -> list[str] | None:
        """None until a whole command has come."""
        if not self._check():
            return None
        self._parser.feed(bytes(self._buffer[: self._checked]))
        del self._buffer[: self._checked]
        self._checked = 0
        try:
            command: list[str] = self._parser.gets()
        except UnicodeDecodeError:
            raise ProtocolError("a command must be UTF-8 text") from None
        return command

    def _check(self) -> bool:
        """Goes on through the first command, which must be an array of strings. Returns whether it is whole."""
        buffer = self._buffer
        while not self._checked or self._words_left:
            header = HEADER.match(buffer, self._checked)
            if header is None and HEADER_SO_FAR.fullmatch(buffer, self._checked):
                return False
            if header is None or header[1] != (b"$" if self._checked else b"*"):
                raise ProtocolError("expected a RESP array of bulk strings")
            length = int(header[2])
            if not self._checked:
                if not 0 < length <= MAX_WORDS:
                    raise ProtocolError(f"a command has from 1 to {MAX_WORDS:,} words")
                self._checked, self._words_left = header.end(), length
                continue
            end = header.end() + length + 2
            if end > MAX_REQUEST_BYTES:
                raise ProtocolError(f"a command may take at most {MAX_REQUEST_BYTES:,} bytes")
            if end > len(buffer):
                return False
            if buffer[end - 2 : end] != b"\r\n":
                raise ProtocolError("a string is longer than its stated length")
            self._checked, self._words_left = end, self._words_left - 1
        return True


def encode_reply(value: Reply, version: int) -> bytes:
    """In RESP 2, which has no maps, a dict is a list of fields and values."""
    if isinstance(value, str):
        data = value.encode()
        return b"$%d\r\n%b\r\n" % (len(data), data)
    if isinstance(value, int):
        return b":%d\r\n" % value
    if value is None:
        return b"_\r\n" if version == 3 else b"$-1\r\n"
    items = [part for pair in value.items() for part in pair] if isinstance(value, dict) else value
    header = b"%%%d\r\n" % len(value) if isinstance(value, dict) and version == 3 else b"*%d\r\n" % len(items)
    return header + b"".join([encode_reply(item, version) for item in items])


def encode_error(text: str) -> bytes:
    """An error is one line, so that text from a request cannot pass for another reply."""
    return b"-%b\r\n" % " ".join(text.splitlines()).encode(errors="replace")
