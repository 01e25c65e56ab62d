"""Servers that tests start: sshd, and a proxy that mistreats a store's replies."""

import http.client
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil

WITH_OUR_SCRIPTS = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}


def until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def wait_for_port(port, host="127.0.0.1"):
    for _ in range(300):
        with socket.socket() as probe:
            if not probe.connect_ex((host, port)):
                return
        time.sleep(0.1)
    raise TimeoutError(port)


@contextmanager
def running(line, **options):
    """The process, which ends with all that it started."""
    process = psutil.Popen(list(map(str, line)), **options)
    try:
        yield process
    finally:
        with suppress(psutil.Error):
            for each in [*process.children(recursive=True), process]:
                with suppress(psutil.Error):
                    each.kill()
        process.wait()


@contextmanager
def sshd(folder, port, host="127.0.0.1", namespace=None):
    """It lets in the key `folder/user`."""
    for key in (it for it in ("host", "user") if not (folder / it).exists()):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True)
    options = [f"ListenAddress={host}:{port}", f"HostKey={folder}/host", "StrictModes=no", "PidFile=none"]
    options += [
        f"AuthorizedKeysFile={folder}/user.pub",
        "PasswordAuthentication=no",
        "Subsystem=sftp internal-sftp",
    ]
    with suppress(PermissionError):
        os.makedirs("/run/sshd", exist_ok=True)
    inside = ["ip", "netns", "exec", namespace] if namespace else []
    with running(
        [*inside, shutil.which("sshd"), "-D", "-f", os.devnull, *(f"-o{it}" for it in options)]
    ) as process:
        wait_for_port(port, host)
        yield process


@contextmanager
def proxy(endpoint, treat):
    """`treat(request, forward)` gives a status, headers and a body, or `None` to drop the connection."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def answer(self):
            self.body = body = self.rfile.read(int(self.headers.get("Content-Length", 0)))

            def forward():
                connection = http.client.HTTPConnection(endpoint.removeprefix("http://"))
                headers = {name: it for name, it in self.headers.items() if name != "Expect"}
                connection.request(self.command, self.path, body, headers)
                reply = connection.getresponse()
                return reply.status, dict(reply.getheaders()), reply.read()

            self.close_connection = True
            if reply := treat(self, forward):
                self.send_response_only(reply[0])
                for header in (
                    {"Content-Length": len(reply[2])} | reply[1] | {"Connection": "close"}
                ).items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(reply[2])

        do_GET = do_PUT = do_HEAD = do_POST = do_DELETE = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
