"""Validating proxies and the files that options name, so that an invalid one fails early."""

from faviconcrawl.core.options import Options
from faviconcrawl.core.proxies import EnvironmentProxies
from faviconcrawl.discovery.labels import Labels
from faviconcrawl.http import credentials, dns_channel, trust
from faviconcrawl.seeds.overrides import Overrides


def check_configuration(options: Options) -> None:
    EnvironmentProxies(options)
    trust.check_ca_files(options.ca_file)
    credentials.load_credentials(options.credentials)
    dns_channel.open_ares(options.dns_servers).close()
    Overrides(options.overrides)
    Labels(options.fingerprints)
