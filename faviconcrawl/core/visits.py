"""The models of a visit, and the state that it stores for the next run."""

from enum import StrEnum

from msgspec import Struct

from faviconcrawl.core.rows import Icon

VECTOR_SIZE = 1 << 16  # the nominal side length of an SVG, in pixels


class Role(StrEnum):
    """The declared purpose of an image."""

    ORDINARY = "ordinary"
    LIGHT = "light"  # for light themes only; ranked like ORDINARY
    DARK = "dark"
    MASKABLE = "maskable"  # padded, to be cropped by a launcher
    MASK = "mask"  # a silhouette, to be coloured by the browser
    SOCIAL = "social"  # a link preview or a feed banner


class Candidate(Struct, frozen=True, omit_defaults=True):
    """A URL that may be an icon. `size` is its expected side length in pixels, if known.

    `last_resort` ranks a candidate below all ordinary ones, as the last four roles do.
    """

    url: str
    source: str = ""
    size: int | None = None
    last_resort: bool = False
    role: Role = Role.ORDINARY


class Page(Struct, frozen=True, omit_defaults=True):
    """A page's declarations. They depend on no setting, so they are reusable after a 304."""

    title: str | None = None
    icons: list[Candidate] = []
    social: list[Candidate] = []
    manifest: str | None = None
    refresh: str | None = None  # the target of a refresh, a script redirect or a frameset
    feed_icons: list[Candidate] = []  # if the page is a feed, its own images
    feed_site: str | None = None  # if the page is a feed, the URL of its site


class Validators(Struct, frozen=True, array_like=True):
    """The HTTP validators for a conditional request to `url`."""

    url: str
    etag: str | None
    last_modified: str | None


class CacheEntry[T](Struct, frozen=True, array_like=True):
    """A value parsed from a response, to be reused if the server returns 304."""

    validators: Validators
    value: T


class VisitState(Struct, frozen=True, omit_defaults=True):
    """The results of a visit that are not part of its row."""

    release: str = ""
    tier: int | None = None  # the icon's precedence, lower first; None if it is not the site's own
    failed_urls: list[str] = []  # those whose transient failure may mask an icon
    pages: dict[str, CacheEntry[Page]] = {}
    manifests: dict[str, CacheEntry[list[Candidate]]] = {}
    icons: dict[str, CacheEntry[Icon]] = {}
    abort_cause: str | None = None  # the unexpected exception or proxy failure, if no icon
    addresses: list[str] = []  # of the servers that it requested
    settings_digest: str = ""
    override_digest: str = ""
    dataset_id: str = ""  # with `sequence`, the run that made the visit
    sequence: int = 0


class PreviousVisit(Struct, frozen=True):
    """The input that a visit receives from the site's previous visit."""

    state: VisitState
    stored_hashes: frozenset[str]  # the SHA-256 of each icon whose file is intact in the dataset
    icon_url: str | None = None  # the URL of the previous row's icon
