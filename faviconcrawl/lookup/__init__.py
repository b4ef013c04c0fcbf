"""Query a published dataset by URL, by icon similarity and by history."""
