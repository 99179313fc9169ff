"""Timing that stays meaningful on shared cores."""

import time


class Stopwatch:
    """It starts when it is made."""

    def __init__(self) -> None:
        self.started = time.perf_counter(), time.process_time()

    def read(self) -> tuple[float, float]:
        """The seconds that have elapsed, and those that this process's threads have spent on a processor."""
        return time.perf_counter() - self.started[0], time.process_time() - self.started[1]

    def per_sample(self, samples: float) -> dict[str, float]:
        """The two scores from which a comparison table gives the time of one sample."""
        elapsed, processor = self.read()
        return {"seconds_per_sample": elapsed / samples, "processor_seconds_per_sample": processor / samples}
