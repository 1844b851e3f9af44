"""A real Ray cluster on loopback. Run as a program, it lives until its standard input ends.

It is a process of its own because Ray reads its environment once, when it is imported.
"""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.server import Api


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _environment(home):
    # Without this file, Ray asks the cloud's metadata service where it is, even with stats off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    inherited = {
        k: v for k, v in os.environ.items() if not k.startswith(("TS_", "MSERVE_", "RAY_"))
    }
    return inherited | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(home),
        "TMPDIR": str(home),
        "RAY_TMPDIR": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # Or it would report that they are off.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name: loopback only, on Linux too.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


class Cluster:
    def __init__(self, home, process, env):
        self.home, self.env, self._process = home, env, process
        started = self._read()
        self.address, self.url = started["address"], started["url"]
        self._metrics_urls = started["metrics"]

    def lose_a_node(self):
        """Kills the node that is not the head."""
        print(file=self._process.stdin, flush=True)
        self._read()

    def metrics(self):
        """What Prometheus would scrape from both nodes."""
        headers = {"Authorization": f"Bearer {self.env['RAY_AUTH_TOKEN']}"}
        return "".join(Api(url).get("/metrics", headers=headers).text for url in self._metrics_urls)

    def mserve(self, action, *words, cwd):
        command = ["mserve", "ray", action, "--address", self.address, *map(str, words)]
        return subprocess.run(command, cwd=cwd, env=self.env, capture_output=True, text=True)

    def _read(self):
        line = self._process.stdout.readline()
        assert line, (self.home / "cluster.txt").read_text()
        return json.loads(line)


@contextlib.contextmanager
def two_nodes():
    """Each node has two CPUs and one GPU, as far as Ray's accounts go."""
    # Not under pytest's folder, where the paths of Ray's sockets would be too long.
    with tempfile.TemporaryDirectory(prefix="r", ignore_cleanup_errors=True) as folder:
        home, pipe = Path(folder), subprocess.PIPE
        env = _environment(home)
        with (
            (home / "cluster.txt").open("w") as log,
            subprocess.Popen(
                [sys.executable, "-m", "tests.ray_serve.cluster"],
                cwd=Path(__file__).parents[2],
                env=env,
                stdin=pipe,
                stdout=pipe,
                stderr=log,
                text=True,
            ) as process,
        ):
            yield Cluster(home, process, env)


def _main():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    import ray
    from ray import cluster_utils, serve

    cluster, port = cluster_utils.Cluster(), _free_port()
    node = {"num_cpus": 2, "num_gpus": 1, "node_ip_address": "127.0.0.1"}
    quick = {
        "health_check_initial_delay_ms": 0,
        "health_check_period_ms": 500,
        "metrics_report_interval_ms": 1000,
        "enable_worker_prestart": False,
    }
    try:
        cluster.add_node(
            **node, include_dashboard=False, dashboard_agent_listen_port=0, _system_config=quick
        )
        second = cluster.add_node(**node)
        ray.init(cluster.address, log_to_driver=False)
        serve.start("HeadOnly", {"host": "127.0.0.1", "port": port})
        started = {
            "address": cluster.address,
            "url": f"http://127.0.0.1:{port}",
            "metrics": [f"http://127.0.0.1:{n['MetricsExportPort']}" for n in ray.nodes()],
        }
        print(json.dumps(started), file=answers, flush=True)
        for _ in sys.stdin:
            cluster.remove_node(second, allow_graceful=False)
            print("{}", file=answers, flush=True)
    finally:
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    _main()
