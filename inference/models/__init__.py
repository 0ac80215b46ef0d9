"""The parts that models are made of. A bundle holds one or more members, whose logits are blended."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct
from numpy.typing import NDArray

from inference.bundle import Bundle
from inference.design import RIVAL_LEARNERS, Design
from inference.inputs import Floats
from inference.phrases import Span

Files = Mapping[str, bytes]
Precision = Literal["auto", "fp32", "bf16"]


class TextFeatures(Struct, frozen=True):
    """All that a member needs of a text."""

    vector: NDArray[Any]
    omitted_tokens: int = 0
    unknown_share: float = 0.0


class Member(Protocol):
    def serve(self, precision: Precision) -> str:
        """Readies it for scoring and for nothing else. Returns the precision that it took."""

    def encode(self, texts: Sequence[str]) -> list[TextFeatures]: ...

    def encode_parts(self, text: str, spans: Sequence[Span]) -> list[TextFeatures]:
        """What it makes of the whole text, and then of the text without each span."""

    def logits(self, texts: Sequence[TextFeatures], labs: Floats) -> Floats: ...


def member_folder(index: int) -> str:
    return f"members/{index}/"


def load_members(bundle: Bundle) -> list[Member]:
    """In the order of the manifest's `member_weights`."""
    designs = [part.design for part in bundle.manifest.parts for _ in range(part.design.members)]
    return [_load(bundle, member_folder(index), design) for index, design in enumerate(designs)]


def _load(bundle: Bundle, folder: str, design: Design) -> Member:
    """Imports only what the family needs: a classical one needs no torch."""
    files = {
        name.removeprefix(folder): data for name, data in bundle.files.items() if name.startswith(folder)
    }
    if design.learner in RIVAL_LEARNERS:
        from inference.models.rivals import Rival

        return Rival.load(files, design)
    if design.learner == "network":
        from inference.models.network import Network

        return Network.load(files, design, len(bundle.manifest.classes))
    from inference.models.classical import Classical

    return Classical.load(files, design)
