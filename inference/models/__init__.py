"""The parts that models are made of. A bundle holds one or more members, whose logits are averaged."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct
from numpy.typing import NDArray

from inference.bundle import Bundle
from inference.inputs import Floats

Files = Mapping[str, bytes]


class TextFeatures(Struct, frozen=True):
    """All that a member needs of a text."""

    vector: NDArray[Any]
    omitted_tokens: int = 0
    unknown_share: float = 0.0


class Member(Protocol):
    def serve(self, precision: Literal["auto", "fp32", "bf16"]) -> str:
        """Readies it for scoring and for nothing else. Returns the precision that it took."""

    def encode(self, texts: Sequence[str]) -> list[TextFeatures]: ...

    def logits(self, texts: Sequence[TextFeatures], labs: Floats) -> Floats: ...

    def files(self) -> Files: ...


def member_folder(index: int) -> str:
    return f"members/{index}/"


def load_members(bundle: Bundle) -> list[Member]:
    from inference.models.network import Network

    manifest = bundle.manifest
    members: list[Member] = []
    for folder in map(member_folder, range(manifest.options.members)):
        files = {
            name.removeprefix(folder): data for name, data in bundle.files.items() if name.startswith(folder)
        }
        members.append(Network.load(files, manifest.options, len(manifest.classes)))
    return members
