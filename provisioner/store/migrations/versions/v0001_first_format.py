"""The first format."""

from alembic import op
from sqlalchemy import Column, Float, String, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "provisioner_settings",
        Column("key", String, primary_key=True),
        Column("value", Text, nullable=False),
    )
    op.create_table(
        "provisioner_fleets",
        Column("id", String, primary_key=True),
        Column("name", String, nullable=False, unique=True),
        Column("record", Text, nullable=False),
    )
    op.create_table(
        "provisioner_resources",
        Column("fleet_id", String, primary_key=True),
        Column("key", String, primary_key=True),
        Column("type", String, nullable=False),
        Column("entry", Text, nullable=False),
    )
    op.create_table(
        "provisioner_tombstones",
        Column("fleet_id", String, primary_key=True),
        Column("key", String, primary_key=True),
        Column("scope", Text, nullable=False),
        Column("requested_at", Float, nullable=False),
    )
    op.create_table(
        "provisioner_shortages",
        Column("place", String, primary_key=True),
        Column("at", Float, nullable=False),
    )
    op.create_table(
        "provisioner_holders",
        Column("name", String, primary_key=True),
        Column("holder", Text, nullable=False),
    )
