"""What every forked command would import. None of it starts a thread or opens a socket."""

import gc
from importlib import import_module

gc.disable()
for module in (
    "pytest",  # multiprocessing runs the parent's main module again in each child
    "alembic.command",
    "sqlalchemy.dialects.sqlite",
    "provisioner.api",
    "provisioner.cli.commands.provisioning",
    "provisioner.engine.commands",
    "provisioner_aws.sdk",
    "provisioner_gcp.client",
    "nebius.sdk",
):
    import_module(module)
schema = import_module("provisioner_nebius.schema")
for service in schema.Service:
    schema.client_class(service).get_descriptor()
gc.freeze()  # or each child's collections would copy all of that memory
gc.enable()
