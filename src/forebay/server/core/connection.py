"""One client's connection: what it may do, and what is to be sent to it."""

from typing import Any

from forebay._kernel import framed
from forebay.server.messages import Message


class Connection:
    """`pid` is the peer's process id, if it is known. `transport` is the caller's own, and the core never reads it."""

    __slots__ = ("_due", "_messages", "_replies", "is_admin", "is_closed", "is_user", "pid", "transport")

    def __init__(self, due: list["Connection"], transport: Any, pid: int | None) -> None:
        self._due, self.transport, self.pid = due, transport, pid
        self._replies: list[bytes] = []
        self._messages: list[Message] = []
        self.is_user = self.is_admin = self.is_closed = False

    def reply(self, data: bytes) -> None:
        """Sends a RESP reply."""
        if not self._replies:
            self._due.append(self)
        self._replies.append(data)

    def push(self, message: Message) -> None:
        """Sends a message to the Python client."""
        if not self._messages:
            self._due.append(self)
        self._messages.append(message)

    def close(self) -> None:
        """Nothing more is read. The caller closes the socket after the last bytes."""
        self.is_closed = True
        self._due.append(self)

    def take_output(self) -> bytes:
        data = b""
        if self._replies:
            data, self._replies = b"".join(self._replies), []
        if self._messages:
            data, self._messages = data + framed(self._messages), []
        return data
