"""The bridge between Scrapy's settings and downloader, and our HTTP client."""
