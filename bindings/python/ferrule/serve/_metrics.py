"""What /metrics shows."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    """No label comes from a request, so their number is fixed."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter("ferrule_requests", "Requests that have ended", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "ferrule_request_duration_seconds",
            "Of those that succeeded",
            ["route"],
            registry=registry,
            buckets=_SECONDS,
        )
        self._tokens = Counter("ferrule_tokens", "Tokens read or generated", ["model", "kind"], registry=registry)
        self._accepted = Gauge(
            "ferrule_requests_in_progress", "Requests or texts in progress", ["model"], registry=registry
        )
        self._batch_size = Gauge("ferrule_mean_batch_size", "Requests in a batch so far", ["model"], registry=registry)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        if status == 200:
            self._seconds.labels(route).observe(seconds)

    def count_tokens(self, model: str, prompt: int, completion: int = 0) -> None:
        self._tokens.labels(model, "prompt").inc(prompt)
        if completion:
            self._tokens.labels(model, "completion").inc(completion)

    def watch(self, model: str, queue_size: Callable[[], float], mean_batch_size: Callable[[], float]) -> None:
        self._accepted.labels(model).set_function(queue_size)
        self._batch_size.labels(model).set_function(mean_batch_size)
