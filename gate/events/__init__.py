"""Tells the site's on_event program of each change, once and in order. See docs/events.md."""
