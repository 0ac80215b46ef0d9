"""The database and its three roles: the owner migrates, the engine works, the auditor only reads."""

from typing import Literal

Role = Literal["owner", "engine", "auditor"]

DATABASE = "chartrisk"
ROLES: dict[Role, str] = {
    "owner": "chartrisk_owner",
    "engine": "chartrisk_engine",
    "auditor": "chartrisk_auditor",
}
SUPERUSER = "postgres"
