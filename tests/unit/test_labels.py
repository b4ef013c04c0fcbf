"""Built-in and user-defined labels for known icons."""

import csv
import io
import re
import tomllib
from importlib.resources import files

import pytest
from hypothesis import given
from hypothesis import strategies as st

from faviconcrawl.core.errors import InputError
from faviconcrawl.discovery.labels import Labels, is_default_icon

MD5, MMH3, OTHER = "0123456789abcdef0123456789abcdef", -1003107038, "f" * 32
REACT_LOGO_192, TOMCAT = "33dbdd0177549353eeeb785d02c294af", "4644f2d45601037b8423d45e13194c93"


@pytest.fixture(scope="module")
def load_labels(tmp_path_factory):
    directory = tmp_path_factory.mktemp("labels")

    def load_labels(*contents):
        paths = tuple(directory / str(number) for number in range(len(contents)))
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Labels(paths)

    return load_labels


def test_template_icon_is_labelled_and_is_a_default():
    assert Labels(()).find_label(REACT_LOGO_192, 0) == "Create React App"
    assert is_default_icon(REACT_LOGO_192)
    assert Labels(()).find_label(MD5, MMH3) is None
    assert not is_default_icon(MD5)


def test_icon_is_not_a_default_on_its_projects_domain():
    hosts = ["tomcat.apache.org", "www.tomcat.apache.org.", "apache.org", "nottomcat.apache.org"]
    assert [is_default_icon(TOMCAT, host) for host in hosts] == [False, False, True, True]


def test_each_built_in_hash_has_one_name_and_a_source():
    projects = tomllib.loads((files("faviconcrawl.discovery") / "default_icons.toml").read_text())
    icons = [icon for project in projects.values() for icon in project["icons"].items()]
    assert len(dict(icons)) == len(icons)
    assert all(re.fullmatch(r"[0-9a-f]{32}", md5) and "/" in source for md5, source in icons)


def test_first_file_takes_precedence_and_defaults_are_unchanged(load_labels):
    labels = load_labels(f"{TOMCAT},Ours\n{MD5},First", f"{MD5},Second")
    assert [labels.find_label(md5, 0) for md5 in (TOMCAT, MD5)] == ["Ours", "First"]
    assert is_default_icon(TOMCAT)
    assert not is_default_icon(MD5)


FILES = {
    "recog": f"""<?xml version='1.0' encoding='UTF-8'?>\n<fingerprints matches="favicon.md5">\n<!-- c -->
        <fingerprint pattern="^(?:{"e" * 32}|{MD5})$"><description>Büro\n  Suite</description><param pos="0" name="service.product" value="x"/></fingerprint></fingerprints>""",
    "recog, unanchored": f'<fingerprints><fingerprint pattern="^{MD5}"><description>Büro Suite</description></fingerprint></fingerprints>',
    "favirecon": f'{{\n  "81586312": "Other",\n  "{MMH3}": "Büro Suite"\n}}',
    "pasted from a chat": f'```json\n{{"{MMH3}": "Büro Suite"}}\n```',
    "no header": f"{MD5.upper()},Büro Suite\n",
    "name first": f"Büro Suite\t{MMH3}\n",
    "unsigned": f"hash,name\n{MMH3 + 2**32},Büro Suite\n",
    "spreadsheet": "Our icons;;\n;;\nNo.;Product;Hash\n1;Büro Suite;-1.003.107.038,00\n;;\n",
    "every digit in an exponent": "-1.003107038E+09,Büro Suite\n",
    "title and no header": f"# ours\nFavicon hashes\nBüro Suite,{MMH3}\n",
    "commented-out row": f'#81586312,"Other\nHASH;NAME\n{MMH3};Büro Suite\n',
    "both hashes": f"vendor,md5,mmh3,name\nAcme,,{MMH3},Büro Suite\nAcme,{'e' * 32},81586312,Other\n",
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_each_format_is_read_in_every_unicode_encoding(load_labels, name, encoding):
    labels = load_labels(FILES[name].replace("\n", "\r\n").encode(encoding))
    assert labels.find_label(MD5, MMH3) == "Büro Suite"
    assert labels.find_label(OTHER, 1) is None


def test_label_in_a_code_page_is_rejected(load_labels):
    with pytest.raises(InputError, match="not UTF-8"):
        load_labels(FILES["no header"].encode("cp1252"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds no labels"),
        ("<!DOCTYPE html><html>", "web page"),
        ("<fingerprints><fingerprint>", "line 1"),
        ('<fingerprints><fingerprint pattern="^Apache$"/></fingerprints>', "holds no labels"),
        ('{"1": "a",', "line 1"),
        ('{"name": "a"}', "'name' is not a hash"),
        ("[]", "array"),
        ("hash,name\n-1.00311E+09,A\n", "line 2 .* rounded"),
        (f"({-MMH3}),A\n{MD5},B\n", "line 1 .* neither an MD5 nor"),
        (f"{MD5},A\n{'a' * 64},B\n", "line 2 .* neither an MD5 nor"),
        (f"{MD5},A\n{OTHER},\n", "line 2 has no name"),
        (f"oops,A\n{MD5},B\n", "line 1 has 'oops', which is neither an MD5 nor"),
        (f"hash,name\nNaN,A\n{MD5},B\n", "line 2 has 'NaN'"),
        (f"hash,name\n#N/A,A\n{MD5},B\n", "line 2 has '#N/A'"),
        (f"hash,name\n,A\n{MD5},B\n", "line 2 has no hash"),
        (f",A\n{MD5},B\n", "line 1 has no hash"),
        (f"md5:{OTHER},A\n{MD5},B\n", "line 1 has 'md5:f+', which is neither"),
        (f"oops,HashiCorp Vault\n{MD5},B\n", "line 2 has 'B', which is neither"),
        (f"# ours\nWert,Bezeichnung\n{MMH3},A\n", 'line 2 .* a header, name that column "hash"'),
        (f'{MD5},"A\n{OTHER},B\n', "Line 1 .* stray quote"),
        (f'{MD5}\t"A\n{OTHER}\tB\n', "Line 1 .* stray quote"),
    ],
)
def test_invalid_file_error_names_the_cause(load_labels, content, cause):
    with pytest.raises(InputError, match=cause):
        load_labels(content)


@given(
    names=st.dictionaries(
        st.integers(-(2**31), 2**31 - 1).filter(lambda n: abs(n) > 99_999),
        st.from_regex(r'[A-Zé][a-z,;"|]{0,8}', fullmatch=True),
        min_size=1,
    ),
    delimiter=st.sampled_from(",;\t"),
    header=st.booleans(),
)
def test_csv_round_trip_preserves_labels(load_labels, names, delimiter, header):
    csv.writer(out := io.StringIO(), delimiter=delimiter).writerows(
        [("hash", "name")] * header + list(names.items())
    )
    labels = load_labels(out.getvalue())
    assert {number: labels.find_label(OTHER, number) for number in names} == names


@given(
    st.lists(st.sampled_from([MD5, "1234567", "hash", "name", *'a1,;"\n<{}:#'])).map("".join)
    | st.binary()
)
def test_any_file_is_read_or_rejected_with_a_one_line_error(load_labels, content):
    try:
        assert load_labels(content).find_label(OTHER, 1) is None
    except InputError as error:
        assert "\n" not in str(error)
