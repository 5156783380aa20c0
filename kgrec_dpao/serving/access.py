"""Who may ask the server, and for what."""

import hmac
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from ipaddress import ip_address
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from kgrec_dpao.caller import option
from kgrec_dpao.errors import DataError, UsageError

_OWN_NAMES = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Access:
    """The operator's choices. No request can change them."""

    keys: Sequence[bytes] = ()  # without any, none is asked for
    hosts: Sequence[str] = ("*",)  # patterns for the name in a request's Host header
    console: bool = False  # with the routes that list users and their histories
    name_users: bool = False  # whether an explanation may give other users' ids

    @classmethod
    def at(
        cls,
        host: str,
        address: str,
        api_key_file: Path | None = None,
        allow_host: Sequence[str] = (),
        console: bool | None = None,
        name_users: bool = False,
    ) -> Self:
        """For a server that listens on ``address``, which ``host`` resolves to."""
        is_loopback = ip_address(address).is_loopback
        if not (is_loopback or api_key_file):
            raise UsageError(
                f"Other machines can reach {address}, so the server needs a key. Write a long "
                f"random one to a file, and pass {option('api_key_file', 'FILE')}."
            )
        names = [host_name(name) for name in allow_host]
        if "" in names:
            raise UsageError(f"{option('allow_host')} takes a name, such as shop.example.com.")
        # Any web page could read a loopback server's answers, by pointing a name of its own there.
        hosts = [*_OWN_NAMES, host.lower(), address, *names] if is_loopback or names else ["*"]
        if console is None:
            console = is_loopback and not names  # another name is a proxy's, which others reach
        return cls(_read_keys(api_key_file) if api_key_file else (), hosts, console, name_users)

    def answers_to(self, host_header: str) -> bool:
        name = host_name(host_header)
        return any(fnmatchcase(name, pattern) for pattern in self.hosts)

    def admits(self, authorization: bytes) -> bool:
        scheme, _, given = authorization.partition(b" ")
        is_known = any(hmac.compare_digest(given.strip(), key) for key in self.keys)
        return not self.keys or (is_known and scheme.lower() == b"bearer")


def host_name(host: str) -> str:
    """Without its scheme, port or brackets and in lower case; empty if it is no name."""
    try:
        return urlsplit(host if "://" in host else f"//{host}").hostname or ""
    except ValueError:
        return ""


def _read_keys(path: Path) -> list[bytes]:
    """One a line, so that a new key can be handed out before the old one is withdrawn."""
    lines = path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
    keys = [line.strip() for line in lines if line.strip()]
    if not keys or not all(0x20 < byte < 0x7F for key in keys for byte in key):
        raise DataError(f"{path} must hold one key a line, in ASCII and without spaces.")
    return keys
