"""A store changes exactly once, on servers that lose replies and on disks and servers of other kinds."""

import errno
import getpass
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.util import find_spec
from urllib.parse import unquote

import fsspec
import pytest

import tallwide
from conftest import QUICK, make_frame, write_parts
from hosts import free_port
from servers import proxy, sshd
from tallwide.operations.store import Store
from tallwide.output import Folder


def error(status, code):
    return status, {}, f"<Error><Code>{code}</Code><Message>No.</Message></Error>".encode()


def late(forward):
    threading.Timer(0.2, forward).start()


FAULTS = {
    "the reply is lost": lambda forward: forward() and None,
    "the reply is too late": lambda forward: (forward(), time.sleep(1.5))[1],
    "the write is late": late,
    "an error after the write": lambda forward: forward() and error(500, "InternalError"),
    "a conflict": lambda forward: error(409, "ConditionalRequestConflict"),
    "a bare refusal after the write": lambda forward: forward() and (412, {}, b""),
}


def with_three_versions(folder):
    Store(folder).change(lambda it: replace(it, served=list("abc"), versions={name: {} for name in "abc"}))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_rollback_goes_back_one_version(s3, fault):
    waiting = [FAULTS[fault]]

    def treat(request, forward):
        return waiting.pop()(forward) if waiting and request.headers["If-None-Match"] else forward()

    with_three_versions(Folder.at(store := f"{s3.url}/store", s3.options))
    with proxy(s3.options["endpoint_url"], treat) as url:
        options = s3.options | {"endpoint_url": url, "config_kwargs": {"read_timeout": 1}}
        assert tallwide.models(store, "rollback", storage=options).current == "b"
        time.sleep(0.3)
    assert not waiting and tallwide.models(store, storage=s3.options).current == "b"


def test_a_change_that_lost_the_race_is_made_again(s3):
    with_three_versions(Folder.at(store := f"{s3.url}/store", s3.options))

    def treat(request, forward):
        if request.path.endswith("02.json") and request.command == "PUT":
            tallwide.models(store, "rollback", storage=s3.options)
            return 412, {}, b""
        return forward()

    with proxy(s3.options["endpoint_url"], treat) as url:
        assert tallwide.models(store, "rollback", storage=s3.options | {"endpoint_url": url}).current == "a"


@pytest.mark.parametrize("name", ["part.0.parquet", "part-0-6f1c2d3e-aaaa-bbbb-cccc-0123456789ab.parquet"])
def test_data_is_read_under_a_policy_that_allows_only_its_prefix(s3, tmp_path, name):
    fsspec.filesystem("s3", **s3.options).put(
        str(write_parts(make_frame(50), tmp_path, 1) / "part.0.parquet"), f"{s3.url}/shop/data/{name}"
    )
    denied = []

    def treat(request, forward):
        if "shop/data" in unquote(request.path):
            return forward()
        denied.append(request.path)
        return error(403, "AccessDenied")

    with proxy(s3.options["endpoint_url"], treat) as url:
        assert tallwide.inspect(f"{s3.url}/shop/data", storage=s3.options | {"endpoint_url": url}).rows == 50
    assert bool(denied) == ("-" in name)


def test_racing_changes_all_count_on_a_disk_without_hard_links(tmp_path, monkeypatch):
    def refuse(*paths):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    store = Store(Folder.at(tmp_path, {}))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda run: store.change(lambda it: it.with_run({"run": run})), range(20)))
    assert sorted(it["run"] for it in store.state().runs) == list(range(20))


@pytest.mark.skipif(not (shutil.which("sshd") and find_spec("sshfs")), reason="needs sshd and sshfs")
def test_data_a_store_and_outputs_over_sftp(tmp_path):
    frame, url = make_frame(), f"sftp://{getpass.getuser()}@127.0.0.1:{(port := free_port())}{tmp_path}"
    write_parts(frame, tmp_path / "data", 3)
    options = {"client_keys": [str(tmp_path / "user")], "known_hosts": None}
    job = {
        "data.path": f"{url}/data",
        "store.path": f"{url}/store",
        "target": "y",
        "storage": options,
        **QUICK,
    }
    with sshd(tmp_path, port):
        with pytest.raises(tallwide.InputError, match="not trusted"):
            tallwide.inspect(f"{url}/data", storage={"client_keys": options["client_keys"]})
        assert [tallwide.retrain(**job).action for _ in range(2)] == ["promoted", "unchanged"]
        model = tallwide.load(f"{url}/store", storage=options)
        for _ in range(2):
            assert (
                model.predict(f"{url}/data", out=f"{url}/out", overwrite=True, storage=options).rows == 2000
            )
    assert model.predict(frame).equals(tallwide.load(tmp_path / "store").predict(frame))
    assert not list((tmp_path / "out").glob(".tallwide-*"))
