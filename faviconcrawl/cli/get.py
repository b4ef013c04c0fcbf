"""`faviconcrawl get`."""

import json
import logging
from argparse import Namespace
from dataclasses import replace

from faviconcrawl.api import iter_results
from faviconcrawl.cli.settings import load_options
from faviconcrawl.cli.terminal import format_candidates, print_diagnostic
from faviconcrawl.core.errors import InputError
from faviconcrawl.core.options import AUTO


def run_command(arguments: Namespace) -> int:
    logging.basicConfig(format="faviconcrawl: %(message)s", level=logging.ERROR)
    options = load_options(arguments.settings)
    if options.local_seeds == AUTO:  # The only seed is the user's own argument.
        options = replace(options, local_seeds=True)
    if arguments.all:
        options = replace(options, keep="all")
    [result] = iter_results(options, [arguments.url])
    icon = result.icon
    if icon and arguments.save:
        try:
            arguments.save.write_bytes(icon.data)
        except OSError as error:
            raise InputError(f"Cannot write {arguments.save}: {error.strerror}.") from None
    if arguments.json:
        row = result.to_dict()
        for name in ("icon", "dark_icon"):
            if row[name] and not options.data_uri:
                row[name]["data_uri"] = None
        print(json.dumps(row, indent=2))
    elif arguments.all:
        print(format_candidates(result.explain_candidates(options.size)))
    elif icon:
        has_url = (icon.url or "").startswith("http") and not arguments.data_uri
        print(icon.url if has_url else icon.data_uri)
    if icon is None:
        print_diagnostic(f"{result.status}: {result.detail}")
    return 0 if icon else 1
