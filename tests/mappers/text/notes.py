from datetime import UTC, datetime, timedelta

from mappers.facts import Code, Identifier, Note

WRITTEN = datetime(2024, 3, 12, 9, tzinfo=UTC)


def note(text, *, hours=0, key="1", code=None, **fields):
    moment = WRITTEN + timedelta(hours=hours)
    return Note(
        subject=Identifier("TEST", "1"),
        key=key,
        released_at=moment,
        observed_at=moment,
        status="final",
        codes=(Code(code),) if code else (),
        text=text,
        **fields,
    )


def text_of(stream):
    return "\n".join(passage.text for passage in stream.passages)


def values_of(stream):
    """As "item=value item<bound", to five significant digits."""
    return " ".join(f"{found.item}{found.comparator or '='}{found.value:.5g}" for found in stream.extracted)
