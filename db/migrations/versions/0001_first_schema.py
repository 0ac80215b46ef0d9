"""The first schema."""

from pathlib import Path

from alembic import op

import db.console.tables
import db.ehr.tables  # noqa: F401  Puts them on the metadata that Alembic compares.

revision = "0001"
down_revision = None


def upgrade() -> None:
    for name in ("0001_first_schema.sql", "0001_first_schema_console.sql", "0001_first_schema_ehr.sql"):
        script = Path(__file__).with_name(name).read_text(encoding="utf-8")
        op.get_bind().exec_driver_sql(script, execution_options={"no_parameters": True})
