"""Ranking icons and ordering candidates. docs/choosing.md states the rules."""

from collections.abc import Iterable
from typing import NamedTuple

from faviconcrawl.core import urls
from faviconcrawl.core.rows import VALID, CandidateResult, Icon
from faviconcrawl.core.visits import VECTOR_SIZE, Candidate, Role
from faviconcrawl.discovery.labels import is_default_icon

LAST_RESORT_TIER = 1 << 16  # the tier below every strategy's

_LAST_RESORT_REASONS = {
    Role.DARK: "meant for dark themes",
    Role.MASKABLE: "padded for cropping",
    Role.MASK: "only a silhouette",
    Role.SOCIAL: "a preview image",
    "last_resort": "a last resort",
}


class Rank(NamedTuple):
    """The sort key of a site's icons. Greater is better; fields are compared in order."""

    is_own: bool  # not the default of a template or a server
    is_primary: bool  # not a last resort
    is_faithful: bool
    precedence: int  # of the strategy that found it
    is_square: bool
    size: int  # icons that are large enough tie
    preference: int

    @property
    def tier(self) -> int:
        return -self.precedence

    @property
    def is_acceptable(self) -> bool:
        """Whether no icon from a later strategy could outrank this one."""
        return self.is_own and self.is_faithful

    def is_sufficient(self, target_size: int) -> bool:
        """Return whether the search can stop without requesting another candidate."""
        is_large_enough = target_size == 0 or (self.is_square and self.size == target_size)
        return self.is_acceptable and is_large_enough


def rank_icon(icon: Icon, host: str, tier: int, index: int, target_size: int) -> Rank:
    """Return the sort key of `icon`. A lower `tier` and a lower `index` rank higher."""
    is_own = not is_default_icon(icon.md5, host)
    quality = score_quality(icon, target_size)
    return Rank(is_own, tier != LAST_RESORT_TIER, icon.faithful, -tier, *quality, -index)


def get_shorter_side(icon: Icon | CandidateResult) -> int:
    return VECTOR_SIZE if icon.format == "svg" else min(icon.width or 0, icon.height or 0)


def is_square(icon: Icon | CandidateResult) -> bool:
    short, long = sorted((icon.width or 1, icon.height or 1))
    return 4 * long <= 5 * short


def score_quality(icon: Icon | CandidateResult, target_size: int) -> tuple[bool, int]:
    """Return the `is_square` and `size` fields of the rank."""
    return is_square(icon), min(get_shorter_side(icon), target_size)


def is_last_resort(candidate: Candidate) -> bool:
    return candidate.last_resort or candidate.role in _LAST_RESORT_REASONS


def get_role_name(candidate: Candidate) -> str | None:
    """Return the role's name as it appears in a row."""
    if candidate.role is not Role.ORDINARY:
        return candidate.role.value
    return "last_resort" if candidate.last_resort else None


def sort_by_preference(candidates: list[Candidate]) -> list[Candidate]:
    """Sort candidates in tie-breaking order.

    The HTML standard prefers the last of equal rel=icon links, so their order is reversed. A link
    for light themes precedes one for any theme.
    """
    links = [item for item in candidates if item.source == "icon"]
    links.sort(key=lambda item: item.role is Role.LIGHT)
    return [links.pop() if item.source == "icon" else item for item in candidates]


def sort_by_expected_quality(candidates: Iterable[Candidate], target_size: int) -> list[Candidate]:
    """Sort: vectors, sufficient sizes ascending, unknown sizes, then other sizes descending."""

    def get_sort_key(candidate: Candidate) -> tuple[int, int]:
        if candidate.size is None:
            return 2, 0
        if candidate.size >= VECTOR_SIZE:
            return 0, 0
        return (1, candidate.size) if 0 < target_size <= candidate.size else (3, -candidate.size)

    return sorted(candidates, key=get_sort_key)


def can_outrank(candidate: Candidate | None, tier: int, best: Rank, target_size: int) -> bool:
    """Return whether an unfetched candidate could outrank `best`, by its declared size.

    None represents the unknown candidates of a page or a manifest that could not be read.
    """
    if not best.is_acceptable or tier != best.tier:
        return not best.is_acceptable or tier < best.tier
    if tier == LAST_RESORT_TIER:
        return True  # Last resorts are tried from the best to the worst.
    size = (candidate and candidate.size) or VECTOR_SIZE
    return not best.is_sufficient(target_size) and (not best.is_square or size > best.size)


def explain_outcome(verdict: CandidateResult, best: Icon | None, target_size: int) -> str:
    """Return a candidate's outcome, with the reason if it is valid but was not selected."""
    if verdict.outcome != VALID or best is None:
        return verdict.outcome
    host = urls.split_url(verdict.url).host if urls.is_http_url(verdict.url) else None
    if best.source == "override":
        reason = "overridden"
    elif verdict.sha256 == best.sha256:
        reason = "the same file"
    elif is_default_icon(verdict.md5 or "", host) and not is_default_icon(best.md5, host):
        reason = "a template's default"
    elif verdict.role in _LAST_RESORT_REASONS:
        reason = _LAST_RESORT_REASONS[verdict.role]
    elif best.faithful and not verdict.faithful:
        reason = "not drawn faithfully"
    elif is_square(best) and not is_square(verdict):
        reason = "not square"
    elif score_quality(verdict, target_size) < score_quality(best, target_size):
        reason = "smaller"
    elif score_quality(verdict, target_size) == score_quality(best, target_size):
        reason = "no better"
    else:
        reason = "its source ranks lower"
    return f"valid, but {reason}"
