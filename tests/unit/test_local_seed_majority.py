"""Whether a seed list is mostly local."""

from faviconcrawl.seeds.seed_list import SeedList


def test_first_thousand_valid_entries_decide_is_mostly_local():
    public = [f"site{number}.example.com" for number in range(501)]
    assert SeedList.from_source(
        ["not a site"] * 9 + public[:500] + ["nas"] * 500 + public
    ).is_mostly_local
    assert not SeedList.from_source(public + ["nas"] * 5000).is_mostly_local
    assert not SeedList.from_source(["nas", *public], limit=1).is_mostly_local
