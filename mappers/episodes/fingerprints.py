"""Short hashes by which a later look at a stay tells new inputs from corrected ones, and both from none."""

from collections.abc import Sequence
from hashlib import blake2b

import msgspec

from mappers.chart.resolve import Stay
from mappers.episodes.window import Span
from mappers.facts import Lab, Note
from mappers.streams import Streams


def of_inputs(model_version: str, stay: Stay, span: Span, streams: Streams) -> str:
    """Equal for equal inputs, whichever message brought them. A new measurement of the same value differs."""
    labs = [
        (key, lab.value, lab.origin.observed_at.timestamp() if lab.origin else None)
        for key, lab in streams.labs.items()
    ]
    subject = (stay.person.identity.identifiers[0], stay.person.birth_date)
    return _hash((model_version, subject, span.anchor.timestamp(), labs, streams.text, streams.given))


def of_basis(stay: Stay, streams: Streams) -> tuple[str, ...]:
    """One for each fact that the streams were made from."""
    used = {(origin.key, origin.observed_at) for origin in streams.origins}
    return _demographics(stay), *(_of(fact) for fact in _inputs(stay) if (fact.key, fact.observed_at) in used)


def still_stand(basis: Sequence[str], stay: Stay) -> bool:
    """Hashes only the facts of the basis' times, since a long stay has tens of thousands."""
    times = {float(fingerprint.partition(" ")[0]) for fingerprint in basis[1:]}
    current = {_of(fact) for fact in _inputs(stay) if fact.observed_at.timestamp() in times}
    return current.union([_demographics(stay)]).issuperset(basis)


def _inputs(stay: Stay) -> list[Lab | Note]:
    return [*stay.labs, *stay.notes]


def _of(fact: Lab | Note) -> str:
    content = (fact.item, fact.value) if isinstance(fact, Lab) else fact.text
    return f"{fact.observed_at.timestamp()} {_hash((fact.key, content))}"


def _demographics(stay: Stay) -> str:
    return _hash((stay.person.birth_date, stay.person.sex))


def _hash(value: object) -> str:
    return blake2b(msgspec.json.encode(value), digest_size=12).hexdigest()
