"""Compare several crawlers on one simulated web, in interleaved rounds."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median

from bench.metrics import Metrics

_SCRAPY_COMMAND = f"{shlex.quote(sys.executable)} -m scrapy"
_PLAIN_SPIDER_PATH = Path(__file__).parent / "peers/plain_scrapy.py"
FAVICONCRAWL_COMMAND = (
    f"{_SCRAPY_COMMAND} crawl favicons -a seeds={{seeds}} -a output={{output}} --nolog"
)
PLAIN_SCRAPY_COMMAND = (
    f"{_SCRAPY_COMMAND} runspider {shlex.quote(str(_PLAIN_SPIDER_PATH))}"
    " -a seeds={seeds} -a out={output}"
)


def compare_crawlers(
    web_directory: Path,
    commands: dict[str, str],
    round_count: int,
    runs_per_round: int,
    options: list[str],
) -> str:
    """Return a table of each command's median metrics over the last run of each round.

    Each command must write `{output}/report.jsonl`.
    """
    results: dict[str, list[Metrics]] = {name: [] for name in commands}
    for round_index in range(round_count):
        # The order alternates, so that a drift in the machine's speed favours no command.
        for name, command in list(commands.items())[:: -1 if round_index % 2 else 1]:
            shutil.rmtree(web_directory / "output", ignore_errors=True)
            runs = [_run_crawler(web_directory, command, options) for _ in range(runs_per_round)]
            results[name].append(runs[-1])
            print(name, json.dumps(runs[-1]), file=sys.stderr)
    lines = [f"{'median of ' + str(round_count):<22}" + "".join(f"{name:>14}" for name in results)]
    for metric_name in next(iter(results.values()))[0]:
        medians = (median(run[metric_name] for run in runs) for runs in results.values())
        lines.append(f"{metric_name:<22}" + "".join(f"{value:>14.2f}" for value in medians))
    return "\n".join(lines)


def _run_crawler(web_directory: Path, command: str, options: list[str]) -> Metrics:
    seeds_path, output_directory = web_directory / "sites.txt", web_directory / "output"
    os.sync()  # Otherwise the writeback of the previous run's files would slow this run.
    crawler_argv = [
        argument.replace("{seeds}", str(seeds_path)).replace("{output}", str(output_directory))
        for argument in shlex.split(command)
    ]
    argv = [sys.executable, "-m", "bench", "run", str(web_directory), *options]
    argv += ["--report", str(output_directory / "report.jsonl"), "--", *crawler_argv]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    if command.startswith(FAVICONCRAWL_COMMAND):
        env["SCRAPY_SETTINGS_MODULE"] = "faviconcrawl.settings"
    # Run in web_directory, so that a Scrapy peer does not load this project's settings.
    process = subprocess.run(argv, cwd=web_directory, env=env, check=True, stdout=subprocess.PIPE)
    return dict(json.loads(process.stdout.splitlines()[-1]))
