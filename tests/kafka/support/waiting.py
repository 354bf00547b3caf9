"""Waiting for a condition."""

import time

PATIENCE_SECONDS = 30


def eventually(what, look, holds=bool, seconds=PATIENCE_SECONDS):
    """Calls `look` until its result satisfies `holds`, and returns that result."""
    deadline = time.monotonic() + seconds
    while not holds(seen := look()):
        assert time.monotonic() < deadline, f"never happened: {what}. Last seen: {str(seen)[:1000]}"
        time.sleep(0.03)
    return seen
