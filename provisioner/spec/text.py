"""Reading a small text file, however the user's editor saved it."""

import json
from pathlib import Path

from provisioner.errors import InputError

MAX_BYTES = 2**20


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    check_size(len(raw), str(path))
    # YAML and JSON tell UTF-8, -16 and -32 apart by the same rule, with or without a BOM.
    encoding = json.detect_encoding(raw)
    try:
        return raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 text; save it as UTF-8") from None


def check_size(size: int, source: str) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{source} is too large: the limit is 1 MiB.")
