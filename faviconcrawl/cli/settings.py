"""Read a command's settings from `-s` and from the Scrapy settings module."""

import os
from collections.abc import Iterable, Mapping

lazy from scrapy.settings import Settings
lazy from scrapy.utils.project import get_project_settings

from faviconcrawl.cli.terminal import print_diagnostic
from faviconcrawl.core.errors import InputError
from faviconcrawl.core.options import Options
lazy from faviconcrawl.downloader.configuration import read_options

_MODULE_VARIABLE = "SCRAPY_SETTINGS_MODULE"
_SCRAPY_ONLY = {"RETRY_EXCEPTIONS", "REDIRECT_ENABLED", "DOWNLOAD_VERIFY_CERTIFICATES"}


def parse_options(settings: Mapping[str, str], **defaults: object) -> Options:
    """Parse `settings` alone, and reject names that have no effect. `defaults` are by option."""
    names = Options.get_setting_names()
    default_settings = {names[option]: value for option, value in defaults.items()}
    return Options.parse({**default_settings, **settings}, as_settings=True)


def load_options(overrides: Iterable[tuple[str, str]]) -> Options:
    """Apply `overrides` to the settings module. Import Scrapy, which is slow, only if needed."""
    values = dict(overrides)
    options = parse_options({name: values[name] for name in values if name not in _SCRAPY_ONLY})
    if _SCRAPY_ONLY.isdisjoint(values) and not os.environ.get(_MODULE_VARIABLE):
        return options

    settings = load_project_settings()
    settings.setdict(values, "cmdline")
    if settings.getdict("DOWNLOADER_MIDDLEWARES"):
        print_diagnostic("DOWNLOADER_MIDDLEWARES apply only in a crawl.")
    return read_options(settings)


def load_project_settings() -> Settings:
    module = os.environ.get(_MODULE_VARIABLE) or "faviconcrawl.settings"
    os.environ[_MODULE_VARIABLE] = module
    try:
        return get_project_settings()
    except ImportError as error:
        raise InputError(f"{_MODULE_VARIABLE}={module} cannot be imported: {error}.") from None
