"""Functions that corrupt the state of an output directory."""

import json
import shutil


def find_file(output, pattern):
    """Of several run databases, return the published one."""
    if pattern == DATABASE:
        pattern = (
            f"state/run-{json.loads((output / POINTER).read_text())['published']['name']}.sqlite"
        )
    [file] = output.glob(pattern)
    return file


def make_file_rewriter(pattern, transform):
    def rewrite_file(output):
        file = find_file(output, pattern)
        file.write_bytes(transform(file.read_bytes()))

    return rewrite_file


def flip_bit(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]


DATABASE, POINTER = "state/run-*.sqlite", "state/ledger.json"
CORRUPTIONS = {
    "emptied": make_file_rewriter(DATABASE, lambda data: b""),
    "truncated": make_file_rewriter(DATABASE, lambda data: data[: len(data) // 2]),
    "a block zeroed": make_file_rewriter(
        DATABASE, lambda data: data[:32768] + bytes(4096) + data[36864:]
    ),
    "bit flipped": make_file_rewriter(
        DATABASE, lambda data: flip_bit(data, data.rindex(b'"sha256"') + 12)
    ),
    "deleted": lambda output: find_file(output, DATABASE).unlink(),
    "pointer deleted": lambda output: (output / POINTER).unlink(),
    "pointer emptied": make_file_rewriter(POINTER, lambda data: b""),
    "state deleted": lambda output: shutil.rmtree(output / "state"),
}
