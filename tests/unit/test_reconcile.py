"""Icon retention rules, in isolation and over simulated runs on a directory."""

import time

import pytest
from msgspec.structs import replace

from faviconcrawl.core.options import Options
from faviconcrawl.core.rows import format_timestamp
from faviconcrawl.runs.merging import merge_parts as merge
from tests.support.commands import read_jsonl
from tests.support.runs import Clock, derive_record, sha, simulate_run, visit

WITH_ICON, NO_ICON, DOWN = {"content": "old"}, {}, {"status": "dns_error"}
FAVICON_ICO = {"content": "new", "url": "/favicon.ico", "source": "favicon_ico", "side": 16}
SMALL = {"content": "new", "url": "/small.png", "side": 16}
WITH_SMALL = WITH_ICON | {"others": [("/small.png", "icon", "not_needed")]}
ICON_404 = [("/i.png", "icon", "HTTP 404")]
OVERRIDE = {"content": "old", "source": "override"}
GOOGLE = {"content": "old", "source": "google", "status": "no_icon"}
LETTER = {"content": "new", "source": "letter", "status": "dns_error"}


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(time, "time", clock := Clock(time.time()))
    return clock


def reconcile_visit(previous, visit_arguments, start_times=(), **options):
    return derive_record(visit(**visit_arguments), previous, Options.parse(options), start_times)


# fmt: off
@pytest.mark.parametrize(("first", "second", "options", "change"), [
    (WITH_ICON, WITH_ICON | {"url": "/moved.png"}, {}, "same"),
    (NO_ICON, WITH_ICON, {}, "changed"),
    (NO_ICON, DOWN, {}, "same"),
    (WITH_ICON, NO_ICON, {}, "stale"),
    (WITH_ICON, {"status": "robots"}, {}, "stale"),
    (WITH_ICON, DOWN, {"stale_days": 0}, "lost"),
    (WITH_ICON, {"content": "new", "side": 16}, {}, "changed"),  # replaced at the same URL
    (WITH_ICON, SMALL, {}, "changed"),  # the page declares another
    (WITH_ICON, SMALL | {"others": ICON_404}, {}, "stale"),
    (WITH_ICON, SMALL | {"others": ICON_404, "side": 128}, {}, "changed"),
    (WITH_ICON, SMALL | {"others": [("/j.png", "icon", "HTTP 404")]}, {}, "stale"),
    (WITH_ICON | {"others": [("/j.png", "icon", "HTTP 404")]}, SMALL | {"others": [("/j.png", "icon", "HTTP 404")]}, {}, "changed"),
    (WITH_SMALL | {"source": "manifest"}, SMALL, {}, "stale"),  # the manifest was removed
    (WITH_SMALL, SMALL | {"side": 128}, {}, "changed"),
    (WITH_SMALL, SMALL | {"side": 128, "failed": ["/i.png"]}, {}, "stale"),
    (WITH_ICON, FAVICON_ICO | {"side": 256}, {}, "stale"),  # a maintenance host with an icon of its own
    (FAVICON_ICO | {"content": "old"}, FAVICON_ICO, {}, "changed"),
    (FAVICON_ICO | {"content": "old", "side": 48}, SMALL | {"others": [("/favicon.ico", "favicon_ico", "HTTP 404")]}, {}, "changed"),
    (WITH_ICON, FAVICON_ICO, {"strategies": "favicon_ico"}, "changed"),
    (WITH_ICON, LETTER, {"fallbacks": "letter"}, "stale"),
    (GOOGLE, LETTER, {"fallbacks": "google,letter"}, "stale"),
    (GOOGLE, LETTER, {"fallbacks": "letter"}, "changed"),
    (GOOGLE, SMALL, {"fallbacks": "google"}, "changed"),
    (WITH_ICON, OVERRIDE | {"content": "new", "status": "dns_error"}, {}, "changed"),
    (OVERRIDE, SMALL, {}, "changed"),
    (OVERRIDE, SMALL | {"others": [("/i.png", "override", "HTTP 404")]}, {}, "stale"),
])
def test_second_visit_gives_the_expected_change(first, second, options, change):
    row = reconcile_visit(reconcile_visit(None, first), second, **options).row
    assert row.change == change
    if change == "stale":
        assert (row.icon.sha256, row.status) == (sha("old"), visit(**second).row.status)
    assert (row.previous_icon is not None) == (change in ("changed", "lost") and first != NO_ICON)


@pytest.mark.parametrize(("miss", "interval_days", "last_change"), [
    (NO_ICON, [1, 1, 1, 1], "lost"),
    (NO_ICON, [30, 30, 30], "lost"),  # a monthly schedule
    (NO_ICON, [30, 0, 0, 0, 0, 3], "lost"),  # quick reruns
    (NO_ICON, [400, -399, 1, 2], "lost"),  # a clock that was ahead
    (NO_ICON, [-400, 401, 1, 1], "lost"),  # a clock that was behind
    (NO_ICON, [1, 1, 40, -39, 1], "lost"),  # a clock that was ahead in the third run
    (NO_ICON, [1, 0, 365, -365, 3], "lost"),
    (NO_ICON, [1, 0, 40, 0.01], "lost"),  # a real gap, which the next run confirms
    (DOWN, [1, 10, 10, 9, 1], "lost"),
    (FAVICON_ICO, [1, 2, 1], "changed"),
    (FAVICON_ICO | {"failed": ["/i.png"]}, [1, 2, 1, 20, 7], "changed"),
])
def test_loss_requires_three_runs_and_a_minimum_age(clock, miss, interval_days, last_change):
    record, changes = reconcile_visit(None, WITH_ICON), []
    start_times = [format_timestamp()]
    for days in interval_days:
        clock.advance_days(days)
        record = reconcile_visit(record, miss, start_times)
        start_times.append(format_timestamp())
        changes.append(record.row.change)
    assert changes == ["stale"] * (len(interval_days) - 1) + [last_change]
    assert record.row.previous_icon.sha256 == sha("old")
# fmt: on


def test_a_stale_row_keeps_its_dark_icon_and_its_files():
    previous = reconcile_visit(None, WITH_ICON)
    dark = replace(reconcile_visit(None, SMALL).row.icon, png_dark={"16": "dark-16"})
    previous = replace(previous, row=replace(previous.row, dark_icon=dark))
    assert reconcile_visit(previous, DOWN).row.collect_paths() == {
        previous.row.icon.path,
        dark.path,
        "dark-16",
    }
    assert reconcile_visit(previous, WITH_ICON | {"failed": [dark.url]}).row.dark_icon == dark
    assert reconcile_visit(previous, WITH_ICON).row.dark_icon is None


def simulate_two_runs(tmp_path, before, after, **options):
    simulate_run(tmp_path, before)
    simulate_run(tmp_path, after, **options)
    return [row["change"] for row in read_jsonl(tmp_path / "report.jsonl")]


@pytest.mark.parametrize(
    ("changed_count", "host_count", "icon_count", "change"),
    [
        (5, 5, 5, "stale"),
        (4, 5, 5, "changed"),
        (19, 19, 19, "stale"),
        (19, 300, 300, "changed"),
        (20, 300, 300, "stale"),
        (24, 24, 1, "changed"),
    ],
)
def test_mass_change_requires_many_hosts_with_distinct_previous_icons(
    tmp_path, changed_count, host_count, icon_count, change
):
    before = {f"s{n}.one.test": {"content": f"{n % icon_count}"} for n in range(host_count)}
    after = before | dict.fromkeys(list(before)[:changed_count], WITH_ICON)
    assert set(simulate_two_runs(tmp_path, before, after, max_loss=1)[:changed_count]) == {change}


@pytest.mark.parametrize("shards", [1, 3])
def test_unreachable_site_does_not_keep_a_portals_icon(tmp_path, shards):
    normal_sites = {f"d{n}.test": {"content": f"{n}"} for n in range(20)} | {"dead.test": DOWN}
    parts, outcomes = [f"{tmp_path}/{n + 1}" for n in range(shards)], []
    for current_sites in (normal_sites, dict.fromkeys(normal_sites, WITH_ICON), normal_sites):
        for number, part in enumerate(parts, 1):
            simulate_run(part, current_sites, shard=f"{number}/{shards}", max_loss=1)
        merge(parts, str(tmp_path / "out"), Options(max_loss=1))
        row = read_jsonl(tmp_path / "out/report.jsonl")[-1]
        outcomes.append((row["status"], row["icon"]))
    assert outcomes == [("dns_error", None), ("blocked", None), ("dns_error", None)]


@pytest.mark.parametrize("shards", [1, 3])
def test_seed_added_during_a_portal_run_does_not_get_its_icon(tmp_path, shards):
    normal_sites = {f"d{n}.test": {"content": f"{n}"} for n in range(20)}
    extended_sites = normal_sites | {"added.test": {"content": "its own"}}
    parts, outcomes = [f"{tmp_path}/{n + 1}" for n in range(shards)], []
    for current_sites in (normal_sites, dict.fromkeys(extended_sites, WITH_ICON), extended_sites):
        for number, part in enumerate(parts, 1):
            simulate_run(part, current_sites, shard=f"{number}/{shards}", max_loss=1)
        merge(parts, str(tmp_path / "out"), Options(max_loss=1))
        row = read_jsonl(tmp_path / "out/report.jsonl")[-1]
        outcomes.append((row["status"], row["change"], row["icon"] and row["icon"]["sha256"]))
    assert outcomes[1:] == [("blocked", "new", None), ("ok", "changed", sha("its own"))]


def test_a_portal_is_remembered_when_few_still_show_it(tmp_path, clock):
    before = {f"d{n}.test": {"content": f"{n}"} for n in range(20)}
    simulate_two_runs(tmp_path, before, dict.fromkeys(before, WITH_ICON), max_loss=1)
    changes = []
    for _ in range(2):
        clock.advance_days(2)
        simulate_run(tmp_path, before | {"d0.test": WITH_ICON})
        changes.append(read_jsonl(tmp_path / "report.jsonl")[0]["change"])
    assert changes == ["stale", "changed"]
