"""Log fragments whose absence a test asserts.

Another test asserts the presence of each, so rewording a message fails that test.
"""

PAUSE_MESSAGE = "Pausing for up to"
RESUME_MESSAGE = "Resuming the unfinished run"
