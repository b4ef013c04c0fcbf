"""Process, port and S3 helpers for the cluster tests."""

import json
import socket
from contextlib import suppress

import psutil


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [top := psutil.Process(process.pid), *top.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


def read_object(s3, key):
    return s3.get_object(Bucket="icons", Key=key)["Body"].read()


def read_rows(s3, directory):
    return [json.loads(line) for line in read_object(s3, f"{directory}/report.jsonl").splitlines()]
