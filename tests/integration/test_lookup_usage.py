"""PNGs of a `find` result, and the modules that a lookup imports."""

from io import BytesIO

import pytest
from PIL import Image

from tests.support.commands import run, snapshot
from tests.support.images import png
from tests.support.published import build_row, publish


@pytest.fixture
def directory(tmp_path):
    return publish(tmp_path / "out", [build_row(f"site{number}.org") for number in range(400)])


def open_image(data):
    return Image.open(BytesIO(data))


def test_find_result_renders_a_png(web, find):
    result = find(web.site({"/favicon.ico": png(64)}))
    assert open_image(result.png(16)).getpixel((12, 12)) == (0, 0, 128, 255)
    failed = find("gone.test")
    assert (failed.has_image, open_image(failed.png(48, "dark")).size) == (False, (48, 48))


def test_lookup_imports_no_large_dependency_and_writes_nothing(directory):
    before = snapshot(directory)
    directory.chmod(0o555)
    code = f"""import sys, faviconcrawl
print(faviconcrawl.Dataset({str(directory)!r}).lookup("a.site7.org").seed)
print({{"scrapy", "twisted", "numpy", "PIL", "wreq"}} & set(sys.modules))"""
    process = run("python", "-c", code)
    directory.chmod(0o755)
    assert (process.stdout, process.stderr) == ("site7.org\nset()\n", "")
    assert snapshot(directory) == before
