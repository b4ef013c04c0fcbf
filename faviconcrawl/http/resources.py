"""The types of resource that a visit requests."""

from msgspec import Struct

from faviconcrawl.core import limits


class ResourceType(Struct, frozen=True):
    name: str
    accept: str  # the Accept header
    max_bytes: int

    @property
    def is_subresource(self) -> bool:
        """Whether a page declares it, so that it has a Referer and other sites may share it."""
        return self is ICON or self is MANIFEST


PAGE = ResourceType("page", "text/html,application/xhtml+xml,*/*;q=0.8", limits.MAX_PAGE_BYTES)
ICON = ResourceType(
    "icon", "image/png,image/svg+xml,image/*;q=0.9,*/*;q=0.8", limits.MAX_ICON_BYTES
)
MANIFEST = ResourceType(
    "manifest", "application/manifest+json,*/*;q=0.8", limits.MAX_MANIFEST_BYTES
)
ROBOTS = ResourceType("robots.txt", "text/plain,*/*;q=0.8", limits.MAX_ROBOTS_BYTES)
OTHER = ResourceType("file", "*/*", limits.MAX_PAGE_BYTES)
CERTIFICATE = ResourceType("certificate", "*/*", limits.MAX_CERTIFICATE_BYTES)
PROBE = ResourceType("probe", ROBOTS.accept, limits.MAX_ERROR_PAGE_BYTES)  # a connectivity check

ALL = (PAGE, ICON, MANIFEST, ROBOTS, OTHER, CERTIFICATE, PROBE)
