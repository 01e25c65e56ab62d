"""`sftp://` URLs, through sshfs. fsspec's own client hangs when two threads use it."""

from collections.abc import Mapping
from typing import Any

from fsspec.utils import infer_storage_options

try:
    from sshfs import SSHFileSystem
except ImportError:
    raise ImportError("install tallwide's 'sftp' extra") from None


class SftpFileSystem(SSHFileSystem):
    protocol = ("sftp", "ssh")


def open_url(location: str, options: Mapping[str, Any]) -> tuple[SftpFileSystem, str]:
    written = infer_storage_options(location)
    server = {name: written[name] for name in ("host", "port", "username", "password") if name in written}
    # sshfs would trust any server. This asks for the user's known_hosts file.
    return SftpFileSystem(**{"known_hosts": (), **server, **options}), written["path"]
