"""Rules that remove work which no result needs."""
