"""dstack's command line, less the three things that would reach outside. Its timers are its own.

This runs in dstack's environment, where nothing of ours is installed.
"""

import sys
from typing import Any

from dstack._internal.cli import main as cli

cli.check_for_updates = lambda: None

if sys.argv[1] == "server":
    import gpuhunt._internal.default
    from dstack._internal.server.background.pipeline_tasks.instances import check

    async def reachable(*_: Any, **__: Any) -> Any:
        return check.InstanceCheck(reachable=True)

    check._run_instance_check = reachable  # The emulator's nodes have no sshd.
    gpuhunt.Catalog._load = lambda *_, **__: None  # GPUHUNT_CATALOG_DIR has the offers.
    gpuhunt._internal.default.ONLINE_PROVIDER_MODULES.clear()

cli.main()
