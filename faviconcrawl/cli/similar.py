"""`faviconcrawl similar`."""

import json
import os
from argparse import Namespace
from pathlib import Path

from faviconcrawl.cli.datasets import open_dataset
from faviconcrawl.cli.terminal import format_table, print_diagnostic, sanitize_text
from faviconcrawl.core.errors import InputError
from faviconcrawl.core.sanitize import sanitize_seed
from faviconcrawl.lookup.dataset import Dataset


def run_command(arguments: Namespace) -> int:
    with open_dataset(arguments.directory) as dataset:
        sites = dataset.similar(_parse_query(arguments.icon, dataset), arguments.max_distance)
    if not sites:
        print_diagnostic("No site has a similar icon.")
    elif arguments.json:
        print("\n".join(json.dumps(site.to_dict()) for site in sites))
    else:
        rows = (
            ("same" if site.is_same else site.distance, site.seed, site.part, site.icon_url)
            for site in sites
        )
        print(format_table([("DISTANCE", "SEED", "PART", "URL"), *rows]))
    return 0 if sites else 1


def _parse_query(text: str, dataset: Dataset) -> Path | str:
    if os.path.exists(text) and not Path(text).is_dir():  # noqa: PTH110  (a long URL must not raise)
        return Path(text)
    if (site := dataset.lookup(text)) is None:
        name = sanitize_text(sanitize_seed(text))
        raise InputError(f"{name} is neither a file nor a site in {dataset.directory}.")
    if site.match in ("moved", "parent"):
        print_diagnostic(f"Comparing with the seed {site.seed}.")
    return text
