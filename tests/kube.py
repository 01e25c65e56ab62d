"""Kubernetes' own API server and controllers, and Dask's operator. Each pod runs as a local process."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

from hosts import free_port
from servers import WITH_OUR_SCRIPTS, running, until, wait_for_port


class Kube:
    def __init__(self, folder, programs, hosts):
        self._folder, self._programs, self._free = folder, programs, list(hosts)
        self._pods, self._addresses, self.commands = {}, {}, []

    def ctl(self, *arguments, check=True, **options):
        done = subprocess.run(
            [self._programs / "kubectl", *arguments], capture_output=True, text=True, **options
        )
        assert not (check and done.returncode), done.stderr
        return done

    def get(self, kinds):
        return json.loads(self.ctl("get", kinds, "-o", "json").stdout)["items"]

    def scheduler(self):
        until(lambda: "tallwide-scheduler" in self._addresses, 90)
        return self._addresses["tallwide-scheduler"]

    def wait_until_empty(self):
        until(lambda: not (self.get("daskclusters,deployments,pods") or self._pods), 90)

    def run_pods(self, ended):
        """What a kubelet and the cluster's DNS would do."""
        while not ended.wait(0.5):
            pods = {it["metadata"]["name"]: it for it in self.get("pods")}
            for name in self._pods.keys() - pods.keys():
                self._pods.pop(name).close()
            for name in sorted(pods.keys() - self._pods.keys(), key=lambda it: "-scheduler-" not in it):
                self._start(name, pods[name])
        for stack in self._pods.values():
            stack.close()

    def _start(self, name, pod):
        (container,) = pod["spec"]["containers"]
        values = {it["name"]: it["value"] for it in container.get("env", [])}
        line = json.dumps([*container.get("command", []), *container.get("args", [])])
        line = json.loads(
            re.sub(r"\$\((\w+)\)", lambda it: values[it[1]], line).replace("=/scratch", "=scratch")
        )
        self._pods[name] = stack = ExitStack()
        namespace, address = host = self._free.pop(0)
        stack.callback(self._free.append, host)
        if is_scheduler := "-scheduler-" in name:
            self._addresses[service := name.rpartition("-scheduler")[0] + "-scheduler"] = address
            with open(self._folder / "hosts", "a") as names:
                print(
                    address, service, f"{service}.default", f"{service}.default.svc.cluster.local", file=names
                )
        if container["image"] == "absent":
            return
        line, environment = ["ip", "netns", "exec", namespace, *line], WITH_OUR_SCRIPTS | values
        stack.enter_context(running(line, cwd=self._folder, env=environment))
        self.commands.append(line[4:])
        if is_scheduler:
            wait_for_port(8786, address)
        ready = [{"type": it, "status": "True"} for it in ("Ready", "ContainersReady")]
        patch = json.dumps({"status": {"phase": "Running", "conditions": ready}})
        self.ctl("patch", "pod", name, "--subresource=status", "--type=merge", "-p", patch, check=False)


@contextmanager
def kubernetes(folder, bridge, hosts, monkeypatch):
    programs, port = Path(os.environ["TALLWIDE_TEST_KUBERNETES"]), free_port()
    etcd, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    subprocess.run(["openssl", "genrsa", "-out", folder / "accounts.key", "2048"], check=True)
    (folder / "tokens.csv").write_text("dummy,test,1,system:masters\n")
    server = {"server": f"https://{bridge}:{port}", "insecure-skip-tls-verify": True}
    config = {"apiVersion": "v1", "kind": "Config", "current-context": "test"}
    config |= {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": "dummy"}}],
    }
    config |= {
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "default"}}]
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(folder / "kubeconfig"))
    monkeypatch.setenv("KUBECACHEDIR", str(folder / "cache"))
    kube, ended = Kube(folder, programs, hosts[1:]), threading.Event()
    (folder / "hosts").write_text("127.0.0.1 localhost\n")
    with ExitStack() as stack:
        for namespace, _ in hosts:
            # `ip netns exec` puts these in the place of the files in /etc.
            (own := Path("/etc/netns") / namespace).mkdir(parents=True)
            stack.callback(shutil.rmtree, own)
            (own / "resolv.conf").write_text("nameserver 127.0.0.1\n")
            (own / "hosts").symlink_to(folder / "hosts")

        def start(name, *line):
            log = stack.enter_context(open(folder / f"{name}.log", "w"))
            stack.enter_context(running(line, cwd=folder, stdout=log, stderr=log))

        start(
            "etcd",
            programs / "etcd",
            *f"--listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls={peers}".split(),
        )
        flags = f"""--etcd-servers={etcd} --bind-address={bridge} --secure-port={port} --cert-dir=certificates
            --token-auth-file=tokens.csv --service-account-key-file=accounts.key --service-account-issuer=test
            --service-account-signing-key-file=accounts.key --disable-admission-plugins=ServiceAccount"""
        start("api", programs / "kube-apiserver", *flags.split())
        until(lambda: not kube.ctl("get", "namespace", "default", check=False).returncode, 90)
        package = Path(find_spec("dask_kubernetes").origin).parent
        kube.ctl("create", "-f", next(package.rglob("crds")))
        kube.ctl("wait", "--for=condition=established", "crd", "--all")
        flags = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0"
        flags += " --controllers=deployment,replicaset,garbagecollector"
        start("controllers", programs / "kube-controller-manager", *flags.split())
        operator = [
            sys.executable,
            "-m",
            "kopf",
            "run",
            "-m",
            "dask_kubernetes.operator.controller",
            "-A",
            "--standalone",
        ]
        start("operator", "ip", "netns", "exec", hosts[0][0], *operator)
        (kubelet := threading.Thread(target=kube.run_pods, args=(ended,))).start()
        stack.callback(kubelet.join)
        stack.callback(ended.set)
        yield kube
