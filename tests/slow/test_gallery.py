"""Test index.html, opened from disk in headless Chromium and Firefox."""

import base64
import hashlib
import re
import shutil
from contextlib import ExitStack, closing
from io import BytesIO
from types import SimpleNamespace

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support import browsers
from tests.support.commands import Dataset, run
from tests.support.images import png, svg
from tests.support.web import LocalWeb, Response, link, page, redirect

XSS_PAYLOAD = '</script><img src=x onerror="document.title=1">'
# Invalid seeds are cheap to crawl, and extend the rows into a second block.
PADDING_SEED_COUNT = 4100
SHARED_ICON_COUNT = 50
THEMED_SVG = svg(
    "<style>rect{fill:#000}@media(prefers-color-scheme:dark){rect{fill:#fff}}</style>"
    '<rect x="8" y="8" width="48" height="48"/>'
)
BLACK_SVG = svg('<circle cx="32" cy="32" r="20"/>')
MOBILE_OPTIONS = {"viewport": {"width": 390, "height": 760}, "has_touch": True}
CARD_SELECTOR = "#results > a"
CARD_TITLE_SELECTOR = "#results > a b"


@pytest.fixture(scope="module")
def second_run(tmp_path_factory):
    """Crawl a small web twice, so that the second run has a row for each tested scenario."""
    directory = tmp_path_factory.mktemp("gallery")
    with closing(LocalWeb(directory)) as web:
        add_site = lambda host, routes: web.site(routes, host, tls=False)
        make_routes = lambda data, title="A site": {"/": page(title=title), "/favicon.ico": data}
        redirect_target = add_site("new-name.test", make_routes(png(33)))
        sites = {
            "changed": add_site(
                "changed.test",
                {
                    "/": page(
                        link("/gone.png", sizes="192x192") + link("/favicon.ico") + link("/s.png")
                    ),
                    "/favicon.ico": png(20),
                    "/s.png": png(16, color="red"),
                },
            ),
            "stale": add_site("stale.test", make_routes(png(24))),
            "lost": add_site("lost.test", {"/": page()}),
            "themed": add_site("themed.test", {"/": page(link("/t.svg")), "/t.svg": THEMED_SVG}),
            "black": add_site("black.test", {"/": page(link("/b.svg")), "/b.svg": BLACK_SVG}),
            "labelled": add_site("router.test", make_routes(png(28), "An Icon Shop")),
            "host_superstring": add_site("my-router.test", make_routes(png(29))),
            "xss": add_site("xss.test", make_routes(png(30), XSS_PAYLOAD.replace("<", "&lt;"))),
            "redirected": add_site("old-name.test", {"/": redirect(redirect_target.url)}),
            "unicode": add_site("xn--bcher-kva.test", make_routes(png(31))),
            "removed": add_site("removed.test", make_routes(png(27))),
        }
        seeds = {name: site.url for name, site in sites.items()}
        seeds["unicode"] = seeds["unicode"].replace("xn--bcher-kva", "bücher")
        shared_icon_seeds = [
            add_site(f"twin{n}{suffix}.test", make_routes(png(16, color=(n, 90, 200)))).url
            for n in range(SHARED_ICON_COUNT)
            for suffix in ("abc" if n == 7 else "ab")
        ]
        extra_seeds = [
            *shared_icon_seeds,
            *(f"[{n}" for n in range(PADDING_SEED_COUNT)),
            "gone.test",
            f"http://{XSS_PAYLOAD}",
        ]
        # Add as many valid seeds, because a list of mostly invalid entries is rejected.
        extra_seeds += [add_site("repeated.test", make_routes(png(34))).url] * PADDING_SEED_COUNT
        (directory / "labels.csv").write_text(f"{hashlib.md5(png(28)).hexdigest()},Acme router\n")
        dataset = Dataset(web, directory)
        # A crawled icon takes days to become `lost`, but removing an override takes one run.
        (directory / "pinned.png").write_bytes(png(26))
        (directory / "overrides.csv").write_text(f"{seeds['lost']},pinned.png\n")
        dataset.list(*seeds.values(), *extra_seeds).crawl(
            FAVICON_FINGERPRINTS=directory / "labels.csv",
            FAVICON_OVERRIDES=directory / "overrides.csv",
        )
        sites["changed"].routes["/favicon.ico"] = png(40)
        sites["stale"].routes = {"*": Response(status=403)}
        remaining_seeds = [seed for name, seed in seeds.items() if name != "removed"]
        rows = dataset.list(*remaining_seeds, *extra_seeds).crawl(
            FAVICON_FINGERPRINTS=directory / "labels.csv"
        )
    return SimpleNamespace(
        **seeds,
        port=sites["changed"].port,
        rows=rows,
        rows_by_seed={row["seed"]: row for row in rows},
        output=dataset.output,
        url=(dataset.output / "index.html").as_uri(),
    )


@pytest.fixture(scope="module")
def browser():
    with browsers.chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def browser_context(browser):
    """Share one context: creating it takes longer than most tests, and the page stores no data."""
    browser_context = browser.new_context()
    browser_context.new_page()  # Otherwise the window would close with each test's last tab.
    return browser_context


@pytest.fixture
def open_tab(browser, browser_context):
    with ExitStack() as tabs:

        def open_tab(url, **options):
            parent = browser if options else browser_context
            tab = tabs.enter_context(browsers.open_monitored_tab(parent, "file:", **options))
            tab.goto(url)
            return tab

        yield open_tab


@pytest.fixture
def tab(open_tab, second_run):
    return open_tab(second_run.url)


def select_facet(tab, name, value):
    """Click a facet value and assert that the result count equals the count on its button."""
    button = tab.locator(f"#filters button[name={name}][value='{value}']")
    expect(tab.locator("#results")).to_have_attribute("aria-busy", "false")
    expected_count = button.locator("span").last.inner_text()
    button.click()
    expect(tab.locator("#total")).to_have_text(re.compile(f"^{expected_count} seeds?$"))


def get_image_widths(tab, selector):
    decode = "image => image.decode().then(() => image.naturalWidth)"
    images = tab.locator(f"{selector} img")
    return images.evaluate_all(f"images => Promise.all(images.map({decode}))")


def get_center_luminance(screenshot):
    image = Image.open(BytesIO(screenshot)).convert("L")
    return image.getpixel((image.width // 2, image.height // 2))


def test_demo_gallery_lists_and_filters_its_seeds(open_tab, tmp_path):
    result = run("python", "-m", "tests.demo", tmp_path / "demo")
    assert result.returncode == 0, result.stderr
    assert "Open the gallery: file://" in result.stdout
    tab = open_tab((tmp_path / "demo/index.html").as_uri())
    expect(tab.locator("h1")).to_have_text("17 icons for 24 seeds")
    expect(tab.locator(CARD_SELECTOR)).to_have_count(24)
    assert len(get_image_widths(tab, "#results")) == 17
    select_facet(tab, "format", "svg")
    expect(tab.locator(CARD_TITLE_SELECTOR)).to_contain_text(
        ["atlas.test", "energy.test", "health.test"]
    )
    tab.click("text=Clear all")
    tab.click("text=Changes")
    expect(tab.locator("#total")).to_have_text("No earlier run to compare with")


def test_card_opens_site_dialog(tab, second_run):
    tab.fill("#search", "changed.test")
    expect(tab.locator(CARD_TITLE_SELECTOR)).to_have_text([second_run.changed])
    assert not [url for url in tab.requests if "details" in url]
    tab.click(CARD_SELECTOR)
    dialog = tab.locator("dialog")
    for background in ("light", "dark"):
        images = dialog.locator(f"figure.{background} img")
        expect(images).to_have_count(4)
        assert [image.bounding_box()["width"] for image in images.all()] == [16, 32, 64, 128]
        assert get_image_widths(tab, f"dialog figure.{background}") == [40] * 4
    row = second_run.rows_by_seed[second_run.changed]
    expect(dialog.locator(f"dd a[href='{row['icon']['url']}']")).to_be_visible()
    assert len(row["candidates"]) > 1
    expected_outcomes = [
        c["outcome"].replace("valid", "valid, but smaller") for c in row["candidates"]
    ]
    assert "valid, but smaller" in expected_outcomes
    expect(dialog.locator("#candidates b")).to_have_text(expected_outcomes)
    expect(dialog.locator("#candidates small")).to_have_text([c["url"] for c in row["candidates"]])
    expect(dialog.locator("#history li").first).to_contain_text("changed")
    assert get_image_widths(tab, "#history li:first-child") == [20, 40]

    tab.keyboard.press("Escape")
    expect(dialog).to_be_hidden()
    expect(tab.locator(CARD_SELECTOR)).to_be_focused()
    for search, expected_text in [("Shop", "LabelAcme router"), ("gone.test", "does not resolve")]:
        tab.fill("#search", search)
        tab.click(CARD_SELECTOR)
        expect(dialog).to_contain_text(expected_text)
        tab.click("#close-dialog")
        expect(dialog).to_be_hidden()


def test_url_fragment_restores_state(tab, open_tab, second_run):
    tab.click("text=Failures")
    select_facet(tab, "status", "invalid_seed")
    tab.locator("#search").press_sequentially("[409")
    tab.click("#toggle-background")
    expected_titles = ["[409", *(f"[409{n}" for n in range(10))]
    tab.click(f"{CARD_SELECTOR}:has-text('[4099')")
    shared_link_tab = open_tab(tab.url)
    tab.reload()
    for current_tab in (tab, shared_link_tab):
        expect(current_tab.locator("dialog")).to_contain_text("invalid_seed")
        expect(current_tab.locator("dialog h2")).to_have_text("[4099")
        current_tab.click("#close-dialog")
        expect(current_tab.locator("dialog")).to_be_hidden()
        expect(current_tab.locator(CARD_TITLE_SELECTOR)).to_have_text(expected_titles)
        expect(current_tab.locator("#search")).to_have_value("[409")
        expect(current_tab.locator("nav [aria-pressed=true]")).to_have_text(
            ["Failures", "Dark background"]
        )

    tab.go_back()  # Undo the background toggle.
    tab.go_back()  # Undo all keystrokes of the search.
    expect(tab.locator("#search")).to_have_value("")
    expect(tab.locator("#total")).to_have_text(f"{PADDING_SEED_COUNT + 1:,} seeds")
    tab.go_back()
    tab.go_back()
    expect(tab.locator("#total")).to_have_text(f"{len(second_run.rows):,} seeds")

    shared_link_tab.goto(f"{second_run.url}#view=constructor&site=elsewhere.test&q=%(")
    expect(shared_link_tab.locator("dialog")).to_contain_text("Seed not found in this run.")


def test_search_matches_only_seeds_titles_and_causes(tab, second_run):
    hash_prefix = second_run.rows_by_seed[second_run.changed]["icon"]["sha256"][:12]
    for search, expected_seeds in {
        "482": [row["seed"] for row in second_run.rows if "482" in row["seed"]],
        hash_prefix: [],
        "icon": [second_run.stale, second_run.lost, second_run.labelled],
        "ICON shop": [second_run.labelled],
        "icons/": [],
        "dns_error": ["gone.test"],
        "onerror": [second_run.xss, f"http://{XSS_PAYLOAD}"],
    }.items():
        tab.fill("#search", search)
        expect(tab.locator("#results")).to_have_attribute("aria-busy", "false")
        expect(tab.locator(CARD_TITLE_SELECTOR)).to_have_text(expected_seeds[:240])
    tab.click(CARD_SELECTOR)
    expect(tab.locator("dialog")).to_contain_text(XSS_PAYLOAD)
    assert tab.title() == "faviconcrawl gallery"


def test_search_by_url_matches_site(tab, second_run):
    for search, seed in [
        ("https://router.test/", second_run.labelled),
        ("https://gone.test/", "gone.test"),
        ("www.router.test", second_run.labelled),
        (" WWW.GONE.TEST ", "gone.test"),
        (f"https://www.router.test:{second_run.port}/a/page?b=c#d", second_run.labelled),
        ("https://new-name.test/", second_run.redirected),
        ("https://xn--bcher-kva.test/", second_run.unicode),
        ("https://gone.te", "gone.test"),
        ("https://www.Bücher.test/", second_run.unicode),
    ]:
        tab.fill("#search", search)
        expect(tab.locator(CARD_TITLE_SELECTOR)).to_have_text([seed])
    tab.fill("#search", "https://gone.te/")
    expect(tab.locator("#total")).to_have_text("Nothing matches")


def test_facet_count_equals_result_count(tab, second_run):
    select_facet(tab, "change", "stale")
    expect(tab.locator(CARD_TITLE_SELECTOR)).to_have_text([second_run.stale])
    select_facet(tab, "change", "same")
    expect(tab.locator("#total")).to_have_text(f"{len(second_run.rows) - 3:,} seeds")
    select_facet(tab, "change", "removed")
    expect(tab.locator(CARD_TITLE_SELECTOR)).to_have_text([second_run.removed])
    tab.click("text=Clear all")
    tab.click("text=Failures")
    tab.fill("#search", "router")
    select_facet(tab, "status", "ok")
    expect(tab.locator(CARD_TITLE_SELECTOR)).to_have_text(
        [second_run.labelled, second_run.host_superstring]
    )


def test_active_filters_are_shown_and_can_be_cleared(tab, second_run):
    tab.click("text=Most shared")
    expect(tab.locator("#total")).to_have_text(f"{SHARED_ICON_COUNT} shared icons")
    expect(tab.locator(CARD_TITLE_SELECTOR)).to_have_text(
        ["3 domains"] + ["2 domains"] * (SHARED_ICON_COUNT - 1)
    )
    tab.click("text=3 domains")
    expect(tab.locator(CARD_TITLE_SELECTOR)).to_contain_text(["twin7a", "twin7b", "twin7c"])
    expect(tab.locator("#total")).to_have_text("3 seeds")
    tab.click("text=Failures")
    expect(tab.locator("#total")).to_have_text("Nothing matches")
    tab.click("#active-filters button[name=icon]")
    failure_count = sum(row["status"] != "ok" for row in second_run.rows)
    expect(tab.locator("#total")).to_have_text(f"{failure_count:,} seeds")


def test_filters_by_label_and_legibility(tab, second_run):
    select_facet(tab, "label", "Acme router")
    expect(tab.locator(CARD_TITLE_SELECTOR)).to_have_text([second_run.labelled])
    tab.click("text=Clear all")
    select_facet(tab, "legible", "light only")
    seeds = [
        r["seed"] for r in second_run.rows if r["icon"] and r["icon"]["legible_on"] == ["light"]
    ]
    assert second_run.black in seeds
    expect(tab.locator(CARD_TITLE_SELECTOR)).to_have_text(seeds)


@pytest.mark.parametrize("system_theme", ["light", "dark"])
def test_svg_theme_follows_background_not_system_theme(open_tab, second_run, system_theme):
    tab = open_tab(f"{second_run.url}#q=themed", color_scheme=system_theme)

    def measure_luminance(selector):
        image = tab.locator(f"{selector} img").last
        image.evaluate("image => image.decode()")
        return get_center_luminance(image.screenshot())

    assert measure_luminance("#results") == 0
    tab.click("#toggle-background")
    assert measure_luminance("#results") == 255
    tab.click(CARD_SELECTOR)
    assert (measure_luminance("figure.light"), measure_luminance("figure.dark")) == (0, 255)


def test_mobile_layout_fits_viewport(open_tab, second_run):
    tab = open_tab(second_run.url, **MOBILE_OPTIONS)
    expect(tab.locator(CARD_SELECTOR).first).to_be_in_viewport(ratio=1)
    tab.tap("text=Failures")
    assert tab.locator(CARD_TITLE_SELECTOR).first.bounding_box()["width"] > 300
    tab.tap("#toggle-filters")
    tab.tap("#filters button[value='light only']")
    expect(tab.locator(CARD_SELECTOR).first).to_be_in_viewport(ratio=1)
    is_clipped = (
        "node => node.scrollWidth > node.clientWidth || node.scrollHeight > node.clientHeight"
    )
    assert not tab.locator(CARD_TITLE_SELECTOR).evaluate_all(f"nodes => nodes.some({is_clipped})")
    assert tab.evaluate("document.documentElement.scrollWidth") == 390
    tab.tap(CARD_SELECTOR)
    expect(tab.locator("#candidates")).to_be_visible()
    assert tab.locator("dialog").evaluate("dialog => dialog.scrollWidth <= dialog.clientWidth")


def test_pagination_shows_total_and_preserves_focus(tab, second_run):
    show_more_button = tab.locator("#show-more")
    expect(tab.locator("#card-count")).to_have_text(f"240 of {len(second_run.rows):,}")
    assert not [url for url in tab.requests if url.endswith("-1.js")]
    show_more_button.press("Enter")
    expect(tab.locator(CARD_SELECTOR)).to_have_count(480)
    expect(show_more_button).to_be_focused()

    tab.fill("#search", "[3 0")
    match_count = sum(
        row["seed"].startswith("[3") and "0" in row["seed"] for row in second_run.rows
    )
    expect(tab.locator("#card-count")).to_have_text(f"240 of {match_count}")
    show_more_button.press("Enter")
    expect(show_more_button).to_be_hidden()
    expect(tab.locator(CARD_SELECTOR).nth(240)).to_be_focused()


def test_changes_view_shows_both_icons_and_cause(tab, second_run):
    tab.click("text=Changes")
    expect(tab.locator(CARD_TITLE_SELECTOR)).to_have_text(
        [second_run.changed, second_run.stale, second_run.lost, second_run.removed]
    )
    causes = [
        f"{name}: {second_run.rows_by_seed[getattr(second_run, name)]['detail']}"
        for name in ("stale", "lost")
    ]
    expect(tab.locator(f"{CARD_SELECTOR} small")).to_contain_text(["changed", *causes, "removed"])
    assert get_image_widths(tab, "#results") == [20, 40, 24, 24, 26, 27]


def test_missing_block_files_show_error(open_tab, second_run, tmp_path):
    shutil.copy(second_run.output / "index.html", tmp_path)
    tab = open_tab((tmp_path / "index.html").as_uri())
    expect(tab.locator("#total")).to_contain_text(
        "keep gallery/ in the same directory as this page"
    )


def test_main_flows_work_in_firefox(second_run, tmp_path):
    with browsers.launch_firefox(tmp_path, **{"ui.systemUsesDarkTheme": 1}) as tab:
        tab.open_url(second_run.url)
        tab.wait_for_texts("#card-count", [f"240 of {len(second_run.rows):,}"])
        tab.click_element("#filters button[value=svg]")
        tab.wait_for_texts(CARD_TITLE_SELECTOR, [second_run.themed, second_run.black])
        tab.click_element("#search")
        tab.send_keys("www.themed.test")
        tab.wait_for_texts(CARD_TITLE_SELECTOR, [second_run.themed])
        tab.click_element(CARD_SELECTOR)
        tab.reload_page()
        outcomes = [
            candidate["outcome"]
            for candidate in second_run.rows_by_seed[second_run.themed]["candidates"]
        ]
        tab.wait_for_texts("#candidates b", outcomes)
        tab.evaluate_json("Promise.all([...document.images].map(image => image.decode()))")
        images = (f"figure.{background} img:last-of-type" for background in ("light", "dark"))
        luminances = [
            get_center_luminance(base64.b64decode(tab.capture_screenshot(image)))
            for image in images
        ]
        assert luminances == [0, 255]
        tab.go_back()
        tab.wait_for_texts("dialog[open]", [])
        tab.go_back()
        tab.wait_for_texts(CARD_TITLE_SELECTOR, [second_run.themed, second_run.black])
        tab.click_element("#clear-filters")
        tab.click_element("[data-view=shared]")
        tab.wait_for_texts("#total", [f"{SHARED_ICON_COUNT} shared icons"])
