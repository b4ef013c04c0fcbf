"""Errors that terminate a command with a one-line message and an exit code."""


class CrawlError(Exception):
    """The run stopped before it could publish. The same command resumes it."""

    exit_code = 1

    def format_line(self) -> str:
        hint = " Run the same command to resume." if type(self) is CrawlError else ""
        return f"faviconcrawl: {self}{hint}"


class DeliveryError(CrawlError):
    """A failure that repeating the command does not fix."""


class InputError(CrawlError, ValueError):
    """A list, setting or directory cannot be used. Nothing was changed."""

    exit_code = 2


class DirectoryLockedError(CrawlError):
    exit_code = 3


class OutageError(CrawlError):
    """So many icons are missing that the health evaluation refused the run."""

    exit_code = 4


def get_first_error(group: BaseExceptionGroup[CrawlError]) -> CrawlError:
    first = group.exceptions[0]
    return get_first_error(first) if isinstance(first, BaseExceptionGroup) else first
