"""The project's Scrapy settings, which `scrapy shell` and every spider in the project get.

The favicons spider needs none of them. It brings its own defaults and components, which are in
spiders/components.py. docs/settings.md explains the settings that users change.
"""

from faviconcrawl.core.options import Options

BOT_NAME = "faviconcrawl"
SPIDER_MODULES = ["faviconcrawl.spiders"]
COMMANDS_MODULE = "faviconcrawl.commands"

ROBOTSTXT_OBEY = True
USER_AGENT = Options.user_agent

# Both would listen on a port, and run the Python that is sent to it.
TELNETCONSOLE_ENABLED = False
REMOTE_CONTROL_ENABLED = False

FEED_EXPORT_ENCODING = "utf-8"
FEED_MODE = "append"
LOG_LEVEL = "INFO"
