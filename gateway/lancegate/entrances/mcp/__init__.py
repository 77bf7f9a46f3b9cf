"""The Model Context Protocol, by which agents read. The SDK is slow to import, so it loads with the first request."""
