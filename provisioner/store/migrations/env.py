"""Alembic's entry point. `provisioner.store.versions` supplies the connection."""

from alembic import context

from provisioner.store import schema

context.configure(
    connection=context.config.attributes["connection"], version_table=schema.version.name
)
context.run_migrations()
