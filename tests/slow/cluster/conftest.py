"""Real servers on loopback: an S3 store, and a Dask scheduler with its workers."""

import socket
import subprocess
from contextlib import ExitStack

import boto3
import pytest
from distributed import Client

from tests.support.cluster import find_free_port, kill_tree
from tests.support.commands import BIN, environment, wait_until


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def start_server(tmp_path):
    """Start a program with its own working directory and cache, simulating another machine."""
    with ExitStack() as stack:

        def start_program(name, program, *arguments, port=None):
            (home := tmp_path / name).mkdir(exist_ok=True)
            log = stack.enter_context((home / "log").open("a"))
            process = subprocess.Popen(
                [BIN / program, *map(str, arguments)],
                cwd=home,
                env=environment(XDG_CACHE_HOME=home),
                stdout=log,
                stderr=log,
            )
            stack.callback(kill_tree, process)
            wait_until(lambda: port is None or is_listening(port))
            return process

        yield start_program


@pytest.fixture
def s3(start_server, monkeypatch, tmp_path):
    """A client of a store that has the bucket `icons`."""
    port = find_free_port()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    start_server("s3", "moto_server", "-H", "127.0.0.1", "-p", port, port=port)
    client = boto3.Session().client("s3")
    client.create_bucket(Bucket="icons")
    return client


class Cluster:
    def __init__(self, start_server):
        self._start_server, port = start_server, find_free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self._listen_arguments = [
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
            "--host",
            "127.0.0.1",
        ]
        self.scheduler = start_server(
            "scheduler", "dask", "scheduler", *self._listen_arguments, "--port", port, port=port
        )

    def add_workers(self, *names):
        options = [*self._listen_arguments, "--nthreads", 1, "--no-nanny"]
        workers = [
            self._start_server(name, "dask", "worker", self.address, *options, "--name", name)
            for name in names
        ]
        with Client(self.address, set_as_default=False) as client:
            wait_until(
                lambda: (
                    set(names)
                    <= {worker["name"] for worker in client.scheduler_info()["workers"].values()}
                )
            )
        return workers


@pytest.fixture
def cluster(start_server, s3):
    return Cluster(start_server)
