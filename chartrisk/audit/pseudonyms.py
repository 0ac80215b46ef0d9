"""What a pseudonymised export keeps of each view. A column that is not named here is left out."""

import hmac
import math
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from mappers.errors import SettingsError

_KEPT = {
    "messages": "message_id received_at source format type imported status",
    "predictions": "prediction_id predicted_at task model_version mode action patient_authority outcome "
    "probability band risks reason moment data_as_of expires_at revision is_latest synthetic precision "
    "omitted_characters omitted_tokens purged",
    "prediction_inputs": "prediction_id kind item value unit comparator observed_at message_id",
    "prediction_factors": "prediction_id rank item change",
    "deliveries": "delivery_id logged_at prediction_id task destination outcome scale",
    "model_events": "event_id logged_at task model_version event actor evidence",
    "purges": "purge_id logged_at cause actor patients messages shared_messages",
    "cards": "prediction_id source given_at outcome answered_at",
    "access": "accessed_at actor action target",
}
# Each with the columns that say whose number it is. An assessment's id is on the resources that we sent.
_HASHED: dict[str, dict[str, tuple[str, ...]]] = {
    "messages": {"control_id": ("source",)},
    "predictions": {
        "patient_identifier": ("patient_authority",),
        "visit": ("patient_authority",),
        "assessment": (),
    },
    "deliveries": {"location": ("destination",)},
    "cards": {"card_id": ()},
}
_OLDEST = 90
_SHORTEST_KEY = 32


class Pseudonyms:
    """The same identifier gets the same pseudonym in every export, for as long as the site keeps its key."""

    def __init__(self, site: Path, view: str) -> None:
        if view not in _KEPT:
            raise SettingsError(f"audit.{view} has no pseudonymised form, and needs --identifiers.")
        self._key = _load_key(site / "secrets" / "pseudonyms")
        self._view = view
        self._hashed = _HASHED.get(view, {})
        self._kept = _KEPT[view].split()

    def columns(self, of_view: dict[str, str]) -> dict[str, str]:
        return {
            name: "text" if name in self._hashed else kind
            for name, kind in of_view.items()
            if name in self._kept or name in self._hashed
        }

    def disguise(self, row: dict[str, Any]) -> dict[str, Any]:
        safe = {name: row[name] for name in self._kept}
        for name, scope in self._hashed.items():
            named = msgspec.json.encode([name, row[name], *(row[column] for column in scope)])
            safe[name] = hmac.digest(self._key, named, "sha256").hex()[:32] if row[name] else None
        if self._view == "messages" and row["status"] != "mapped":
            # A damaged header can have any of its fields in this place.
            safe["type"] = None
        if self._view == "prediction_inputs" and (row["kind"], row["item"]) == ("demographic", "age"):
            # Beside an exact time, an age to the day is a birth date.
            safe["value"] = float(min(math.floor(row["value"]), _OLDEST))
        return safe


def _load_key(path: Path) -> bytes:
    if not path.exists():
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            print(secrets.token_hex(32), file=draft, flush=True)
            os.fsync(draft.fileno())
            # Unlike a rename, this leaves alone a key that another export has just made.
            os.link(draft.name, path)
    key = path.read_bytes().strip()
    if len(key) < _SHORTEST_KEY:
        raise SettingsError(f"{path} must hold a key of at least {_SHORTEST_KEY} characters.")
    return key
