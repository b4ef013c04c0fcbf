"""Run the shard and merge commands."""

from tests.support.commands import Dataset, run


def run_merge(output, *parts):
    return run("faviconcrawl", "merge", *parts, "--output", output)


def crawl_shards(web, directory, seeds, shard_count, **settings):
    parts = [Dataset(web, directory / f"part{n}").list(*seeds) for n in range(1, shard_count + 1)]
    processes = [
        part.start("-a", f"shard={n}/{shard_count}", **settings) for n, part in enumerate(parts, 1)
    ]
    logs = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0] * shard_count, logs
    return parts
