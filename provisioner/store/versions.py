"""Bringing a database to this release's format."""

import secrets
from pathlib import Path

from sqlalchemy import Connection, inspect, select

from provisioner.errors import StoreError
from provisioner.store import schema


def current(connection: Connection) -> str | None:
    if not inspect(connection).has_table(schema.version.name):
        return None
    found: str | None = connection.scalar(select(schema.version.c.version_num))
    return found


def upgrade(connection: Connection) -> None:
    """The caller holds the database exclusively, and commits."""
    found = current(connection)
    if found is None:
        # Alembic is slow to import, and a new database has no history to replay.
        schema.metadata.create_all(connection, checkfirst=False)
        connection.execute(schema.version.insert().values(version_num=schema.VERSION))
        connection.execute(schema.settings.insert().values(key="owner", value=secrets.token_hex(8)))
    elif found > schema.VERSION:
        raise StoreError(
            f"The state has format {found}, from a newer release; this one knows {schema.VERSION}."
            " Upgrade fleet-provisioner."
        )
    elif found < schema.VERSION:
        migrate(connection)


def migrate(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    folder = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", folder.replace("%", "%%"))
    command.upgrade(config, "head")
