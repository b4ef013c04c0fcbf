"""Sample sites for the tests of the crawl command."""

from tests.support.images import png, svg
from tests.support.web import Response, link, page

ICON = png(192)
BASIC_ROUTES = {"/": page(link("/i.png")), "/i.png": ICON}


def list_mixed_seeds(web, dataset):
    """List nine seeds with shared, duplicate, sanitized and missing icons. Return `dataset`."""
    basic_site = web.site(BASIC_ROUTES)
    cdn = web.site({"/i.png": ICON, "/j.png": ICON})
    return dataset.list(
        basic_site,
        "nowhere.test",
        web.site({"/": page(link(cdn.url + "i.png"), title="=1+1")}),
        "http://[oops",
        web.site({"/favicon.ico": Response(png(20), headers={"Content-Type": "whatever"})}),
        basic_site.url.upper(),
        web.site({"/": page(link(cdn.url + "j.png"))}),
        web.site({"/": page(link("/i.svg")), "/i.svg": svg('<script>x</script><circle r="40"/>')}),
        web.site(),
    )
