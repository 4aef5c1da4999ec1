import time

DEADLINE = 180  # Seconds. Generous, since only a failing test waits this long.
# Once all ranks are dead, a death stands out only by three times the worst heartbeat's delay. That
# is up to a second on a busy machine; any more counts as a suspension.
LEAD_OF_A_CRASH = 3.5


def wait_for(condition, describe="a condition", timeout=DEADLINE):
    """Returns the first true value of `condition()`. `describe` may be a function."""
    end = time.monotonic() + timeout
    pause = 0.02
    while not (value := condition()):
        if time.monotonic() > end:
            raise AssertionError(
                f"waited {timeout} s for {describe() if callable(describe) else describe}"
            )
        time.sleep(pause)
        pause = min(pause * 1.5, 0.3)
    return value
