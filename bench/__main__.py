"""Command-line interface of the benchmark."""

import asyncio
import json
import os
import shlex
import shutil
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from bench import comparison, hosting, web

_REQUIREMENTS = "root, and: apt-get install nginx-light libnginx-mod-http-echo nftables iproute2"


def handle_build(args: Namespace) -> None:
    web.build_web(
        args.directory,
        args.sites,
        args.seed,
        has_dead_hosts=args.dead_hosts,
        is_crowded=args.crowded,
        unresolvable_count=args.unknown_names,
    )


def handle_run(args: Namespace) -> None:
    _check_requirements()
    web.enter_namespaces(args.directory)
    metrics = asyncio.run(
        web.run_benchmark(
            args.directory,
            args.command,
            args.report,
            rtt_seconds=args.rtt_ms / 1000,
            timeout_seconds=args.limit_s,
            outage_seconds=args.outage_s,
        )
    )
    print(json.dumps({name: round(value, 2) for name, value in metrics.items()}))


def handle_compare(args: Namespace) -> None:
    _check_requirements()
    settings = "".join(f" -s {shlex.quote(setting)}" for setting in args.set)
    commands = {"faviconcrawl": comparison.FAVICONCRAWL_COMMAND + settings}
    for peer in args.peer:
        name, _, command = peer.partition("=")
        if not command and name != "plain-scrapy":
            raise SystemExit(f"--peer {peer}: expected NAME=COMMAND, or plain-scrapy")
        commands[name] = command or comparison.PLAIN_SCRAPY_COMMAND
    with tempfile.TemporaryDirectory() as temporary_directory:
        args.directory = args.directory or Path(temporary_directory, "web")
        if not args.directory.exists():
            handle_build(args)
        options = [f"--rtt-ms={args.rtt_ms}", f"--limit-s={args.limit_s}"]
        if args.outage_s is not None:
            options.append(f"--outage-s={args.outage_s}")
        runs_per_round = 2 if args.second_night else 1
        table = comparison.compare_crawlers(
            args.directory, commands, args.rounds, runs_per_round, options
        )
        print(table)


def _check_requirements() -> None:
    if os.geteuid() or not all(map(shutil.which, ("nginx", "nft", "ip", "unshare"))):
        raise SystemExit(f"The simulated web requires {_REQUIREMENTS}")


def _resolve_path(text: str) -> Path:
    return Path(text).resolve()


def main() -> None:
    parser = ArgumentParser(
        prog="python -m bench",
        description=f"Benchmark crawlers on a simulated web. Requires {_REQUIREMENTS}",
    )
    subparsers = parser.add_subparsers(required=True)
    build_parser = subparsers.add_parser("build", help="generate a web in a new directory")
    run_parser = subparsers.add_parser(
        "run", help="serve a web, run a command against it and print the metrics as one JSON line"
    )
    compare_parser = subparsers.add_parser(
        "compare", help="run faviconcrawl and its peers in interleaved rounds"
    )
    for subparser, handler in (
        (build_parser, handle_build),
        (run_parser, handle_run),
        (compare_parser, handle_compare),
    ):
        subparser.set_defaults(handler=handler)
        subparser.add_argument(
            "directory", type=_resolve_path, nargs="?" if subparser is compare_parser else None
        )
    for subparser in (build_parser, compare_parser):
        subparser.add_argument("--sites", type=int, default=10_000)
        subparser.add_argument("--seed", type=int, default=1)
        subparser.add_argument(
            "--dead-hosts", action="store_true", help="make 14%% of the hosts fail or time out"
        )
        subparser.add_argument(
            "--crowded", action="store_true", help="add shared servers with rate limits"
        )
        subparser.add_argument(
            "--unknown-names", type=int, default=0, help="number of unresolvable seeds to add"
        )
    for subparser in (run_parser, compare_parser):
        subparser.add_argument("--rtt-ms", type=float, default=50)
        subparser.add_argument(
            "--limit-s", type=float, default=1800, help="timeout after which the command is killed"
        )
        subparser.add_argument(
            "--outage-s",
            type=float,
            help="duration of a DNS outage during the run"
            f" (default: {hosting.DEFAULT_OUTAGE_SECONDS} on a crowded web, otherwise 0)",
        )
    run_parser.add_argument("--report", type=Path, help="JSONL report to score after the run")
    run_parser.add_argument("command", nargs="+", help="command to measure, given after --")
    compare_parser.add_argument("--rounds", type=int, default=3)
    compare_parser.add_argument(
        "--second-night",
        action="store_true",
        help="measure a second run into the same output directory",
    )
    compare_parser.add_argument(
        "-s",
        "--set",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="override a faviconcrawl setting",
    )
    compare_parser.add_argument(
        "--peer",
        metavar="NAME=COMMAND",
        action="append",
        default=[],
        help="a command that reads {seeds} and writes {output}/report.jsonl; or plain-scrapy",
    )
    args = parser.parse_args()
    args.handler(args)


if __name__ == "__main__":
    main()
