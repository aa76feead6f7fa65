"""An emulated cloud whose machines are lab hosts."""

from contextlib import ExitStack, contextmanager

from tests.support.clouds import Account, write_config


@contextmanager
def aws_in(lab, prepare):
    """The account. Each new machine joins `lab.hosts`, and `prepare(host)` stands for its image."""

    def boot(record):
        host = lab.boot(record.data["user_data"], prepare=prepare)
        record.private_ip = record.public_ip = host.address

    with ExitStack() as stack:
        with lab.namespace("net"):
            account = Account("aws", stack)
        write_config(lab.provisioner_home, {"aws": account.emulator.config})
        lab.env |= account.emulator.env
        account.cloud.on_launch = boot
        yield account
