"""A real Dask cluster that stays on loopback."""

import contextlib


@contextlib.contextmanager
def local_cluster(workers, threads, **options):
    import dask
    from distributed import LocalCluster

    with (
        # By default, a worker that is down 15 s after an earlier death is never restarted.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            host="127.0.0.1",
            protocol="tcp://",
            processes=True,  # without them, Dask looks for an outside address
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            **options,
        ) as cluster,
    ):
        yield cluster
