"""Waiting on conditions. The limits are generous: they end a broken test, and time nothing."""

import time


def wait_for(what, condition, *, limit_s=120, every_s=0.2):
    """Return the first true value of `condition`. An AssertionError from it means "not yet"."""
    end = time.monotonic() + limit_s
    while True:
        try:
            last = condition()
            if last:
                return last
        except AssertionError as error:
            last = error
        if time.monotonic() > end:
            raise TimeoutError(f"waited {limit_s} s for {what}; last saw: {last}")
        time.sleep(every_s)
