"""Who is looking, however they signed in."""

from typing import Literal, get_args

from msgspec import Struct

Role = Literal["clinician", "operator", "model_owner", "auditor", "administrator"]
ROLES: tuple[Role, ...] = get_args(Role)


class Viewer(Struct, frozen=True, kw_only=True):
    # As the log names them. A local account's has no colon, so names from elsewhere should have one.
    name: str
    roles: frozenset[Role]
    # An id in engine.identifiers. Such a viewer reaches only the routes that check it.
    patient: int | None = None
    # The origins, such as https://ehr.example, whose pages may hold those routes in a frame.
    framed_by: tuple[str, ...] = ()
