"""Each of Scrapy's settings either takes effect or is refused by name."""

import re

import pytest
from scrapy.settings import Settings, default_settings

from faviconcrawl.core.errors import InputError
from faviconcrawl.core.options import Options
from faviconcrawl.downloader.unsupported import reject_unsupported_settings
from faviconcrawl.http.robots_txt import find_product_token

# These are read by a part of Scrapy that the spider uses, or by one that the user would add.
APPLIED_BY_SCRAPY = re.compile(
    r"""(AUTOTHROTTLE|AWS|CLOSESPIDER|FEED|FILES|GCS|HTTPCACHE|IMAGES|LOG|MAIL|MEDIA|MEMDEBUG
    |MEMUSAGE|PERIODIC_LOG|STATS|SPIDER_CONTRACTS|SPIDER_LOADER|TWISTED_REACTOR)(_\w+)?|\w+_BASE
    |ADDONS|ASYNCIO_EVENT_LOOP|BOT_NAME|COMMANDS_MODULE|CONCURRENT_ITEMS|CRAWLSPIDER_FOLLOW_LINKS
    |DEFAULT_DROPITEM_LOG_LEVEL|DEFAULT_ITEM_CLASS|DOWNLOADER|DOWNLOADER_MIDDLEWARES
    |DOWNLOADER_MIDDLEWARE_RESPONSE_EXCEPTIONS|DOWNLOAD_DELAY_JITTER|DOWNLOAD_SLOTS|EDITOR
    |EXTENSIONS|FEEDS|FORCE_CRAWLER_PROCESS|ITEM_PIPELINES|ITEM_PROCESSOR|NEWSPIDER_MODULE
    |RANDOMIZE_DOWNLOAD_DELAY|REACTOR_THREADPOOL_MAXSIZE|REQUEST_FINGERPRINTER_CLASS
    |SPIDER_MODULES|STATSMAILER_RCPTS|TEMPLATES_DIR|WARN_ON_GENERATOR_RETURN_VALUE""",
    re.VERBOSE,
)
APPLIED_BY_US = {"DOWNLOAD_VERIFY_CERTIFICATES", "LOGSTATS_INTERVAL", "REDIRECT_ENABLED"}


def is_refused(name, value, location="output"):
    settings = Settings()
    settings.set(name, value, "cmdline")
    try:
        reject_unsupported_settings(settings, [location])
    except InputError as error:
        assert str(error).startswith(f"{name} is not supported: ")
        return True
    return False


def test_every_setting_of_scrapy_is_applied_or_refused():
    """It fails when a release of Scrapy adds a setting, which then needs a decision."""
    ours = APPLIED_BY_US | set(Options.get_setting_names().values())
    misclassified = []
    for name, default in vars(default_settings).items():
        if name.isupper():
            is_applied = name in ours or bool(APPLIED_BY_SCRAPY.fullmatch(name))
            values = [{"key": 7}] if isinstance(default, dict) else ["7", "0"]
            if any(is_refused(name, value) for value in values) == is_applied:
                misclassified.append(name)
    assert misclassified == []


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("COMPRESSION_ENABLED", "False", True),
        ("COMPRESSION_ENABLED", "1", False),
        ("TELNETCONSOLE_ENABLED", True, True),
        ("TELNETCONSOLE_ENABLED", "0", False),
        ("DOWNLOAD_HANDLERS", {"https": "my.Handler"}, True),
        ("DOWNLOAD_HANDLERS", {"ftp": None}, False),
        ("JOBDIR", "", False),
        ("DNS_TIMEOUT", "60", False),
    ],
)
def test_a_value_that_describes_what_we_do_is_accepted(name, value, expected):
    assert is_refused(name, value) == expected


def test_an_aws_setting_is_refused_only_if_the_output_would_ignore_it():
    results = [
        is_refused("AWS_ENDPOINT_URL", "http://minio", location)
        for location in ("s3://bucket/x", "x")
    ]
    assert results == [True, False]


@pytest.mark.parametrize(
    ("user_agent", "token"),
    [
        (Options.user_agent, "faviconcrawl"),
        ("Mozilla/5.0 (X11) Chrome/140 AcmeBot/1.0", "acmebot"),
        ("Mozilla/5.0 AppleWebKit/537.36 (KHTML, like Gecko; compatible; AcmeBot/1.0) Safari/537.36", "acmebot"),
        ("Mozilla/5.0 (Linux; AcmeBot/1.0; +https://acme.example/bot)", "acmebot"),
        ("AcmeBot (+https://acme.example)", "acmebot"),
        ("Mozilla/5.0 (X11; Linux x86_64) Gecko/20100101 Firefox/140.0", "mozilla"),
        ("", "faviconcrawl"),
    ],
)  # fmt: skip
def test_the_robots_token_is_the_crawlers_own_name(user_agent, token):
    assert find_product_token(user_agent) == token
