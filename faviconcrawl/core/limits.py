"""Resource limits on untrusted sites and seed lists. docs/safety.md lists them."""

MIB = 1024 * 1024

MAX_PAGE_BYTES = 4 * MIB
MAX_MANIFEST_BYTES = 1 * MIB
MAX_ICON_BYTES = 5 * MIB
MAX_ROBOTS_BYTES = 512 * 1024
MAX_ERROR_PAGE_BYTES = 64 * 1024
MAX_CERTIFICATE_BYTES = 64 * 1024
MAX_RESPONSE_HEADERS = 512

MAX_IMAGE_PIXELS = 25_000_000
MAX_SVG_DEPTH = 128
MAX_IMAGE_CPU_SECONDS = 3
MAX_IMAGE_MEMORY_BYTES = 1024 * MIB

MAX_CANDIDATES = 64  # per strategy
MAX_REQUESTS = 150
MAX_URL_CHARACTERS = 8192
MAX_TITLE_CHARACTERS = 300

MAX_SERVER_WAIT_SECONDS = 60  # the maximum Crawl-delay or Retry-After that is honoured
MAX_OUTAGE_SECONDS = 15 * 60  # the maximum wait for local connectivity to return
MAX_QUEUE_SECONDS = 300  # the maximum time that a request is queued for one server

MAX_LINE_CHARACTERS = 1 * MIB


def format_size(size: int) -> str:
    return f"{size // MIB} MiB" if size >= MIB else f"{size // 1024} KiB"
