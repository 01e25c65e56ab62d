"""The same job on clusters of other kinds."""

import gc
import getpass
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

import kubernetes_validate
import pandas as pd
import psutil
import pytest
import tomlkit
import xgboost
import yaml
from distributed import Client, LocalCluster

import tallwide
from conftest import QUICK, command_json, make_frame, write_parts
from hosts import Hosts, free_port
from networks import OWN_ADDRESS, bridged
from servers import WITH_OUR_SCRIPTS, sshd, wait_for_port
from tallwide import InputError
from tallwide.execution.launching import launched
from tallwide.execution.session import Session
from tallwide.settings.schema import ClusterSettings
from tallwide.settings.sources import job_settings

EXAMPLES = Path(__file__).parent.parent / "cluster"
FRAME = make_frame(160_000)
# Left to itself, one worker would grow trees this small.
JOB = QUICK | {"train.block_rows": 70_000, "cluster.tree_workers": 2}


@pytest.fixture(scope="module")
def same_job(shared_client, tmp_path_factory):
    data = write_parts(FRAME, tmp_path_factory.mktemp("data"), 4)
    with shared_client.as_current():
        expected = tallwide.train(data, "y", **JOB).model.predict(FRAME[:500])

    def check(model=None, **cluster):
        model = model or tallwide.train(data, "y", **JOB, cluster=cluster).model
        pd.testing.assert_frame_equal(model.predict(FRAME[:500]), expected, check_exact=True)

    return check


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.name)
def test_example_job_files_are_valid(path):
    assert job_settings(path).data.target


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.name)
def test_example_manifests_fit_the_schema(path):
    manifests = list(yaml.safe_load_all(path.read_text()))
    assert manifests
    for manifest in manifests:
        kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)


def test_a_cluster_class_is_started_and_torn_down(same_job):
    def workers():
        return [it for it in psutil.Process().children() if "spawn_main" in " ".join(it.cmdline())]

    options = {"n_workers": 0, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    same_job(workers=2, options=options, **{"class": "distributed.LocalCluster"})
    assert not workers()
    with pytest.raises(InputError, match="cannot be imported"):
        same_job(**{"class": "absent_package.Cluster"})


class Late(LocalCluster):
    """Returns before its last worker has joined, as SSHCluster may."""

    def __init__(self, n_workers):
        super().__init__(n_workers=n_workers - 1, processes=False, dashboard_address="127.0.0.1:0")
        self.planned = n_workers
        threading.Timer(1.5, self.scale, [n_workers]).start()

    plan = property(lambda self: set(range(self.planned)))


def test_a_job_waits_for_the_workers_that_a_classes_options_ask_for():
    settings = ClusterSettings(**{"class": f"{__name__}.Late", "options": {"n_workers": 2}})
    with Session(settings) as session:
        assert len(session.workers().addresses) == 2


def test_importing_a_class_may_set_a_signal_but_does_not_keep_ctrl_c(tmp_path, monkeypatch):
    (tmp_path / "like_jobqueue.py").write_text(
        "import io, signal\nCluster = lambda: io.StringIO()\nsignal.signal(signal.SIGINT, print)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    handler = signal.getsignal(signal.SIGINT)
    with launched(ClusterSettings(**{"class": "like_jobqueue.Cluster"})) as made:
        assert signal.getsignal(signal.SIGINT) is handler
    assert made.closed


@pytest.fixture
def namespaces(request):
    """This process and some hosts on a bridge of their own."""
    probe = ["unshare", "--net", "ip", "link", "add", "probe", "type", "bridge"]
    if (
        not (shutil.which("ip") and shutil.which("unshare"))
        or subprocess.run(probe, capture_output=True).returncode
    ):
        pytest.skip("needs iproute2 and root")
    with bridged(getattr(request, "param", 3)) as places:
        yield OWN_ADDRESS, places


def test_separate_hosts_over_tls_with_data_and_store_on_s3(same_job, namespaces, tmp_path):
    import fsspec
    from moto.server import ThreadedMotoServer

    bridge, coordinates = namespaces
    server = ThreadedMotoServer(bridge, 0, verbose=False)
    server.start()
    storage = {
        "endpoint_url": "http://{}:{}".format(*server.get_host_and_port()),
        "key": "dummy",
        "secret": "dummy",
    }
    files = fsspec.filesystem("s3", **storage)
    files.mkdir("hosts")
    files.put(str(write_parts(FRAME, tmp_path / "data", 4)), "hosts/data", recursive=True)
    with Hosts(tmp_path / "hosts", 2, coordinates) as hosts:
        job = {
            "data.path": "s3://hosts/data",
            "store.path": "s3://hosts/store",
            "target": "y",
            "storage": storage,
            **JOB,
        }
        assert [tallwide.retrain(cluster=hosts.settings, **job).action for _ in range(2)] == [
            "promoted",
            "unchanged",
        ]
    same_job(tallwide.load("s3://hosts/store", storage=storage))
    server.stop()


def shipped_cluster(name, tls, **replaced):
    """The `[cluster]` table of an example, with real certificates in place of its own."""
    text = (EXAMPLES / name).read_text()
    for pattern, part in (("ca", "ca_file"), ("(cert|client)", "cert"), ("(client-)?key", "key")):
        text = re.sub(rf'"(/[\w/]+/)?{pattern}\.pem"', f'"{tls[part]}"', text)
    for old, new in replaced.items():
        text = re.sub(old, new, text)
    return tomllib.loads(text)["cluster"]


def refuses_plain_clients(address):
    with pytest.raises(InputError, match="Cannot reach"):
        tallwide.jobs(cluster={"address": address.replace("tls://", "tcp://"), "wait_seconds": 1})
    return True


@pytest.mark.skipif(not (shutil.which("sshd") and find_spec("asyncssh")), reason="needs sshd and asyncssh")
def test_the_ssh_example_runs_over_tls_on_separate_hosts(same_job, namespaces, tmp_path, monkeypatch):
    _, hosts = namespaces
    changes = {rf"10\.0\.0\.1{index}": address for index, (_, address) in enumerate(hosts)}
    cluster = shipped_cluster(
        "ssh.toml", Hosts(tmp_path, 0).tls, **changes, **{"/opt/tallwide/bin/python": sys.executable}
    )
    cluster["options"]["connect_options"] = {"client_keys": [f"{tmp_path}/user"], "known_hosts": None}
    cluster["options"]["worker_options"]["nthreads"] = 1
    with ExitStack() as stack:
        servers = [stack.enter_context(sshd(tmp_path, 22, address, name)) for name, address in hosts]
        started = []

        def watched(workers, source):
            started.extend(it for server in servers for it in server.children(recursive=True))
            assert [it.rpartition(":")[0] for it in workers.addresses] == [
                f"tls://{it}" for _, it in hosts[1:]
            ]
            assert refuses_plain_clients(workers.client.scheduler.address)

        monkeypatch.setattr("tallwide.data.io.access.check_access", watched)
        same_job(**cluster)
        _, left = psutil.wait_procs(started, timeout=10)
        left = [it for it in left if it.status() != psutil.STATUS_ZOMBIE]
        for process in left:
            process.kill()
        assert started and not left


@pytest.mark.skipif(not find_spec("dask_cloudprovider"), reason="needs dask-cloudprovider")
def test_the_cloud_example_runs_what_it_asks_for_and_leaves_nothing(namespaces, tmp_path, monkeypatch):
    from fargate import fargate

    with fargate(tmp_path, *namespaces, monkeypatch) as cloud:
        changes = {"vpc-0123456789abcdef0": cloud.vpc, "subnet-0123456789abcdef0": cloud.subnet}
        changes |= {"sg-0123456789abcdef0": cloud.group, "workers = 8": "workers = 2"}
        job = {"cluster": shipped_cluster("cloudprovider.toml", Hosts(tmp_path, 0).tls, **changes)}
        job |= {"data": {"path": str(write_parts(FRAME[:2000], tmp_path / "data", 2)), "target": "y"}}
        (tmp_path / "job.toml").write_text(tomlkit.dumps(job | QUICK))
        assert command_json("submit", tmp_path / "job.toml", "--out", tmp_path / "model")["metrics"]
        assert [it["command"][0] for it in cloud.tasks] == ["dask-scheduler", "dask-worker", "dask-worker"]
        for task in cloud.tasks:
            assert task["network"] == {
                "subnets": [cloud.subnet],
                "securityGroups": [cloud.group],
                "assignPublicIp": "DISABLED",
            }
            assert "AmazonS3ReadOnlyAccess" in task["policies"] and task["stopped"]
        assert cloud.left() == []


@pytest.mark.skipif(
    not os.environ.get("TALLWIDE_TEST_KUBERNETES"),
    reason="set TALLWIDE_TEST_KUBERNETES to a folder with etcd, kubectl and Kubernetes' servers",
)
@pytest.mark.parametrize("namespaces", [6], indirect=True)
def test_kubernetes_examples_run_against_a_real_api_server(namespaces, tmp_path, monkeypatch):
    from kube import kubernetes

    data = write_parts(FRAME[:2000], tmp_path / "data", 2)

    def job_file(name, **tables):
        (tmp_path / name).write_text(
            tomlkit.dumps({"data": {"path": str(data), "target": "y"}} | QUICK | tables)
        )
        return tmp_path / name

    def submit(job, out):
        line = ["ip", "netns", "exec", namespaces[1][0][0], sys.executable, "-m", "tallwide", "submit", job]
        return subprocess.run([*line, "--out", tmp_path / out], capture_output=True, text=True, timeout=100)

    with kubernetes(tmp_path, *namespaces, monkeypatch) as kube:
        cluster = tomllib.loads((EXAMPLES / "kubernetes.toml").read_text())["cluster"]
        cluster |= {"workers": 1, "wait_seconds": 60}
        cluster["options"]["resource_timeout"] = 10
        job = job_file("job.toml", cluster=cluster)
        with ThreadPoolExecutor(2) as pool:
            for done in pool.map(lambda it: submit(job, it), "ab"):
                assert done.returncode == 0 and "may be left" not in done.stderr, done.stderr
        assert [it[0] for it in kube.commands].count("dask-worker") == 2
        kube.wait_until_empty()

        cluster["wait_seconds"], cluster["options"]["image"] = 8, "absent"
        done = submit(job_file("bad.toml", cluster=cluster), "c")
        assert done.returncode == 1 and "Check its image" in done.stderr
        kube.wait_until_empty()

        kube.ctl(
            "apply",
            "-f",
            "-",
            input=(EXAMPLES / "plain-kubernetes.yaml").read_text().replace("replicas: 4", "replicas: 2"),
        )
        with Client(f"tcp://{kube.scheduler()}:8786", set_as_default=False, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
            assert set(client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit).values()) == {
                2 << 30
            }
            assert tallwide.train(data, "y", scheduler=client.scheduler.address, **QUICK).metrics

        for cron in ("0 2 * * 7", "0 2 * * fri-mon", "5/20 22-1 * * *"):
            tables = {"schedule": {"cron": cron, "timezone": "UTC"}, "retrain": {"kept_exit_code": 3}}
            job = job_file("nightly.toml", store={"path": "store"}, **tables)
            kube.ctl(
                "create", "--dry-run=server", "-f", "-", input=tallwide.schedule(job, kind="kubernetes").text
            )


class Hanging:
    closed = False

    def __init__(self):
        time.sleep(5)

    def close(self):
        Hanging.closed = True


def test_a_class_that_never_starts_is_given_up_and_closed(same_job):
    with pytest.raises(tallwide.TallwideError, match=r"did not start within cluster\.wait_seconds"):
        same_job(wait_seconds=0.5, **{"class": f"{__name__}.Hanging"})
    assert Hanging.closed
    with pytest.raises(InputError, match="only plain TCP"):
        same_job(tls={"ca_file": "ca.pem"}, **{"class": "dask_kubernetes.operator.KubeCluster"})


@pytest.mark.skipif(not find_spec("dask_gateway_server"), reason="needs dask-gateway-server")
def test_dask_gateway(same_job, tmp_path):
    port = free_port()
    (tmp_path / "gateway.py").write_text(
        "c.DaskGateway.backend_class = 'dask_gateway_server.backends.local.UnsafeLocalBackend'\n"
        f"c.DaskGateway.address = '127.0.0.1:{free_port()}'\n"
        f"c.Proxy.address = '127.0.0.1:{port}'\n"
        f"c.UnsafeLocalBackend.clusters_directory = {str(tmp_path)!r}\n"
    )
    with subprocess.Popen(
        [sys.executable, "-m", "dask_gateway_server", "-f", "gateway.py"], cwd=tmp_path, env=WITH_OUR_SCRIPTS
    ) as server:
        try:
            wait_for_port(port)
            time.sleep(1)
            same_job(
                workers=2,
                options={"address": f"http://127.0.0.1:{port}"},
                **{"class": "dask_gateway.GatewayCluster"},
            )
        finally:
            server.terminate()
    # The gateway client's finaliser raises. Inside a later test's `ast.parse`, that trips Python 3.11.
    gc.collect()


@pytest.mark.skipif(
    not os.environ.get("TALLWIDE_TEST_SLURM"), reason="needs a running Slurm; set TALLWIDE_TEST_SLURM=1"
)
def test_slurm(same_job, tmp_path):
    options = {"cores": 1, "memory": "2GB", "interface": "lo", "log_directory": str(tmp_path)}
    same_job(workers=2, options=options, **{"class": "dask_jobqueue.SLURMCluster"})
    queued = ["squeue", "--noheader", "--states=PENDING,RUNNING", "--user", getpass.getuser()]
    assert not subprocess.run(queued, capture_output=True, check=True).stdout


@pytest.mark.skipif(xgboost.__version__.startswith("3.2"), reason="needs XGBoost 3.3")
def test_workers_meet_on_their_fixed_ports(same_job):
    first, seen, ended = free_port(), set(), threading.Event()

    def watch():
        while not ended.wait(0.02):
            with suppress(psutil.Error):
                sockets = (it for child in psutil.Process().children(True) for it in child.net_connections())
                seen.update(it.laddr.port for it in sockets)

    threading.Thread(target=watch, daemon=True).start()
    try:
        same_job(workers=2, worker_port=first)
    finally:
        ended.set()
    # The second worker takes every other port from its first.
    assert first + 1 in seen
