"""A secret in a list reaches no file, log line, DNS query or request."""

import gzip

import pytest

from tests.support.images import png
from tests.support.leaks import MARKER, find_leaks
from tests.support.web import Response, link, page, redirect

ROUTES = {"*": page(link("/i.png")), "/i.png": png(128), "/robots.txt": b""}
PASSWORD = f"{MARKER}.test"  # It parses as a host name.


@pytest.fixture
def sites(web):
    return web.site(ROUTES, "a.test"), web.site(ROUTES, "b.test")


def write_list(dataset, sites, template):
    a, b = sites
    text = template.format(a=a.origin, b=b.origin, host=b.server, S=MARKER, P=PASSWORD)
    dataset.seeds.write_text(text)
    return dataset


# Each template has the expected seeds, all of which have an icon.
READABLE_LISTS = {
    "bookmarks": (
        '<!DOCTYPE NETSCAPE-Bookmark-file-1>\n<DL><DT><A HREF="{a}/feed?token={S}">1</A>\n<DT><A HREF="{a}/#access_token={S}">2</A>\n'
        '<DT><A HREF="{a}/login/confirm?code={S}">3</A>\n<DT><A HREF="{b}/app;jsessionid={S}/x?id=1">4</A>\n<DT><A HREF="{b}/?id=7">5</A></DL>',
        ["{a}/feed", "{a}/", "{a}/login/confirm", "{b}/app/x", "{b}/?id=7"],
    ),
    "opml": (
        '<opml><body><outline xmlUrl="{a}/rss?a=1&amp;API_Key={S}"/></body></opml>',
        ["{a}/rss"],
    ),
    "text": (
        "{a}/x?next=%2Fy%3Fsig%3D{S}\n{host}#{S}\n{b}/login {S}\n",
        ["{a}/x", "{host}", "{b}/login"],
    ),
    "keepass 1": (
        '"Account","Login Name","Password","Web Site","Comments"\n"A","me","x\\",{P},y","{a}/reset/{S}",""\n"B","me","{S}\\\\","{host}","\\"{P}\\""\n',
        ["{a}", "{host}"],
    ),
    "bitwarden": (
        'folder,name,notes,login_uri,login_username,login_password\n,{P},,"{a}/,{b}/{S}",me,{P}\n,SSH,,cmd://putty -pw {P} host,me,{P}\n,Note,"{P}\n{P}",,,\n,App,,"androidapp://{P},{a}/a,{P}",,\n',
        ["{a}", "{b}", "{a}"],
    ),
    "chrome, without its last column": (
        "name,url,username,password,note\nA,{a}/{S},me,{P}\n",
        ["{a}"],
    ),
    "few URLs": (
        "name,url,username,password\n{P},{a},{P},{P}\n{P},my bank,{P},{P}\n{P},my shop,{P},{P}\n",
        ["{a}"],
    ),
    "no header": ('"A","{a}/{S}","me","{S}",""\n"B","{b}/","me","{S}",""\n', ["{a}", "{b}"]),
    "no header, URL first": ("{a}/login,me,{S}\n", ["{a}"]),
    "German": ("Name;Internet;Benutzer;Kennwort\nA;{a}/{S};ich;{P}\n", ["{a}"]),
    "scanner": ("{a} [200] [{S}, Inc.]\n{b}/ [301,200] [{S} | Home]\n", ["{a}", "{b}/"]),
    "hosts file": ("127.0.0.1\tlocalhost\n0.0.0.0\t0.0.0.0 # {S}\n{a}\n", ["{a}"]),
    "wildcard": ("*.{host} {S}\n", ["{host}"]),
}


@pytest.mark.parametrize("name", READABLE_LISTS)
def test_a_list_gives_its_sites_and_no_secret(dataset, sites, name):
    template, expected = READABLE_LISTS[name]
    rows = write_list(dataset, sites, template).crawl(
        "-L", "DEBUG", "-O", f"{dataset.output}-feed.csv"
    )
    a, b = sites
    expected = [(seed.format(a=a.origin, b=b.origin, host=b.server), "ok") for seed in expected]
    assert [(row["seed"], row["status"]) for row in rows] == expected
    assert find_leaks(dataset) == []
    assert MARKER not in (dataset.directory / "out-feed.csv").read_text()


REFUSED_FILES = {
    "enpass": (
        '"Title","Field","Value","Field","Value",.........,"Note"\n"A","Username","me","Password","{S}","URL","{a}/",""\n"B","Email","e","Username","me","Password","{P}",""\n',
        "label and value pairs",
    ),
    "backslash-escaped quotes": (
        '"name","password","url"\n"A","x","{a}"\n"B","x\\",{P},y","{b}"\n',
        "line 3",
    ),
    "a quote inside a cell": (
        '"name","password","url"\n"A","x","{a}"\n"B","x\\"{P}","{b}"\n',
        "stray quote|line",
    ),
    "an unquoted comma": ("name,password,url\nA,x,{a}\nB,x,{P},{b}\n", "line 3"),
    "ragged rows without a header": (
        '"A","{a}","me","{S}",""\n"B","{b}","me","{S}",""\n"C","{P}","{S}",""\n',
        "line 3",
    ),
    "two columns of URLs": ("Note,me,{S},,\nA,me,{S},{a},{b}\n", "from 4, 5"),
    "no column of URLs": ("name,user,password\n{P},me,{P}\n", "cannot be identified"),
    "keychain": (
        'keychain: "/Users/me/login.keychain"\nversion: 256\nattributes:\n    "srvr"<blob>="a.test"\ndata:\n"{P}"\n',
        "line 1, 2, 3",
    ),
    "yaml": ("credentials:\n- name: a.test\n  password: {P}\n  url: {a}\n", "line 1, 2, 3, 4"),
    "prose": ("Dear Ann,\n\nthe password is {S}, as before.\n{P}\nSee you\n", "line 1, 3, 5"),
    "prose without spaces": ("密码是{S}\n再见\n", "line 1, 2"),
    "one entry a line": ("Bank\nAnn\nx{S}\n{a}\n", "line 1, 2, 3"),
    "an error as text": ("404: Not Found", "line 1"),
    "an error as one word": ("Forbidden", "line 1"),
    "an error page": (
        '<!DOCTYPE html><h1>502</h1><ul><li><a href="{a}/?ray={S}">Status</a></ul>',
        "no bookmarks",
    ),
}


@pytest.mark.parametrize("name", REFUSED_FILES)
def test_non_list_file_is_refused_without_quoting_its_content(web, dataset, sites, name):
    template, expected = REFUSED_FILES[name]
    line = write_list(dataset, sites, template).crawl_expecting_error("-a", "limit=1")
    assert any(option in line for option in expected.split("|")), line
    assert (web.names.queries, dataset.output.exists(), find_leaks(dataset)) == ([], False, [])


def test_the_password_column_cannot_be_chosen(dataset, sites):
    write_list(dataset, sites, "url,password\n{a},{P}\n")
    assert "cannot be identified" in dataset.crawl_expecting_error("-a", "column=2")


def test_text_late_in_a_list_is_refused_and_not_stored(web, dataset, sites):
    write_list(dataset, sites, "{a}\n" * 10_000 + "password: {S}\n" * 11_000)
    assert "line 10001, " in dataset.crawl_expecting_error()
    assert (web.names.queries, find_leaks(dataset)) == ([], [])


def test_skipped_cells_are_counted(dataset, sites):
    write_list(dataset, sites, "url,password\n{a},x\n,x\ncmd://putty -pw {S},x\n{S},x\n").crawl()
    assert "not HTTP(S) sites: 2. The first is on line 4." in dataset.log


def test_an_entry_in_another_scheme_shows_its_scheme_and_host(dataset, sites):
    rows = write_list(
        dataset,
        sites,
        "url\n{a}\n{b}\ncmd://putty -pw {S} host\njavascript:post('{S}')\nfile:///{S}\n",
    ).crawl()
    assert [(row["seed"], row["status"]) for row in rows[2:]] == [
        (seed, "invalid_seed") for seed in ("cmd://putty", "javascript:", "file://")
    ]
    assert find_leaks(dataset) == []


def test_a_login_is_sent_without_the_query(web, dataset):
    site = web.site(ROUTES)
    [row] = dataset.list(f"https://ann:pw@{site.server}/x?token={MARKER}").crawl(FAVICON_WORKERS=2)
    assert (row["seed"], find_leaks(dataset)) == (f"https://ann@{site.server}/x", [])
    assert site.requests[-1].headers["authorization"] == "Basic YW5uOnB3"


def test_a_session_in_a_redirect_is_followed_but_not_stored(web, dataset):
    home, icon = f"/home?session={MARKER}", f"/i.png;jsessionid={MARKER}"
    refresh = page(f'<meta http-equiv="refresh" content="0; url={home}">')
    dataset.list(
        web.site(ROUTES | {"/": redirect(home)}),
        web.site(ROUTES | {"/": refresh}),
        web.site({"*": redirect(home), home: Response(status=403)}),
        web.site({"/favicon.ico": redirect(home), home: png(16)}),
        web.site({"/": redirect(home), home: page(link("#") + link(icon)), icon: png(16)}),
    )
    rows = dataset.crawl()
    assert [row["status"] for row in rows] == ["ok", "ok", "blocked", "ok", "ok"]
    assert rows[0]["final_url"] == rows[0]["seed"] + "home"
    assert [name for name in find_leaks(dataset) if not name.startswith("requests")] == []


def test_signed_icon_url_keeps_its_query(web, find):
    site = web.site({"/": page(link("/i.png?token=public")), "/i.png?token=public": png(128)})
    assert find(site).display_url == f"{site.url}i.png?token=public"


def test_the_library_sanitises_its_url(web, find):
    site = web.site(ROUTES)
    result = find(f"{site.url}confirm?code={MARKER}")
    assert (result.seed, site.paths[0]) == (f"{site.url}confirm", "/confirm")


def test_an_override_and_a_partial_run_may_name_the_unsanitised_url(web, dataset, tmp_path):
    seed = f"{web.site(ROUTES).url}feed?token={MARKER}"
    (tmp_path / "pinned.png").write_bytes(png(20))
    (tmp_path / "overrides.csv").write_text(f"site,icon\n{seed},pinned.png\n")
    [row] = dataset.list(seed).crawl(
        "-a", f"only={seed}", FAVICON_OVERRIDES=tmp_path / "overrides.csv"
    )
    assert (row["icon"]["source"], find_leaks(dataset)) == ("override", [])


def test_conflicting_overrides_are_refused_without_their_token(web, dataset, tmp_path):
    url = f"{web.site(ROUTES).url}feed?token={MARKER}"
    (tmp_path / "overrides.csv").write_text(
        f"site,icon\n{url}1,https://a.test/1.png\n{url}2,https://a.test/2.png\n"
    )
    assert "a second icon" in dataset.list(url).crawl_expecting_error(
        FAVICON_OVERRIDES=tmp_path / "overrides.csv"
    )
    assert find_leaks(dataset) == []


def test_a_compressed_bookmarks_file_has_the_line_limit(dataset):
    content = f'<!DOCTYPE NETSCAPE-Bookmark-file-1>\n<DT><A HREF="https://a.test/" ICON="{MARKER * 300_000}">'
    dataset.seeds.write_bytes(gzip.compress(content.encode(), 1))
    assert "longer than the limit" in dataset.crawl_expecting_error()
    assert find_leaks(dataset) == []
