from tests.support.clouds import account, open_accounts, skip_waits  # noqa: F401
