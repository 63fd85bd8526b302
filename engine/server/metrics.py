"""A service's figures, for Prometheus."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from clspool.engine.server.service import Service

_SECONDS = [digit * 10.0**power for power in range(-4, 2) for digit in (1, 2.5, 5)]


def registry_for(service: Service) -> CollectorRegistry:
    registry = CollectorRegistry()
    jobs = Counter("clspool_jobs", "Jobs that have ended.", ["operator", "outcome"], registry=registry)
    latency = Histogram(
        "clspool_job_seconds",
        "From a job's arrival to its result.",
        ["operator"],
        buckets=[round(bound, 5) for bound in _SECONDS],
        registry=registry,
    )
    series = {
        name: (jobs.labels(name, "done"), jobs.labels(name, "failed"), latency.labels(name))
        for name in service.operators
    }

    def observe(name: str, seconds: float, error: Exception | None) -> None:
        done, failed, histogram = series[name]
        (done if error is None else failed).inc()
        histogram.observe(seconds)

    service.observers.append(observe)
    registry.register(_EngineCollector(service))
    ProcessCollector(registry=registry)
    return registry


class _EngineCollector(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        now = self._service.engine.statistics()
        yield GaugeMetricFamily("clspool_connections", "Open connections.", self._service.connections)
        yield GaugeMetricFamily("clspool_jobs_pending", "Jobs that are not answered yet.", self._service.jobs_in_hand)
        yield GaugeMetricFamily("clspool_jobs_waiting", "The depth of the queue for the workers.", now.jobs_waiting)
        yield GaugeMetricFamily("clspool_jobs_running", "Jobs that are on a worker.", now.jobs_running)
        yield CounterMetricFamily("clspool_launches", "Kernel launches.", now.launches)
        yield CounterMetricFamily("clspool_programs_built", "Programs that were built.", now.programs_built)
        buckets = [(str(2.0**power), count) for power, count in enumerate(accumulate(now.batch_sizes))]
        yield HistogramMetricFamily(
            "clspool_batch_size",
            "Jobs in a batch.",
            [*buckets, ("+Inf", sum(now.batch_sizes))],
            sum(worker.jobs_done for worker in now.workers),
        )
        labels = ["worker", "device"]
        healthy = GaugeMetricFamily("clspool_worker_healthy", "1 while a worker takes jobs.", labels=labels)
        restarts = CounterMetricFamily("clspool_worker_restarts", "How often a worker was replaced.", labels=labels)
        for number, worker in enumerate(now.workers):
            healthy.add_metric([str(number), worker.id], int(worker.healthy))
            restarts.add_metric([str(number), worker.id], worker.restarts)
        yield from (healthy, restarts)
