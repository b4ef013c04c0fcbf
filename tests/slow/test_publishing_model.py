"""Random sequences of good and bad runs on one directory, against a model of the true web."""

import json
import os
import shutil
import tempfile
import time
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from faviconcrawl.core.errors import InputError, OutageError
from faviconcrawl.core.options import Options
from faviconcrawl.runs.merging import merge_parts
from faviconcrawl.runs.rollback import roll_back
from faviconcrawl.storage.directory import REPORTS
from tests.support.commands import read_jsonl
from tests.support.runs import PORTAL, PORTAL_VISIT, Clock, sha, simulate_run

SEEDS = [f"d{index}.test" for index in range(26)]
FAILURES = {"down": {"status": "dns_error"}, "no icon": {}}
STALE_DAYS = 6
DAY = 86400
seed_sets = st.sets(st.sampled_from(SEEDS), min_size=3, max_size=8)
# The process dies after that many file operations, or before it replaces that file.
certain_kill_points = st.integers(0, 45) | st.sampled_from([*REPORTS, "garbage.log"])
kill_points = st.none() | certain_kill_points


class Killed(BaseException):
    pass


class SiteModel(NamedTuple):
    """What the dataset has for a site. Times are true ones, whatever the machine's clock says."""

    icon: str
    miss_times: tuple[float, ...] = ()
    unlisted_at: float | None = None


class PublishingMachine(RuleBasedStateMachine):
    shard_count = 0

    def __init__(self):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp())
        self.output = self.directory / "out"
        self.parts = [str(self.directory / f"{number + 1}") for number in range(self.shard_count)]
        self.now, self.clock = time.time(), Clock(0)
        self.patches = ExitStack()
        self.patches.enter_context(patch.object(time, "time", self.clock))
        self.patches.enter_context(patch.object(os, "fsync", lambda _: None))
        self.contents, self.failures = {seed: seed for seed in SEEDS}, {}
        self.listed, self.forgotten, self.versions = SEEDS[:24], set(), count()
        self.model, self.report = {}, None
        self.models_by_report = {}
        self.runs_since_clock_jump, self.had_slow_clock = 9, False

    def teardown(self):
        self.patches.close()
        shutil.rmtree(self.directory)

    @initialize(is_behind_portal=st.booleans())
    def run_first(self, is_behind_portal):
        self.run_crawl("portal" if is_behind_portal else "healthy", 1, None, None, 0)

    @rule(seeds=seed_sets, failure=st.sampled_from([*FAILURES, None]))
    def change_sites(self, seeds, failure):
        for seed in sorted(seeds):
            self.failures[seed] = failure
            if failure is None:
                self.contents[seed] = f"{seed} {next(self.versions)}"

    @rule(seeds=seed_sets)
    def edit_list(self, seeds):
        listed = (set(self.listed) ^ seeds) - self.forgotten
        self.listed = [seed for seed in SEEDS if seed in listed] or self.listed

    @precondition(lambda self: len(self.listed) > 10)
    @rule(should_roll_back=st.booleans())
    def forget_site(self, should_roll_back):
        seed = self.listed.pop()
        self.model.pop(seed, None)
        self.run_crawl("healthy", 1, None, None, 0, forget=seed, allow_outage=True)
        self.forgotten.add(seed)
        if should_roll_back:
            self.roll_back_run(None)

    @rule(
        network=st.sampled_from(["healthy", "healthy", "outage", "portal"]),
        days=st.sampled_from([0.01, 1, 2, 7]),
        only=st.sampled_from([None, None, None, "new", "new,failed"]),
        kill_point=kill_points,
        clock_error_days=st.sampled_from([0, 0, 0, 40, 365, -365]),
    )
    def run_any_crawl(self, network, days, only, kill_point, clock_error_days):
        self.run_crawl(network, days, only, kill_point, clock_error_days)

    @rule(run_count=st.integers(2, 4), days=st.sampled_from([1, 3]))
    def crawl_repeatedly(self, run_count, days):
        for _ in range(run_count):
            self.run_crawl("healthy", days, None, None, 0)

    @rule(seeds=seed_sets, kill_point=certain_kill_points)
    def kill_run_before_failures(self, seeds, kill_point):
        self.change_sites(seeds, None)
        self.run_crawl("healthy", 1, None, kill_point, 0)
        self.change_sites(seeds, "down")
        self.run_crawl("healthy", 1, None, None, 0)

    @rule(seeds=seed_sets, clock_error_days=st.sampled_from([40, 365, -365]))
    def miss_icons_with_wrong_clock(self, seeds, clock_error_days):
        self.change_sites(seeds, None)
        self.run_crawl("healthy", 1, None, None, 0)
        self.change_sites(seeds, "no icon")
        for days in (0, 0, clock_error_days, 0):
            self.run_crawl("healthy", 0.01, None, None, days)

    @rule(seeds=seed_sets, kill_point=kill_points)
    def change_sites_and_roll_back_twice(self, seeds, kill_point):
        for _ in range(2):
            self.change_sites(seeds, None)
            self.run_crawl("healthy", 2, None, None, 0)
        for point in (None, kill_point):
            self.roll_back_run(point)
            self.check_published_rows()

    @rule(seeds=seed_sets, days=st.sampled_from([1, 3]))
    def restore_list_during_failures(self, seeds, days):
        listed = self.listed
        self.listed = [seed for seed in listed if seed not in seeds] or listed
        self.run_crawl("healthy", 1, None, None, 0)
        self.change_sites(seeds, "no icon")
        self.listed = listed
        self.crawl_repeatedly(3, days)

    @precondition(lambda self: self.parts)
    @rule()
    def merge_old_parts(self):
        self.crawl_repeatedly(1, 1)
        before = self.read_icons()
        with suppress(OutageError):
            summary = merge_parts(self.parts, str(self.output), Options())
            assert any("not new" in warning for warning in summary["warnings"])
            assert self.read_icons() == before
            self.save_report()

    @rule(kill_point=kill_points)
    def roll_back_run(self, kill_point):
        with suppress(InputError, Killed), self.kill_at(kill_point):
            roll_back(str(self.output), None)
        if (report := self.read_report()) != self.report:
            icons, self.report = self.read_icons(), report
            # The report must be an earlier one, apart from forgotten sites.
            models = [
                model
                for earlier, model in self.models_by_report.items()
                if self.drop_forgotten(earlier) == report
            ]
            self.model = {
                seed: site for seed, site in models[0].items() if seed not in self.forgotten
            }
            assert all(icon == self.model[seed].icon for seed, icon in icons.items() if icon)

    @invariant()
    def check_published_rows(self):
        if self.report is None:
            return
        for name in ("report.jsonl", "changes.jsonl", "history.jsonl"):
            for line in read_jsonl(self.output / name):
                assert line["seed"] not in self.forgotten
                for icon in filter(None, [line["icon"], line["previous_icon"]]):
                    assert sha((self.output / icon["path"]).read_text()) == icon["sha256"]
                    assert icon["sha256"] != sha("portal")

    def run_crawl(self, network, days, only, kill_point, clock_error_days, **options):
        # Two wrong clocks in a row may agree, and are then taken for the truth.
        self.runs_since_clock_jump += kill_point is None
        if self.runs_since_clock_jump < 4 or self.report is None:
            clock_error_days = 0
        elif clock_error_days:
            self.runs_since_clock_jump = 0
            self.had_slow_clock |= clock_error_days < 0
        self.now += days * DAY
        self.clock.now = self.now + clock_error_days * DAY
        visits = {seed: self.get_visit(seed, network) for seed in self.listed}
        # Resuming is tested elsewhere: the model would need to know what the killed run saw.
        options |= {"stale_days": STALE_DAYS, "resume_within": 0, "history_days": 1}
        arguments = {"only": only, "interceptor": PORTAL if network == "portal" else None}
        outcome, visited = "published", []
        try:
            for number, part in enumerate(self.parts, 1):
                shard_options = options | {
                    "allow_outage": True,
                    "shard": f"{number}/{len(self.parts)}",
                }
                visited += simulate_run(part, visits, **arguments, **shard_options)
            with self.kill_at(kill_point):
                if self.parts:
                    merge_parts(self.parts, str(self.output), Options.parse(options))
                else:
                    visited = simulate_run(self.output, visits, **arguments, **options)
        except OutageError:
            outcome = "refused"
        except Killed:
            outcome = "killed"
        is_visible = self.read_report() != self.report
        assert not (is_visible and outcome == "refused")
        # A retry of failed sites that fails again is ordinary.
        is_bad = network == "portal" or (network == "outage" and only != "new,failed")
        if outcome == "published" and is_bad and visited:
            assert json.loads((self.output / "summary.json").read_text())["warnings"]
        if is_visible or outcome == "published":
            self.check_icons(visits)

    def check_icons(self, visits):
        """Compare the new report with the model of the previous one, and update the model."""
        rows = read_jsonl(self.output / "report.jsonl")
        assert [row["seed"] for row in rows] == self.listed
        model = {
            seed: site._replace(unlisted_at=site.unlisted_at or self.now)
            for seed, site in self.model.items()
            if seed not in self.listed
        }
        checked_at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.clock.now))
        for row in rows:
            seed, icon = row["seed"], row["icon"] and row["icon"]["sha256"]
            site, is_visited = self.model.get(seed), row["checked_at"] == checked_at
            if row["status"] == "ok":
                assert icon == sha(visits[seed]["content"]) if is_visited else icon
                model[seed] = SiteModel(icon)
                continue
            if site is None:
                if icon:  # A shard has seen it in a run that was not merged.
                    assert self.parts
                    model[seed] = SiteModel(icon, (0,) * 3)
                continue
            is_new_miss = is_visited or (self.parts and row["change"] in ("stale", "lost"))
            site = site._replace(miss_times=site.miss_times + (self.now,) * bool(is_new_miss))
            if icon:
                assert icon == site.icon
                model[seed] = site._replace(unlisted_at=None)
            elif not (
                site.unlisted_at and self.now - site.unlisted_at >= self.get_min_age(STALE_DAYS)
            ):
                days = 3 if row["status"] == "no_icon" else STALE_DAYS
                assert len(site.miss_times) >= 3
                assert self.now - site.miss_times[0] >= self.get_min_age(days)
        self.model = model
        self.save_report()

    def get_min_age(self, days):
        """An event in a run whose clock is behind is dated to the run before, up to 7 days early."""
        return (days - 7 * self.had_slow_clock) * DAY - 1

    def get_visit(self, seed, network):
        if network == "portal":
            return PORTAL_VISIT
        failure = "down" if network == "outage" else self.failures.get(seed)
        return FAILURES[failure] if failure else {"content": self.contents[seed]}

    def kill_at(self, kill_point):
        """Raise Killed in place of a later rename or removal."""
        stack, counter = ExitStack(), count()

        def wrap_function(function):
            def call_or_die(*arguments, **options):
                if next(counter) == kill_point or Path(arguments[-1]).name == kill_point:
                    raise Killed
                return function(*arguments, **options)

            return call_or_die

        for name in () if kill_point is None else ("replace", "rename", "unlink"):
            stack.enter_context(patch.object(os, name, wrap_function(getattr(os, name))))
        return stack

    def read_report(self):
        report = self.output / "report.jsonl"
        return tuple(report.read_text().splitlines()) if report.exists() else None

    def read_icons(self):
        rows = read_jsonl(self.output / "report.jsonl")
        return {row["seed"]: row["icon"] and row["icon"]["sha256"] for row in rows}

    def drop_forgotten(self, report):
        return tuple(line for line in report if json.loads(line)["seed"] not in self.forgotten)

    def save_report(self):
        self.report = self.read_report()
        self.models_by_report[self.report] = self.model


class MergingMachine(PublishingMachine):
    shard_count = 2


@pytest.mark.parametrize(
    ("machine", "example_count"), [(PublishingMachine, 60), (MergingMachine, 20)]
)
def test_random_sequences_keep_the_invariants(machine, example_count):
    options = settings(
        max_examples=int(os.environ.get("MODEL_EXAMPLES", example_count)),
        stateful_step_count=12,
        phases=[Phase.generate],  # Shrinking would take many minutes.
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(machine, settings=options)
