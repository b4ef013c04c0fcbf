"""SVG shapes and colors for the theme tests."""

from tests.support.images import encoded, rendition, svg

BLACK, WHITE, LIME = (0, 0, 0, 255), (255, 255, 255, 255), (0, 255, 0, 255)


def build_disc(color, radius=30):
    return f'<circle cx="32" cy="32" r="{radius}" fill="{color}"/>'


def rasterize_svg(body):
    return encoded(rendition(svg(body), 128))


ADAPTIVE = svg(
    "<style>@media (prefers-color-scheme:dark){circle{fill:#fff}}</style>" + build_disc("#000")
)
