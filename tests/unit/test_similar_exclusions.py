"""Icons that `Dataset.similar` excludes. Each test also has a control case that matches."""

import pytest
from msgspec.structs import replace

from faviconcrawl import Dataset
from faviconcrawl.core.rows import CandidateResult
from tests.support.images import encoded, logo
from tests.support.published import build_row, decode_icon, publish

BRAND, UNRELATED = encoded(logo(1)), encoded(logo(2))


def build_candidate(data, source, label=None):
    icon = decode_icon(data)
    fields = {"format": "png", "sha256": icon.sha256, "phash": icon.phash, "label": label}
    return CandidateResult("https://cdn.test/candidate", source, "valid", **fields)


def find_similar(directory, rows, max_distance=None):
    """Publish `rows` and return the (seed, distance) of each match for brand.org."""
    with Dataset(publish(directory, rows)) as dataset:
        return [(item.seed, item.distance) for item in dataset.similar("brand.org", max_distance)]


@pytest.mark.parametrize("max_distance", [None, 8])
@pytest.mark.parametrize(("label", "expected"), [("A template", []), (None, [("template.org", 0)])])
def test_labeled_candidate_of_the_queried_site_is_excluded(tmp_path, label, expected, max_distance):
    rows = [
        build_row(
            "brand.org", BRAND, candidates=[build_candidate(UNRELATED, "favicon_ico", label)]
        ),
        build_row("template.org", UNRELATED),
    ]
    assert find_similar(tmp_path, rows, max_distance) == expected


@pytest.mark.parametrize("max_distance", [None, 8])
@pytest.mark.parametrize(("source", "expected"), [("social", []), ("icon", [("news.org", 0)])])
def test_social_image_is_excluded(tmp_path, source, expected, max_distance):
    rows = [
        build_row("brand.org", BRAND),
        build_row("news.org", UNRELATED, candidates=[build_candidate(BRAND, source)]),
    ]
    assert find_similar(tmp_path, rows, max_distance) == expected


@pytest.mark.parametrize(
    ("data", "max_distance", "expected"),
    [
        (UNRELATED, None, []),
        (UNRELATED, 8, [("near.org", 8)]),
        (encoded(logo(1, side=64)), None, [("near.org", 8)]),
    ],
    ids=["different shape", "explicit max_distance", "same shape"],
)
def test_near_hash_with_a_different_shape_is_excluded_by_default(
    tmp_path, data, max_distance, expected
):
    phash = f"{int(decode_icon(BRAND).phash, 16) ^ (0xFF << 20):016x}"  # 8 bits differ.
    near = replace(build_row("near.org"), icon=replace(decode_icon(data), phash=phash))
    assert find_similar(tmp_path, [build_row("brand.org", BRAND), near], max_distance) == expected
