"""A small queue scheduler that embeds the library. Run it with `python -m examples.scheduler`."""
