"""Search all output of a crawl for a marker string."""

import base64
import re
import zlib

from tests.support.commands import snapshot

MARKER = "MARKERSECRET"


def find_leaks(dataset, marker=MARKER):
    """Return the files, logs, DNS queries and requests that contain `marker`, in any letter case."""
    outputs = {path: path.encode() + data for path, data in snapshot(dataset.output).items()}
    compressed_paths = [path for path in outputs if re.search(r"/details-\d+\.js$", path)]
    has_gallery = any(path.endswith(".js") for path in outputs)
    assert compressed_paths or not has_gallery, "the gallery has no details-N.js to decompress"
    for path in compressed_paths:
        payload = re.search(rb'receive\("(.*)"\)', outputs[path])[1]
        outputs[path] += zlib.decompress(base64.b64decode(payload))
    if process := getattr(dataset, "process", None):
        outputs["log"] = (process.stdout + process.stderr).encode()
    outputs["dns"] = " ".join(dataset.web.names.queries).encode()
    for site in dataset.web.sites:
        outputs[f"requests to {site.host}"] = repr(site.requests).encode()
    return [name for name, data in outputs.items() if marker.lower().encode() in data.lower()]
