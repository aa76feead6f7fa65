"""Who may log in: keys, and the addresses that they may come from."""

from __future__ import annotations

import os
import re
from ipaddress import IPv4Interface
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from provisioner.errors import InputError
from provisioner.spec.home import expand_user
from provisioner.spec.problems import quote
from provisioner.spec.text import read_text
from provisioner.spec.values import Line, anchored

_KEY_TYPE = r"(?:ssh|ecdsa|sk)-[\w@.-]+"
_PUBLIC_KEY = re.compile(rf"{_KEY_TYPE} +AAAA[A-Za-z0-9+/]*=*(?: [^\x00-\x1f]*)?")
_PRIVATE_KEY = re.compile("PRIVATE KEY|PuTTY-User-Key-File")


def _not_private(value: object) -> object:
    if isinstance(value, str) and _PRIVATE_KEY.search(value):
        raise ValueError("this is a private key, which must never stand in a fleet file")
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _key_or_path(text: str, info: ValidationInfo) -> str:
    if _PUBLIC_KEY.fullmatch(text):
        return text
    if re.match(rf"{_KEY_TYPE} |AAAA", text):
        raise ValueError("this is not a whole public key; paste the line in the .pub file")
    return anchored(text, info)


def public_keys_in(entry: str) -> list[str]:
    """The keys that an entry of `ssh_keys` stands for: itself, or those in the file it names."""
    if _PUBLIC_KEY.fullmatch(entry):
        return [entry]
    path = expand_user(entry)
    try:
        text = read_text(path)
    except InputError as error:
        raise InputError(f"ssh_keys: {error}") from None
    if _PRIVATE_KEY.search(text):
        raise InputError(f"ssh_keys: {path} is a private key. Name its public half, {path}.pub.")
    lines = [" ".join(line.split()) for line in text.splitlines()]
    keys = [line for line in lines if line and not line.startswith("#")]
    if not keys or not all(map(_PUBLIC_KEY.fullmatch, keys)):
        raise InputError(f"ssh_keys: {path} is not a public key such as 'ssh-ed25519 AAAA...'.")
    return keys


def _cidr(text: str) -> str:
    try:
        written = IPv4Interface(text)
    except ValueError:
        raise ValueError(
            f"expected an IPv4 address or range such as 203.0.113.0/24, not {quote(text)}"
        ) from None
    # Rounding down would open SSH to more addresses than the user may have meant.
    if written.ip != written.network.network_address:
        raise ValueError(f"write {written.ip}/32 for one address, or {written.network} for all")
    return str(written.network)


KeyFile = Annotated[Line, BeforeValidator(_not_private), AfterValidator(anchored)]
PublicKey = Annotated[Line, BeforeValidator(_not_private), AfterValidator(_key_or_path)]
Cidr = Annotated[Line, AfterValidator(_cidr)]
