import json

import pytest

from tests.support.clouds import account, open_accounts, skip_waits

__all__ = ["account", "open_accounts", "skip_waits"]


@pytest.fixture
def fleet_file(tmp_path):
    """Writes a file for the cluster `train` of 8xH100 nodes, but for the keys given."""

    def fleet_file(nodes=2, **keys):
        usual = {"type": "fleet", "name": "train", "nodes": nodes, "placement": "cluster"}
        keys = usual | {"resources": {"gpu": "H100:8"}} | keys
        path = tmp_path / "fleet.yaml"
        path.write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in keys.items()))
        return path

    return fleet_file
