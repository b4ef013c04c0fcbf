"""Run the documented examples against a local web, and compare the reference with the source."""

import base64
import json
import re
import select
import shlex
import shutil
import subprocess
from contextlib import ExitStack, closing
from urllib.request import urlopen

import duckdb
import mmh3
import msgspec
import pytest

from faviconcrawl.core.causes import Cause, Status
from faviconcrawl.core.options import Options
from faviconcrawl.core.rows import Icon, Row
from faviconcrawl.downloader.unsupported import UNSUPPORTED_SETTINGS
from tests.support.commands import BIN, ROOT, build_setting_arguments, environment, read_jsonl, run
from tests.support.images import ico, png, sha256
from tests.support.web import LocalWeb, link, page

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
RUNNABLE_LANGUAGES = {"sh", "python", "sql"}
ICON = png(192)


def install_package(source, target):
    pip = ["python", "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation"]
    process = run(*pip, "--target", target, source, cwd=target.parent)
    assert process.returncode == 0, process.stderr
    return target


@pytest.fixture(scope="module")
def site_packages(tmp_path_factory):
    """A directory outside the checkout in which the wheel is installed."""
    directory = tmp_path_factory.mktemp("installed")
    assert run("hatchling", "build", "-t", "wheel", "-d", directory).returncode == 0
    return install_package(next(directory.glob("*.whl")), directory / "site")


@pytest.fixture(scope="module")
def example_web(tmp_path_factory):
    """The local web, its hosts for example.com, .org and .net, and a directory with their crawl."""
    directory = tmp_path_factory.mktemp("examples")
    with closing(LocalWeb(tmp_path_factory.mktemp("web"))) as web:
        header = '<header><img src="/logo.png"></header>'
        routes = {"/": page(link("/i.png") + link("/s.png"), header, "Example"), "/i.png": ICON}
        routes |= {"/s.png": png(16), "/logo.png": png(99), "/favicon.ico": ico(32)}
        sites = {
            "example.com": web.site(routes).server,
            "example.org": web.site({"/favicon.ico": ICON}).server,
            "example.net": web.site().server,
        }
        (directory / "sites.txt").write_text("\n".join([*sites.values(), "wiki.test", ""]))
        (directory / "house.png").write_bytes(png(48))
        process = run(
            "faviconcrawl", "crawl", "sites.txt", *build_setting_arguments(web), cwd=directory
        )
        assert process.returncode == 0, process.stderr
        yield web, sites, directory


class ExampleRunner:
    """Runs a page's `sh`, `python` and `sql` blocks in order, in one directory.

    A block that starts with `# name.ext` is saved as that file. Blocks that need more than the
    local web are marked `shell`, `console` or `py`, and are skipped.
    """

    def __init__(self, example_web, site_packages, directory):
        web, self.sites, template_directory = example_web
        self.directory, self.stdout = shutil.copytree(template_directory, directory), ""
        self.query_results, self._servers, self._site_packages = [], ExitStack(), site_packages
        self.server_address = "localhost:8080"
        # The preludes point the examples at the local web's resolver and certificates.
        self._shell_prelude = f"""set -euo pipefail
            faviconcrawl() {{
              case "$1" in get|crawl|merge|serve) set -- "$@" {shlex.join(map(str, build_setting_arguments(web)))};; esac
              ${{USE_EXEC:+exec}} {site_packages}/bin/faviconcrawl "$@"
            }}
            scrapy() {{
              export SCRAPY_SETTINGS_MODULE=${{SCRAPY_SETTINGS_MODULE:-faviconcrawl.settings}}
              {BIN}/scrapy "$@" {shlex.join(map(str, build_setting_arguments(web)))}
            }}\n"""
        options = {
            "dns_servers": web.names.address,
            "ca_file": str(web.ca_file),
            "local_seeds": True,
        }
        self._python_prelude = f"""import faviconcrawl.api as api; assert api.__file__.startswith({str(site_packages)!r})
api.DEFAULTS.update({options!r})\n"""
        self._scrapy_prelude = f"""from faviconcrawl.spiders.favicons import FaviconsSpider as spider
spider.custom_settings = dict(spider.custom_settings or (), FAVICON_DNS_SERVERS={web.names.address!r}, FAVICON_CA_FILE={str(web.ca_file)!r})\n"""

    def close(self):
        self._servers.close()

    def run_page(self, file):
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.execute("SET file_search_path = ?", [str(self.directory)])
            for language, code in extract_code_blocks(file):
                code = re.sub(r"example\.(com|org|net)", lambda host: self.sites[host[0]], code)
                if name := re.match(r"# (\w+\.\w+)\n", code):
                    (self.directory / name[1]).write_text(code)
                elif language == "sql":
                    self.query_results.append(database.execute(code).fetchall())
                elif language == "python":
                    prelude = self._python_prelude + (
                        self._scrapy_prelude if "scrapy" in code else ""
                    )
                    self._run_command([BIN / "python", "-c", prelude + code])
                elif language == "sh":
                    self._run_shell(code)

    def read_rows(self, output_directory):
        return read_jsonl(self.directory / output_directory / "report.jsonl")

    def read_icon_field(self, output_directory, field):
        rows = self.read_rows(output_directory)
        return [row["icon"] and row["icon"][field] for row in rows]

    def _run_shell(self, code):
        for index, part in enumerate(
            re.split(r"^(faviconcrawl serve[^#&\n]*).*\n", code, flags=re.M)
        ):
            if index % 2:
                self._start_server(part)
            elif part.strip():
                part = re.sub(r"(localhost|127\.0\.0\.1):8080", self.server_address, part)
                self._run_command(["bash", "-c", self._shell_prelude + part])

    def _start_server(self, command):
        """Start `command` in the background, overriding --host and --port to use loopback."""
        script = f"{self._shell_prelude}USE_EXEC=1 {command} --host 127.0.0.1 --port 0"
        server = self._servers.enter_context(self._start_process(["bash", "-c", script]))
        self._servers.callback(server.terminate)
        has_output = select.select([server.stdout], [], [], 60)[0]
        address = has_output and re.search(r"127\.0\.0\.1:\d+", server.stdout.readline())
        assert address, command
        self.server_address = address[0]

    def _run_command(self, command):
        process = self._start_process(command)
        stdout, stderr = process.communicate(timeout=180)
        assert process.returncode == 0, command[-1] + stderr
        self.stdout += stdout

    def _start_process(self, command):
        env = environment(PYTHONPATH=self._site_packages, XDG_CACHE_HOME=self.directory / ".cache")
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            command, cwd=self.directory, env=env, text=True, errors="replace", **pipes
        )


def extract_code_blocks(file):
    return re.findall(r"```(\w+)\n(.*?)```", file.read_text(), re.S)


def read_table(page_name, heading):
    """Return the cells of each body row of the first table under `heading`."""
    section = (DOCS / page_name).read_text().split(f"# {heading}\n", 1)[1]
    lines = re.search(r"(^\|.*\n)+", section, re.M)[0].splitlines()[2:]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def read_table_keys(page_name, heading):
    """Return the code spans in the first column of that table."""
    rows = read_table(page_name, heading)
    return [name for cells in rows for name in re.findall(r"`(.+?)`", cells[0])]


def compute_shodan_hash(data):
    return mmh3.hash(base64.encodebytes(data))


def check_choosing(runner):
    assert "/favicon.ico\n{" in runner.stdout
    assert '"source": "header_logo"' in runner.stdout
    expected_sources = ["icon", "favicon_ico", "letter", "house_icon"]
    assert runner.read_icon_field("filled", "source") == expected_sources
    assert runner.read_icon_field("pinned", "source") == ["icon", "override", None, None]


def check_dataset(runner):
    assert len(list(runner.directory.glob("public/icons/*.png"))) == 2
    assert (runner.directory / "icons.parquet").exists()
    assert "from SQLite b'\\x89PNG'" in runner.stdout
    for field in ("png", "png_light", "png_dark"):
        assert list(runner.read_icon_field("themed", field)[0]) == ["32", "64"]

    com_host, org_host = runner.sites["example.com"], runner.sites["example.org"]
    assert re.findall(r"^similar (\S+)", runner.stdout, re.M) == [com_host, org_host]
    _, search_terms, shared_files, mismatches, imitations = runner.query_results
    assert sorted(term for term, _ in search_terms) == sorted(
        f"http.favicon.hash:{compute_shodan_hash(data)}"
        for data in (ICON, png(16), png(99), ico(32))
    )
    assert shared_files == [(compute_shodan_hash(ICON), None, 2)]
    assert mismatches == [(com_host, compute_shodan_hash(ico(32)), compute_shodan_hash(ICON))]
    assert imitations == [(com_host, org_host, 0)]


def check_library(runner):
    stdout = runner.stdout
    assert re.match(r"ok Example https://\S+/i.png\npng 192 \d+ data:image/png;\n", stdout)
    assert re.findall(r"top (\d+)", stdout) == ["192", "32", "16"]
    assert f"async {sha256(ICON)}\nfinder ['ok', 'ok']\n" in stdout
    assert re.findall(r"(?:many \S+|from) (\w+)", stdout) == ["ok", "ok", "header_logo", "letter"]
    assert re.search(r"^\S+ parent ok https://\S+/i.png$", stdout, re.M)
    assert (runner.directory / "tab.png").read_bytes().startswith(b"\x89PNG")


def check_lists(runner):
    assert [(row["rank"], row["status"]) for row in runner.read_rows("trial")] == [(1, "ok")]


def check_nightly(runner):
    expected_seeds = [runner.sites["example.com"], runner.sites["example.net"], "wiki.test"]
    for output_directory in ("output", "merged"):
        assert [row["seed"] for row in runner.read_rows(output_directory)] == expected_seeds
        assert runner.read_icon_field(output_directory, "sha256") == [sha256(ICON), None, None]
    history = (runner.directory / "output/history.jsonl").read_text()
    assert '"source":"override"' in history
    assert runner.sites["example.org"] not in history


def check_output(runner):
    assert list(runner.read_icon_field("icons", "png")[0]) == ["32", "64"]
    summary = json.loads((runner.directory / "icons/summary.json").read_text())
    assert sorted(read_table_keys("output.md", "`summary.json`")) == sorted(summary)


def check_safety(runner):
    assert runner.read_icon_field("intranet", "sha256") == [sha256(ICON)] * 2 + [None] * 2


def check_scrapy(runner):
    assert runner.read_icon_field("from-script", "sha256") == [sha256(ICON)] * 2


def check_service(runner):
    url = f"http://{runner.server_address}/icon?url={runner.sites['example.com']}"
    with urlopen(url, timeout=60) as response:
        assert response.headers["X-Favicon"] == "hit"
        assert response.read().startswith(b"\x89PNG")


def check_settings(runner):
    for text in ("/i.png\n{", "valid, but smaller", "\ndata:image/png;base64,", '"why": "best"'):
        assert text in runner.stdout
    assert (runner.directory / "icon.png").read_bytes() == ICON
    assert len((runner.directory / "rows.csv").read_text().splitlines()) == 5
    assert runner.read_icon_field("icons", "data_uri")[0].startswith("data:image/png;base64,")
    assert list(runner.read_icon_field("output", "png")[0]) == ["32", "64"]


CHECKS_BY_PAGE = {
    "choosing.md": check_choosing,
    "dataset.md": check_dataset,
    "library.md": check_library,
    "lists.md": check_lists,
    "nightly.md": check_nightly,
    "output.md": check_output,
    "safety.md": check_safety,
    "scrapy.md": check_scrapy,
    "service.md": check_service,
    "settings.md": check_settings,
}


@pytest.mark.parametrize("page_name", CHECKS_BY_PAGE)
def test_examples_give_the_expected_results(example_web, site_packages, tmp_path, page_name):
    with closing(ExampleRunner(example_web, site_packages, tmp_path / "examples")) as runner:
        runner.run_page(DOCS / page_name)
        CHECKS_BY_PAGE[page_name](runner)


def test_exactly_the_pages_with_runnable_examples_have_a_check():
    page_names = {
        file.name for file in PAGES if RUNNABLE_LANGUAGES & dict(extract_code_blocks(file)).keys()
    }
    assert page_names == CHECKS_BY_PAGE.keys()


def test_example_row_has_exactly_the_fields_of_a_row():
    blocks = extract_code_blocks(DOCS / "output.md")
    [text] = [code for language, code in blocks if language == "json"]
    example = json.loads(text)
    assert tuple(example) == Row.__struct_fields__
    assert tuple(example["icon"]) == Icon.__struct_fields__
    # The round trip also validates the types, and detects unknown fields in `candidates`.
    assert msgspec.to_builtins(msgspec.convert(example, Row)) == example


@pytest.mark.parametrize(
    ("heading", "expected_keys"),
    [
        ("Row fields", Row.__struct_fields__),
        ("Icon fields", Icon.__struct_fields__),
        ("Statuses", Status),
    ],
)
def test_output_table_matches_the_source(heading, expected_keys):
    assert sorted(read_table_keys("output.md", heading)) == sorted(expected_keys)


def test_cause_table_matches_the_enum():
    """The order is compared too, because it is the documented precedence."""
    # A row with Cause.UNKNOWN keeps the status that an earlier release stored.
    expected_rows = [
        [f"`{cause}`", "any but `ok`" if cause is Cause.UNKNOWN else f"`{cause.status}`"]
        for cause in Cause
    ]
    assert [cells[:2] for cells in read_table("output.md", "Causes")] == expected_rows


def test_unsupported_settings_table_matches_the_source():
    # AWS_* is rejected only if the list or the output is an s3:// URL.
    expected_patterns = [*" ".join(UNSUPPORTED_SETTINGS).split(), "AWS_*", "s3://"]
    assert sorted(read_table_keys("scrapy.md", "Unsupported settings")) == sorted(expected_patterns)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_git_url_installs_the_same_files_as_the_wheel(site_packages, tmp_path):
    clone = tmp_path / "clone"
    shutil.copytree(ROOT / "faviconcrawl", clone / "faviconcrawl")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    for command in ("init", "add .", "-c user.name=test -c user.email=test@test commit -m test"):
        subprocess.run(["git", *command.split()], cwd=clone, check=True, capture_output=True)
    git_site_packages = install_package(f"git+{clone.as_uri()}", tmp_path / "site")

    def read_package_files(directory):
        files = (file for file in directory.glob("faviconcrawl/**/*.*") if file.suffix != ".pyc")
        return {file.relative_to(directory): file.read_bytes() for file in files}

    assert read_package_files(git_site_packages) == read_package_files(site_packages)
    assert (git_site_packages / "bin/faviconcrawl").exists()


def test_documented_settings_match_the_options():
    documented = set(re.findall(r"\bFAVICON_\w+", "".join(file.read_text() for file in PAGES)))
    defined = {name for name in Options.get_setting_names().values() if name.startswith("FAVICON_")}
    assert documented == defined | {"FAVICON_CREDENTIALS_JSON"}


@pytest.mark.parametrize("file", PAGES, ids=lambda file: file.name)
def test_relative_links_resolve(file):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", file.read_text()):
        target = file.parent / path if path else file
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
