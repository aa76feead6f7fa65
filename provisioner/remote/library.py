"""asyncssh, without the warnings that importing it prints about ciphers that we never use."""

import warnings

from cryptography.utils import CryptographyDeprecationWarning

with warnings.catch_warnings():
    warnings.simplefilter("ignore", CryptographyDeprecationWarning)
    import asyncssh
    from asyncssh.config import ConfigParseError, SSHClientConfig

__all__ = ["ConfigParseError", "SSHClientConfig", "asyncssh"]
