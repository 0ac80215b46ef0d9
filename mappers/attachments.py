"""The text of an attachment."""

from email.message import Message

from mappers.errors import UnreadableError


def attachment_text(data: bytes, content_type: str) -> str:
    header = Message()
    header["Content-Type"] = content_type
    if header.get_content_type() != "text/plain":
        raise UnreadableError("the attachment's type is not supported")
    try:
        return data.decode(header.get_content_charset("utf-8"))
    except (UnicodeDecodeError, LookupError):
        raise UnreadableError("the attachment does not decode in its character set") from None
