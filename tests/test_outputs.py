"""Only what we wrote is ever removed, and nothing half written is read as whole."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import parse_qs

import pandas as pd
import pyarrow as pa
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import tallwide
from conftest import QUICK, command, make_frame
from tallwide import InputError, TallwideError
from tallwide.execution.checkpoints import Checkpoints
from tallwide.operations.store import Store
from tallwide.output import Folder
from tallwide.publishing import writing

FORMATS = Path(__file__).parent / "formats"


def publish(out, overwrite=False, **files):
    with writing(out, overwrite) as folder:
        for name, content in files.items():
            folder.write(name, content)


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    return [folder / name for name in names]


@pytest.fixture
def job(tmp_path, cluster):
    make_frame(400).to_parquet(tmp_path / "rows.parquet")
    return {"data": {"path": tmp_path / "rows.parquet", "target": "y"}, **QUICK}


def test_a_store_is_not_started_among_the_users_own_versions(job, tmp_path):
    mine = plant(tmp_path / "models", "versions/2024-03-01/model.pkl")
    with pytest.raises(InputError, match="versions/2024-03-01"):
        tallwide.retrain(store={"path": tmp_path / "models"}, **job)
    assert [it for it in (tmp_path / "models").rglob("*") if it.is_file()] == mine


def test_retention_removes_our_files_and_no_others(job, tmp_path):
    store = shutil.copytree(FORMATS / "1" / "store", tmp_path / "store")
    oldest, old = sorted(it.name for it in (store / "versions").iterdir())
    mine = plant(
        store / "versions", f"{old}/notes.txt", "2.0/model.pkl", "20200101T000000Z-abcdef/model.json"
    )
    (killed,) = plant(store / "versions", "20200101T000000Z-000000/member-0/recipe.json")
    (killed.parent.parent / ".tallwide").touch()
    settings = {"store": {"path": store, "keep": 1}, "retrain": {"checks": False, "tolerance": 9}}
    names = [tallwide.retrain(seed=seed, **settings, **job).challenger for seed in (1, 2)]
    for name in names:
        tallwide.models(store, "promote", name)
    tallwide.retrain(seed=2, **settings, **job)
    assert all(it.read_text() == "mine" for it in mine)
    assert not killed.parent.parent.exists() and not (store / "versions" / oldest).exists()
    assert os.listdir(store / "versions" / old) == ["notes.txt"]


def test_old_checkpoints_go_and_other_folders_in_the_cache_stay(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    Checkpoints("old").write(b"step", 1)
    mine = plant(tmp_path / "tallwide", "data/table.parquet", f"{'a' * 32}/notes.txt")
    for folder in (tmp_path / "tallwide").iterdir():
        os.utime(folder, (0, 0))
    Checkpoints("new")
    assert sorted(it for it in tmp_path.rglob("*") if it.is_file()) == sorted(mine)


@pytest.mark.parametrize("damage", [lambda it: it[:-3], lambda it: it[:-1] + b"!", lambda it: b""])
def test_a_damaged_checkpoint_is_done_again(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    Checkpoints("job").write(b"some trees", 1)
    assert Checkpoints("job").read(1) == b"some trees"
    (saved,) = tmp_path.glob("tallwide/*/*")
    saved.write_bytes(damage(saved.read_bytes()))
    assert Checkpoints("job").read(1) is None


def test_a_killed_jobs_folder_goes_but_not_a_living_jobs_or_a_lookalike(tmp_path):
    out = Folder.at(tmp_path / "out", {})

    def killed():
        with writing(out, False) as folder:
            folder.write("part", "half")
            os._exit(0)

    (child := multiprocessing.get_context("fork").Process(target=killed)).start()
    child.join()
    assert len(list(tmp_path.glob(".out.partial-*"))) == 1
    (mine,) = plant(tmp_path, ".out.partial-deadbeef/notes.txt")
    with writing(out, True) as living:
        living.write("part", "slow")
        publish(out, part="quick")
    assert out.read("part") == b"slow"
    assert sorted(tmp_path.iterdir()) == [mine.parent, tmp_path / "out"] and mine.exists()


def test_an_output_that_a_kill_left_aside_comes_back(tmp_path):
    publish(out := Folder.at(tmp_path / "out", {}), part="first")
    os.rename(out.path, tmp_path / ".out.partial-01234567-old")
    with pytest.raises(InputError, match="--overwrite"):
        publish(out, part="second")
    assert out.read("part") == b"first"


def test_a_users_empty_folder_or_a_damaged_marker_stops_an_overwrite(tmp_path):
    publish(out := Folder.at(tmp_path / "out", {}), part="first")
    (tmp_path / "out" / "later").mkdir()
    with pytest.raises(InputError, match="'later'"):
        publish(out, True, part="second")
    out.write(".tallwide", '{"form')
    with pytest.raises(InputError, match="damaged"):
        publish(out, True, part="second")
    assert out.read("part") == b"first"


def test_a_mount_point_works_as_out(tmp_path):
    (mount := tmp_path / "volume").mkdir()
    if subprocess.run(
        ["unshare", "-m", "mount", "-t", "tmpfs", "none", mount], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount")
    script = f"""
import os, sys
sys.path.insert(0, {str(Path(__file__).parent)!r})
from test_outputs import Folder, publish
os.mkdir("volume/lost+found")
publish(Folder.at("volume", {{}}), **{{"a/b": "1"}})
os.rmdir("volume/lost+found")
publish(Folder.at("volume", {{}}), True, c="2")
print(sorted(os.listdir("volume")), os.listdir("."))
"""
    line = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none volume && "$0" -c "$1"', sys.executable, script]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "['.tallwide', 'c'] ['volume']\n", done.stderr


def test_a_torn_copy_on_s3_is_unreadable_and_nothing_is_written_outside_out(s3, monkeypatch):
    out, table = Folder.at(f"{s3.url}/team/out", s3.options), make_frame(5).to_parquet()
    parts, copy, seen = {f"part-{it}.parquet": table for it in range(3)}, out.filesystem.cp_file, set()

    def torn(source, destination):
        seen.update(out.filesystem.find(s3.url))
        copy(source, destination)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="half written"):
        patch.setattr(out.filesystem, "cp_file", torn)
        publish(out, **parts)
    assert all(name.startswith(f"{out.path}/") for name in seen)
    for location in (str(out), f"{out}/part-[0-9].parquet", f"{s3.url}/team/*/*.parquet"):
        with pytest.raises(InputError, match="half written"):
            tallwide.inspect(location, storage=s3.options)
    with pytest.raises(InputError, match="half written"):
        tallwide.load(str(out), storage=s3.options)
    with pytest.raises(pa.ArrowInvalid):
        pd.read_parquet(str(out), storage_options=s3.options)

    with pytest.raises(TallwideError, match="Another job"), writing(out, True) as overtaken:
        overtaken.write("part-0.parquet", table)
        publish(out, **parts)
    assert out.files() == [".tallwide", *parts]
    assert len(pd.read_parquet(out.path, filesystem=out.filesystem)) == 15


def test_writing_on_s3_needs_no_rights_outside_out(s3):
    inner, bucket = DomainDispatcherApplication(create_backend_app), s3.url.removeprefix("s3://")

    def guarded(request, respond):
        """As a policy that allows one prefix."""
        prefix = parse_qs(request["QUERY_STRING"]).get("prefix", [""])[0]
        if f"{request['PATH_INFO'].rstrip('/')}/{prefix}".startswith(f"/{bucket}/team/out/") and (
            prefix or request["PATH_INFO"] != f"/{bucket}/team/out"
        ):
            return inner(request, respond)
        respond("403 Forbidden", [])
        return [b"<Error><Code>AccessDenied</Code></Error>"]

    server = make_server("127.0.0.1", 0, guarded, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    out = Folder.at(f"{s3.url}/team/out", s3.options | {"endpoint_url": f"http://127.0.0.1:{server.port}"})
    try:
        publish(out, old="1")
        publish(out, True, new="2")
    finally:
        server.shutdown()
    assert Folder.at(s3.url, s3.options).files() == ["team/out/.tallwide", "team/out/new"]


@pytest.mark.parametrize("text", ['{"format": 1, "numb', "", "[]", '{"format": 1, "served": 3}'])
def test_a_damaged_log_entry_is_named(tmp_path, text):
    (entry,) = plant(tmp_path, "log/0000000001.json")
    entry.write_text(text)
    with pytest.raises(InputError, match=r"0000000001\.json is damaged"):
        Store(Folder.at(tmp_path, {})).state()


def test_an_edited_manifest_is_refused_and_a_reformatted_one_is_not(cluster, tmp_path):
    tallwide.train(make_frame(400), "y", out=tmp_path / "m", **QUICK)
    saved = json.loads((manifest := tmp_path / "m" / "model.json").read_text())
    manifest.write_text(json.dumps(saved, indent=4).replace("\n", "\r\n"))
    tallwide.load(tmp_path / "m")
    saved["members"][0]["learner"]["link"]["scale"] += 1
    manifest.write_text(json.dumps(saved))
    with pytest.raises(InputError, match=r"model\.json cannot be read"):
        tallwide.load(tmp_path / "m")


def test_a_stop_after_promotion_says_what_happened(tmp_path):
    make_frame(300).to_parquet(tmp_path / "rows.parquet")
    (tmp_path / "job.toml").write_text(
        'data = {path = "rows.parquet", target = "y"}\nstore.path = "store"\nmodel.rounds = 2\n'
        'retrain.notify = ["sh", "-c", "kill $PPID; exec sleep 4"]'
    )
    done = command("retrain", tmp_path / "job.toml", "--workers=1")
    assert done.returncode == 130 and "Nothing was written" not in done.stderr
    assert f"'promoted': the current version is {tallwide.models(tmp_path / 'store').current}" in done.stderr


def test_a_forked_child_can_score():
    script = f"""
import json, os, signal, pandas as pd, tallwide
rows = pd.DataFrame(json.load(open("{FORMATS}/2/rows.json"))).astype({{"when": "datetime64[s]"}})
rows = rows.sample(3000, replace=True, random_state=0)
warm = tallwide.load("{FORMATS}/2/triple")
expected = warm.predict(rows)
if not os.fork():
    signal.alarm(30)
    print(all(it.predict(rows).equals(expected) for it in (warm, tallwide.load("{FORMATS}/2/triple"))))
else:
    os.wait()
"""
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert done.stdout == "True\n", done.stderr
