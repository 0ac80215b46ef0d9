"""Finds the messages in a file's bytes."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from itertools import chain

from mappers.hl7.er7 import DELIMITER, PADDING, trim

# A header, a batch trailer, or the end of an MLLP frame.
_BOUNDARY = re.compile(
    rb"(?:MSH|FHS|BHS)(?:\|[^|]|(?!\|)%b{3})|[BF]TS(?:%b|[\r\n])|\x1c[\r\n]" % (DELIMITER, DELIMITER)
)
# This cannot be text, so it starts a message even where files were joined without a line end.
_USUAL_HEADER = b"MSH|^~\\&"
_ENVELOPE = re.compile(rb"(?:[FB]HS%b|[FB]TS(?:%b|(?=[\r\n])|$))[^\r\n]*" % (DELIMITER, DELIMITER))
_LINE_END = re.compile(rb"[ \t]*(?:\r\n?|\n)")


def split_messages(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Each message with its bytes unchanged, however the file is cut into chunks.

    Batch envelopes and padding are dropped. Anything else is yielded, so that it is stored and fails by name.
    """
    for piece in _pieces(chunks):
        piece = _unpadded(piece)
        while envelope := _ENVELOPE.match(piece):
            piece = _unpadded(piece[envelope.end() :])
        if end := len(trim(piece.removesuffix(BOM_UTF8))):
            line_end = _LINE_END.match(piece, end)
            yield piece[: line_end.end() if line_end else end]


def _unpadded(piece: bytes) -> bytes:
    return piece.lstrip(PADDING).removeprefix(BOM_UTF8).lstrip(PADDING)


def _pieces(chunks: Iterable[bytes]) -> Iterator[bytes]:
    buffer = bytearray()
    position = 0
    in_batch = False
    for chunk in chain(chunks, [None]):
        buffer += chunk or b""
        # A boundary is judged only once all of its bytes are here.
        limit = len(buffer) if chunk is None else len(buffer) - len(_USUAL_HEADER)
        start = 0
        while (match := _BOUNDARY.search(buffer, position)) and (at := match.start()) < limit:
            position = at + 1
            name = buffer[at : at + 3]
            if name.endswith(b"TS") and not in_batch:
                continue
            if name[0] == 0x1C or buffer.startswith(_USUAL_HEADER, at) or _starts_line(buffer, at):
                in_batch = in_batch or name.endswith(b"HS")
                yield bytes(buffer[start:at])
                start = at
        del buffer[:start]
        position = max(position, limit) - start
    yield bytes(buffer)


def _starts_line(buffer: bytearray, at: int) -> bool:
    while at and buffer[at - 1] in b" \t\0" + BOM_UTF8:
        at -= 1
    return at == 0 or buffer[at - 1] in PADDING
