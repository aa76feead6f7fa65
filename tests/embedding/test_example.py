"""The example scheduler as a process. Its unit tests stand beside it."""

from tests.store.children import Child

RUN = "import runpy; runpy.run_module('examples.scheduler', run_name='__main__')"


def test_it_works_through_its_queue_and_leaves_nothing(home, monkeypatch):
    monkeypatch.setenv("PROVISIONER_DATABASE_URL", f"sqlite:///{home}/the-users-own.db")
    with Child(RUN) as child:
        progress, summary = child.process.stdout.read().split("\n\n")
        assert child.process.wait() == 0
    assert "job-pretrain: tried fabric-a: capacity\njob-pretrain: tried fabric-b: ok" in progress
    assert summary.splitlines() == [
        "pretrain  done",
        "finetune  done",
        "distil    done",
        "evaluate  done",
        "moonshot  no room",
        "0 resources are left in the cloud.",
    ]
    assert list(home.iterdir()) == []
