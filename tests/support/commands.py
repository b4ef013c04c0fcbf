"""Run the real commands against a LocalWeb."""

import csv
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


def environment(**more):
    """Return `os.environ` plus overrides, without proxy variables, so requests stay on loopback."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")
    }
    return inherited | {name: str(value) for name, value in more.items()}


def build_kill_environment(step):
    """Return the variables that make a crawl kill itself at `step`. See `kill_settings`."""
    return {
        "SCRAPY_SETTINGS_MODULE": "tests.support.kill_settings",
        "KILL_BEFORE": step,
        "PYTHONPATH": ".",
    }


def build_setting_arguments(web, **settings):
    settings = {"FAVICON_DNS_SERVERS": web.names.address, "FAVICON_CA_FILE": web.ca_file} | settings
    serialized = {
        name: json.dumps(value) if isinstance(value, dict) else value
        for name, value in settings.items()
    }
    return [
        argument for name, value in serialized.items() for argument in ("-s", f"{name}={value}")
    ]


def run(*command, cwd=ROOT, env=None, **options):
    arguments = [str(BIN / command[0]), *map(str, command[1:])]
    options = {"capture_output": True, "text": True, "timeout": 180} | options
    return subprocess.run(arguments, cwd=cwd, env=environment(**env or {}), check=False, **options)


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"condition is still false after {seconds} s"
        time.sleep(0.02)


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def strip_timestamps(value):
    if isinstance(value, dict):
        return {
            key: strip_timestamps(item) for key, item in value.items() if not key.endswith("_at")
        }
    return [strip_timestamps(item) for item in value] if isinstance(value, list) else value


def snapshot(directory):
    return {str(file): file.read_bytes() for file in Path(directory).rglob("*") if file.is_file()}


@dataclass
class Dataset:
    """`scrapy crawl favicons` on one list and one output directory."""

    web: object
    directory: Path

    def __post_init__(self):
        self.directory.mkdir(exist_ok=True)
        self.seeds, self.output = self.directory / "sites.txt", self.directory / "out"

    def list(self, *seeds):
        self.seeds.write_text("".join(f"{getattr(seed, 'url', seed)}\n" for seed in seeds))
        return self

    def command(self, *arguments, **settings):
        paths = ["-a", f"seeds={self.seeds}", "-a", f"output={self.output}"]
        return [
            "scrapy",
            "crawl",
            "favicons",
            *paths,
            *build_setting_arguments(self.web, **settings),
            *arguments,
        ]

    def crawl(self, *arguments, exit=0, env=None, **settings):
        self.process = run(*self.command(*arguments, **settings), env=env)
        self.log = self.process.stderr
        assert self.process.returncode == exit, self.log
        assert "Traceback" not in self.log or "ITEM_PIPELINES" in settings, self.log
        return self.rows if exit == 0 else None

    def start(self, *arguments, **settings):
        program, *command_arguments = self.command(*arguments, **settings)
        command = [BIN / program, *command_arguments]
        return subprocess.Popen(
            command, cwd=ROOT, env=environment(), stderr=subprocess.PIPE, text=True
        )

    def crawl_expecting_error(self, *arguments, exit=2, **settings):
        """Assert that the command fails with one line on stderr, and return that line."""
        self.crawl(*arguments, exit=exit, **settings)
        assert self.log.count("\n") == 1, self.log
        return self.log.strip()

    @property
    def rows(self):
        return read_jsonl(self.output / "report.jsonl")

    @property
    def summary(self):
        return json.loads((self.output / "summary.json").read_text())

    def read_file(self, path):
        return (self.output / path).read_bytes()
