# A frame is a length of four bytes, the highest first, and then a MessagePack list of messages.

cimport cython

from base cimport i64, u8, u32

import msgspec

cdef enum:
    HEADER = 4
    MESSAGES_IN_A_FRAME = 128  # so that a frame of the largest requests stays within the server's limit

cdef object to_message_pack = msgspec.msgpack.Encoder().encode


class ProtocolError(Exception):
    """The peer sent something that is not the protocol, or passed a limit. Its connection is closed."""


def framed(list messages not None, /):
    """The bytes to send."""
    if len(messages) <= MESSAGES_IN_A_FRAME:
        return one_frame(messages)
    frames = []
    for start in range(0, len(messages), MESSAGES_IN_A_FRAME):
        frames.append(one_frame(messages[start:start + MESSAGES_IN_A_FRAME]))
    return b"".join(frames)


cdef bytes one_frame(list messages):
    cdef bytes body = to_message_pack(messages)
    cdef u32 size = <object>len(body)  # raises if it does not fit
    cdef u8[HEADER] header = [<u8>(size >> 24), <u8>(size >> 16), <u8>(size >> 8), <u8>size]
    return (<char*>header)[:HEADER] + body


cdef inline i64 frame_size(const u8* header) noexcept:
    return HEADER + (<i64>header[0] << 24 | header[1] << 16 | header[2] << 8 | header[3])


@cython.final
cdef class FrameReader:
    """Turns a connection's bytes into messages. It is for one thread at a time."""

    cdef object decode
    cdef i64 max_bytes
    cdef bytearray rest  # the beginning of a frame

    def __cinit__(self, decoder, i64 max_bytes=2**32):
        self.decode, self.max_bytes, self.rest = decoder.decode, max_bytes, bytearray()

    def read(self, bytes data not None, /):
        """The messages that `data` completes."""
        cdef i64 size
        if not self.rest and len(data) >= HEADER and frame_size(data) == len(data) <= self.max_bytes:
            return self.decoded(data[HEADER:])  # one whole frame, as is usual
        self.rest += data
        messages = []
        while len(self.rest) >= HEADER:
            size = frame_size(self.rest)
            if size > self.max_bytes:
                raise ProtocolError(f"a frame may have at most {self.max_bytes:,} bytes")
            if len(self.rest) < size:
                break
            messages += self.decoded(self.rest[HEADER:size])
            del self.rest[:size]
        return messages

    cdef decoded(self, body):
        try:
            return self.decode(body)
        except (ValueError, RecursionError) as error:
            raise ProtocolError(f"a frame is not valid: {error}") from None
