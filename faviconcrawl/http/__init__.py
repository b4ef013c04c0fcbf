"""The HTTP client and its middlewares, shared by the crawl and the library."""
