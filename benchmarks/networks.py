"""Hosts in network namespaces: on a bridge, or behind a router that delays. Needs Linux and root."""

import fcntl
import os
import select
import socket
import struct
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

OWN_ADDRESS = "10.213.77.1"
Places = list[tuple[str, str]]
"""A namespace and an address for each host."""
_SET_INTERFACE, _RAW_PACKETS, _MTU = 0x400454CA, 0x1001, 60_000


def _ip(*steps: str, check: bool = True) -> None:
    for step in steps:
        subprocess.run(["ip", *step.split()], check=check)


@contextmanager
def _namespaces(count: int) -> Iterator[Places]:
    places = [(f"tw{os.getpid()}-{index}", f"10.213.77.{index + 10}") for index in range(count)]
    try:
        for name, _ in places:
            _ip(f"netns add {name}", f"-n {name} link set lo up")
        yield places
    finally:
        _ip(*(f"netns del {name}" for name, _ in places), check=False)


def _addressed(name: str, address: str) -> None:
    # Dask finds a host's own address by its route out.
    steps = (f"addr add {address}/24 dev eth0", "link set eth0 up", f"route add default via {OWN_ADDRESS}")
    _ip(*(f"-n {name} {it}" for it in steps))


@contextmanager
def bridged(count: int) -> Iterator[Places]:
    _ip(f"link add {(bridge := f'tw{os.getpid()}')} type bridge")
    try:
        _ip(f"addr add {OWN_ADDRESS}/24 dev {bridge}", f"link set {bridge} up")
        with _namespaces(count) as places:
            for name, address in places:
                _ip(
                    f"link add {name} type veth peer eth0 netns {name}", f"link set {name} master {bridge} up"
                )
                _addressed(name, address)
            yield places
            _ip(*(f"link del {name}" for name, _ in places))
    finally:
        _ip(f"link del {bridge}", check=False)


@contextmanager
def delayed(count: int, seconds: float) -> Iterator[Places]:
    """Every packet takes this long. A process does the delaying, since not every kernel has netem."""
    with _namespaces(count) as places:
        own, ends = f"tw{os.getpid()}", {}
        for name, address in [(own, OWN_ADDRESS), *places]:
            ends[address] = os.open("/dev/net/tun", os.O_RDWR)
            fcntl.ioctl(ends[address], _SET_INTERFACE, struct.pack("16sH", name.encode(), _RAW_PACKETS))
            _ip(f"link set {name} mtu {_MTU}")
            if name != own:
                _ip(f"link set {name} netns {name}", f"-n {name} link set {name} name eth0")
                _addressed(name, address)
        _ip(f"addr add {OWN_ADDRESS}/24 dev {own}", f"link set {own} up")
        line = [
            sys.executable,
            __file__,
            str(seconds),
            *(f"{address}={end}" for address, end in ends.items()),
        ]
        with subprocess.Popen(line, pass_fds=list(ends.values())) as router:
            for end in ends.values():
                os.close(end)
            try:
                yield places
            finally:
                router.kill()


def _route(seconds: float, ends: dict[bytes, int]) -> None:
    os.nice(-10)
    waiting: deque[tuple[float, bytes]] = deque()
    while True:
        pause = max(waiting[0][0] - time.monotonic(), 0) if waiting else None
        for end in select.select(list(ends.values()), [], [], pause)[0]:
            waiting.append((time.monotonic() + seconds, os.read(end, _MTU + 100)))
        while waiting and waiting[0][0] <= time.monotonic():
            if end := ends.get((packet := waiting.popleft()[1])[16:20], 0):
                os.write(end, packet)


if __name__ == "__main__":
    pairs = (it.split("=") for it in sys.argv[2:])
    _route(float(sys.argv[1]), {socket.inet_aton(address): int(end) for address, end in pairs})
