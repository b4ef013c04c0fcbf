"""Reading seed lists and override files."""
