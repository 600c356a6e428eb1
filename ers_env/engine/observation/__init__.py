"""The information available to a seat: its view, observation and info."""
