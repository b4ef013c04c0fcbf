"""The settings digest does not depend on the process."""

import subprocess
import sys

from tests.support.commands import ROOT
from tests.support.digests import compute_digests


def test_a_plugins_digest_is_the_same_in_another_process():
    code = "from tests.support.digests import compute_digests; print(*compute_digests())"
    stdout = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert stdout.split() == compute_digests()
