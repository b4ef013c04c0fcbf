"""Seed lists and override files in the formats that users save them in."""

# ruff: noqa: RUF001

import csv
import gzip
import io
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from faviconcrawl.core.errors import InputError
from faviconcrawl.seeds.overrides import read_overrides
from faviconcrawl.seeds.reader import SeedReader
from tests.support.images import png

SITES = ["a.test", "bücher.test"]
RANKED, UNRANKED = list(zip(SITES, [1, 2], strict=True)), [(site, None) for site in SITES]


@pytest.fixture(scope="module")
def read_seeds(tmp_path_factory):
    path = tmp_path_factory.mktemp("lists") / "list"

    def read_seeds(content, column=None, encoding=None):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(SeedReader(str(path), column, encoding))

    return read_seeds


def build_zip(**members):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


LISTS = {
    "plain": ("# mine, all of them\n\n a.test  # first\n\nbücher.test", UNRANKED),
    "a long licence above": ("# terms\n" * 3000 + "a.test\nbücher.test", UNRANKED),
    "quoted": ('"a.test"\n"bücher.test"\n', UNRANKED),
    "trailing separators": ("a.test;\nbücher.test;\n;\n", UNRANKED),
    "radar": ("domain\na.test\nbücher.test\n", UNRANKED),
    "one column under a title": ("My sites\n\nURL\na.test\nbücher.test\n", UNRANKED),
    "powershell csv": (
        '#TYPE System.Object\n"Name","Url"\n"A","a.test"\n"B","bücher.test"\n',
        UNRANKED,
    ),
    "powershell table": ("\nUrl\n---\na.test     \nbücher.test\n\n", UNRANKED),
    "password manager": (
        "name,url,username,password\nx.test,a.test,me@x.test,p.w\ny.test,bücher.test,,\n",
        UNRANKED,
    ),
    "unknown header": ("Firma;Internet\nA GmbH;a.test\nB AG;bücher.test\n", UNRANKED),
    "notes on several lines": ('url,note\na.test,"one,\ntwo"\nbücher.test,\n', UNRANKED),
    "pasted from a chat": ("```csv\n1,a.test\n2,bücher.test\n```\n", RANKED),
    "exponents and a total": ("url,rank\na.test,1e+00\nbücher.test,2.0E0\nTotal,3\n", RANKED),
    "tranco": ("1,a.test\n2,bücher.test\n", RANKED),
    "tabs": ("1\ta.test\n2\tbücher.test\n", RANKED),
    "spaces": ("1 a.test\n2  bücher.test\n", RANKED),
    "majestic": (
        "GlobalRank,TldRank,Domain,TLD,IDN_Domain\n1,7,a.test,co.uk,a.test\n2,8,bücher.test,co.uk,b.test\n",
        RANKED,
    ),
    "crux": ("origin,rank\na.test,1\nbücher.test,2\n", RANKED),
    "radar ranking": ("rank,domain,categories\n1,a.test,News;Sport\n2,bücher.test,\n", RANKED),
    "spreadsheet": (
        "Our sites, 2027;;\n;;\nRANK;Name;Website\n1;A, Inc.;a.test\n;;\n2,0;B;bücher.test\n",
        RANKED,
    ),
    "a title and no header": ("Top sites\n1,a.test\n2,bücher.test\n", RANKED),
    "excel's sep line": ("sep=;\n#;Domain\n1;a.test\n2;bücher.test\n", RANKED),
    "bookmarks": (
        '<!DOCTYPE NETSCAPE-Bookmark-file-1>\n<DL><DT><H3>F</H3><DL><DT><A HREF="a.test" ICON="data:,">A</A></DL>\n<DT><A HREF="bücher.test">B</A>',
        UNRANKED,
    ),
    "opml": (
        '<?xml version="1.0"?><opml><body><outline text="R&D">\n<outline htmlUrl="a.test" xmlUrl="f.test"/><outline xmlUrl="bücher.test"/></outline></body></opml>',
        UNRANKED,
    ),
}
ENCODERS = {
    "utf-8": str.encode,
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16, big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "zip": lambda text: build_zip(**{"top.csv": text, "__MACOSX/._top.csv": "x"}),
}


@pytest.mark.parametrize("name", LISTS)
def test_list_is_read_in_every_encoding_and_archive(read_seeds, name):
    text, expected = LISTS[name]
    assert {
        encoder_name: read_seeds(encode(text)) for encoder_name, encode in ENCODERS.items()
    } == dict.fromkeys(ENCODERS, expected)
    assert read_seeds(text.replace("\n", "\r\n").encode("cp1252"), encoding="cp1252") == expected


@pytest.mark.parametrize(
    "lines",
    [
        ["https://a.test/x,y", "b.test"],
        ["https://a.test/?q=1;2"],
        ["wiki", "nas:8080", "site", "a.test"],
        ["not a site", "a.test", "b.test,c.test", "d.test"],
        ["https://a.test/#/route", "10.0.0.1", "::1"],
    ],
)
def test_a_plain_list_is_not_mistaken_for_a_table(read_seeds, lines):
    assert [seed for seed, _ in read_seeds("\n".join(lines))] == lines


DECORATED_LINES = {
    "https://a.test [200] [Shop, Inc. | Home]": ["https://a.test"],
    "https://a.test/shop [301,200] [nginx]": ["https://a.test/shop"],
    "a.test [A] [192.0.2.1]": ["a.test"],
    "a.test. 300 IN A 192.0.2.1": ["a.test."],
    "a.test 192.0.2.1": ["a.test"],
    "a.test - our shop": ["a.test"],
    "a.test: our shop": ["a.test"],
    "10.0.0.5 Office Printer": ["10.0.0.5"],
    "0.0.0.0 a.test": ["a.test"],
    "127.0.0.1\ta.test  www.a.test # ads": ["a.test", "www.a.test"],
    "192.168.100.200 nas": ["nas"],
    ":: a.test": ["a.test"],
    "::1 localhost ip6-localhost": [],
    "fe80::1%lo0 localhost": [],
    "*.a.test": ["a.test"],
    ".a.test": ["a.test"],
    "https://*.a.test/": ["https://a.test/"],
    "||a.test^$third-party": ["a.test"],
    "address=/a.test/0.0.0.0": ["a.test"],
    "hxxps://a[.]test/x": ["https://a.test/x"],
    "- a.test": ["a.test"],
    "[+] a.test": ["a.test"],
    "* [Shop](https://a.test/) is ours": ["https://a.test/"],
    "<https://a.test/>": ["https://a.test/"],
    "10.0.0.5 admin hunter2": ["admin"],
    "https://a.test ann.smith pass.word": ["https://a.test"],
    "a.test b.test": ["a.test", "b.test"],
}


@pytest.mark.parametrize("line", DECORATED_LINES)
def test_sites_are_extracted_from_tool_output(read_seeds, line):
    expected = DECORATED_LINES[line]
    assert [seed for seed, _ in read_seeds(f"{line}\n" * 5)] == expected * 5
    assert [seed for seed, _ in read_seeds(f"x.test\ny.test\n{line}\n")] == [
        "x.test",
        "y.test",
        *expected,
    ]


def test_cell_keeps_spaces_and_yields_each_url(read_seeds):
    text = 'rank,url\n1,https://a.test/My Page\n2,"https://a.test/,https://b.test/"\n3,\n'
    assert read_seeds(text) == [
        ("https://a.test/My Page", 1),
        ("https://a.test/", 2),
        ("https://b.test/", 2),
        ("", 3),
    ]


@given(
    passwords=st.lists(st.text('ab.,;"\\ \n', max_size=8), min_size=1, max_size=4),
    url_index=st.integers(0, 2),
    dialect=st.sampled_from(
        [{}, {"quoting": csv.QUOTE_ALL, "doublequote": False, "escapechar": "\\"}]
    ),
)
def test_password_table_yields_origins_or_is_rejected(read_seeds, passwords, url_index, dialect):
    rows = [["name", "password"], *(["Bank", password] for password in passwords)]
    origins = [f"https://site{number}.test" for number in range(len(passwords))]
    for row, url in zip(rows, ["url", *(f"{origin}/login" for origin in origins)], strict=True):
        row.insert(url_index, url)
    csv.writer(out := io.StringIO(), **dialect).writerows(rows)
    try:
        assert [seed for seed, _ in read_seeds(out.getvalue())] == origins
    except InputError:
        assert dialect  # Standard quoting is always read.


def test_non_ascii_host_late_in_a_list_is_decoded(read_seeds):
    assert read_seeds("a.test\n" * 200_000 + "bücher.test")[-1] == UNRANKED[1]


CODE_PAGES = [
    ("cp1251", "пример.рф"),
    ("cp1251", "ПОЧТА.РФ ДОМ.РФ"),
    ("cp1251", "дом.рф мвд.рф"),
    ("cp1251", "пример.test почта.test"),
    ("cp1251", "київ.ua книги.ua пошта.ua"),
    ("cp1252", "bücher.de café.fr españa.es"),
    *(("cp1252", name) for name in ("bücher.de", "año.es", "køb.dk", "città.it", "straße.de")),
    ("cp1250", "łódź.pl žluťoučký.cz"),
    ("cp1255", "דוגמה.ישראל"),
    ("cp1253", "παράδειγμα.gr ελλάδα.gr"),
    ("cp1256", "موقع.مصر"),
    ("cp932", "日本語.jp お名前.com 総務省.jp"),
    ("cp874", "ตัวอย่าง.ไทย"),
    ("gbk", "例子.中国 北京大学.cn"),
    ("cp950", "中華電信.台灣 範例.tw"),
    ("cp949", "청와대.한국"),
]


@pytest.mark.parametrize(("encoding", "names"), CODE_PAGES)
def test_code_page_is_decoded_only_with_the_encoding_argument(read_seeds, encoding, names):
    sites = [f"site{n}.example" for n in range(500)] + names.split()
    text = "rank;domain\r\n" + "".join(f"{n};{site}\r\n" for n, site in enumerate(sites, 1))
    assert read_seeds(text.encode(encoding), encoding=encoding) == [
        (site, n) for n, site in enumerate(sites, 1)
    ]
    with pytest.raises(InputError, match=r"Line 502 .* not UTF-8.*-a encoding="):
        read_seeds(text.encode(encoding))


def test_a_code_page_outside_the_sites_needs_no_argument(read_seeds):
    assert read_seeds("name;url\nBücher;a.test\n".encode("cp1252")) == [("a.test", None)]


def test_a_byte_order_mark_overrides_the_encoding_argument(read_seeds):
    assert read_seeds("bücher.test".encode("utf-16"), encoding="cp1252") == [UNRANKED[1]]


@given(
    st.lists(st.text(st.characters(min_codepoint=128, categories=["L"]), min_size=1), min_size=1)
)
def test_utf_8_is_the_default(read_seeds, words):
    sites = [f"https://a.test/{word}" for word in words]
    assert [seed for seed, _ in read_seeds("\n".join(sites))] == sites


@pytest.mark.parametrize("text", ["1\n2\n3\n", "rank\n1\n2\n", "1,\n2,\n", "1.0\n2.0\n"])
def test_list_of_only_ranks_is_rejected(read_seeds, text):
    with pytest.raises(InputError, match="where its sites should be"):
        read_seeds(text)


def test_addresses_and_a_stray_number_are_not_ranks(read_seeds):
    for lines in (["192.168.100.200", "192.168.100.201"], ["a.test", "7"], ["7", "a.test"]):
        assert [seed for seed, _ in read_seeds("\n".join(lines))] == lines


def test_overrides_may_have_notes_on_several_lines(tmp_path):
    file = tmp_path / "overrides.csv"
    file.write_bytes('site,icon,note\nпример.рф,a.png,"one\ntwo"\n# "\nb.test,b.png,\n'.encode())
    assert list(read_overrides(file)) == [(2, "пример.рф", "a.png"), (5, "b.test", "b.png")]
    file.write_bytes(file.read_text().encode("cp1251"))
    with pytest.raises(InputError, match=r"Line 2 .* not UTF-8"):
        list(read_overrides(file))
    file.write_text('site,icon,note\na.test,a.png,"one\nb.test,b.png,\n')
    with pytest.raises(InputError, match=r"Line 2 .* stray quote"):
        list(read_overrides(file))


@pytest.mark.parametrize(
    "text",
    [
        "wiki,icons/w.png\na.test/shop,a.png\n",
        '"wiki","icons/w.png"\n"a.test/shop","a.png"\n',
        "wiki|icons/w.png\na.test/shop|a.png\n",
        "Site Icon\nwiki icons/w.png\na.test/shop   a.png\n",
        "Our icons;;\n;;\nICON;Site;Note\nicons/w.png;wiki\n;;\na.png;a.test/shop;x\n",
        '# terms,"\n' * 200 + "icon\tsite\nicons/w.png\twiki\nicon\tsite\na.png\ta.test/shop\n",
    ],
    ids=range(6),
)
def test_overrides_are_read_in_every_table_format(tmp_path, text):
    (file := tmp_path / "overrides.csv").write_text(text)
    expected = [("wiki", "icons/w.png"), ("a.test/shop", "a.png")]
    assert [(site, icon) for _, site, icon in read_overrides(file)] == expected


def test_column_number_selects_single_label_hosts(read_seeds):
    assert read_seeds("1,wiki\n2,nas\n", "2") == [("wiki", 1), ("nas", 2)]


def test_ambiguous_column_error_lists_the_choices(read_seeds):
    text = "rank,old site,new site\n1,x.test,a.test\n2,y.test,bücher.test\n"
    with pytest.raises(InputError, match=r"column=.*old site, new site"):
        read_seeds(text)
    assert read_seeds(text, "New Site") == read_seeds(text, "3") == RANKED
    with pytest.raises(InputError, match=r"no column url.*rank, old site, new site"):
        read_seeds(text, "url")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(b"a.test\n" * 999)[:-20], "Cannot read"),
        (build_zip(a="a.test", b="b.test"), "holds a, b"),
        (build_zip(**{"[Content_Types].xml": ""}), "Save the list as CSV"),
        ('{"children": []}', "JSON"),
        (png(), "not text"),
        ("a" * 2_000_000, "limit"),
        ('1,a.test\n2,"b.test\n3,c.test\n', "Line 2 .* stray quote"),
        ('<opml><outline text="' + "a\n" * 1_100_000, "limit"),
        ("# terms\n" * 500 + "not a site\n", "line 501"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_unreadable_list_error_names_the_cause(read_seeds, content, cause):
    with pytest.raises(InputError, match=cause):
        read_seeds(content)


@given(
    sites=st.lists(
        st.from_regex(r"(https://)?[a-z]{1,8}\.test(/[a-z,;]{1,5})?", fullmatch=True), min_size=1
    ),
    note=st.text('ab ,;"é', max_size=8),
    delimiter=st.sampled_from(",;\t"),
    header=st.booleans(),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_round_trip_preserves_seeds_and_ranks(
    read_seeds, sites, note, delimiter, header, quoting
):
    writer = csv.writer(out := io.StringIO(), delimiter=delimiter, quoting=quoting)
    writer.writerows(
        [["Rank", "URL", "Note"]] * header + [[n, site, note] for n, site in enumerate(sites, 1)]
    )
    assert read_seeds(out.getvalue()) == [(site, n) for n, site in enumerate(sites, 1)]


@given(st.text('a.1,;"\t\n #<@:/') | st.binary())
def test_any_file_is_read_or_rejected(read_seeds, content):
    try:
        assert all(isinstance(seed, str) for seed, _ in read_seeds(content))
    except InputError as error:
        assert "\n" not in str(error)
