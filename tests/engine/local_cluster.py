"""A real Dask cluster that stays on loopback."""


def local_cluster(workers, threads, **options):
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers,
        threads_per_worker=threads,
        host="127.0.0.1",
        protocol="tcp://",
        processes=True,  # without them, Dask looks for an outside address
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        **options,
    )
