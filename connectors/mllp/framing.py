"""MLLP frames: 0x0B, the message, 0x1C 0x0D."""

import re
from typing import Literal

from msgspec import Struct

from mappers.hl7.er7 import PADDING

START = b"\x0b"
END = b"\x1c\r"
# How much is kept of a message that is refused for its size.
HEAD_BYTES = 64 * 1024

# A lone 0x0B or 0x1C is text: word processors write 0x0B for a line break.
_RESTART = b"\x0bMSH|"
_BOUNDARY = re.compile(rb"\x1c[\r\n]|\x0bMSH\|")
_NOT_PADDING = re.compile(b"[^%b]" % re.escape(PADDING.replace(START, b"")))

# unframed: bytes with no start byte, whose sender may be waiting. noise: the like, followed by a frame.
Fault = Literal["oversize", "unfinished", "unframed", "noise", "overloaded"]


class Frame(Struct, frozen=True, gc=False):
    data: bytes
    fault: Fault | None = None


def frame(message: bytes) -> bytes:
    return START + message + END


def fits_in_frame(message: bytes) -> bool:
    return not _BOUNDARY.search(message)


class Deframer:
    """Gives the same frames however the stream is cut, and never holds much more than `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._buffer = bytearray()
        self.state: Literal["between", "framed", "unframed"] = "between"
        # The current frame has been refused already, so the rest of it is dropped.
        self._dropping = False
        # No boundary starts before this place in the buffer.
        self._searched = 0

    @property
    def buffered(self) -> int:
        return len(self._buffer)

    def feed(self, data: bytes) -> list[Frame]:
        buffer = self._buffer
        buffer += data
        frames: list[Frame] = []
        while buffer:
            if self.state == "between":
                first = _NOT_PADDING.search(buffer)
                if first is None:
                    buffer.clear()
                    break
                framed = first[0] == START
                self.state = "framed" if framed else "unframed"
                del buffer[: first.end() if framed else first.start()]
            end, fault = self._find_end()
            if end < 0:
                # The last bytes may be the start of a boundary.
                self._searched = max(0, len(buffer) - len(_RESTART) + 1)
                if self._searched > self._limit or self._dropping:
                    frames += self.drop("oversize")
                break
            frames += self._cut(end, fault)
        return frames

    def finish(self) -> list[Frame]:
        """What is left when the sender closes or falls silent."""
        return self._cut(len(self._buffer), "unfinished" if self.state == "framed" else "unframed")

    def drop(self, fault: Fault) -> list[Frame]:
        """Refuses the frame that is arriving, without waiting for its end."""
        frames = [] if self._dropping else [self._head(fault)]
        self._dropping = True
        del self._buffer[: self._searched]
        self._searched = 0
        return frames

    def _find_end(self) -> tuple[int, Fault | None]:
        buffer = self._buffer
        start = buffer.find(START, self._searched)
        if self.state == "unframed":
            return start, "unframed" if buffer.startswith(b"MSH") else "noise"
        # Finding one byte is far quicker than the pattern, which need only confirm it.
        stop = buffer.find(END[0], self._searched, None if start < 0 else start)
        candidate = start if stop < 0 else stop
        if candidate < 0 or not (boundary := _BOUNDARY.search(buffer, candidate)):
            return -1, None
        return boundary.start(), "unfinished" if boundary[0] == _RESTART else None

    def _cut(self, end: int, fault: Fault | None) -> list[Frame]:
        frames = []
        if not self._dropping:
            if end > self._limit:
                frames.append(self._head("oversize"))
            elif fault is None or _NOT_PADDING.search(self._buffer, 0, end):
                frames.append(Frame(bytes(self._buffer[:end]), fault))
        del self._buffer[: end if fault else end + len(END)]
        self.state, self._dropping, self._searched = "between", False, 0
        return frames

    def _head(self, fault: Fault) -> Frame:
        return Frame(bytes(self._buffer[: min(self._limit, HEAD_BYTES)]), fault)
