"""The blocking interface over a Dask cluster. Dask itself is imported only when a cluster is opened."""

from clspool.engine.cluster.cluster import Cluster, open_cluster

__all__ = ["Cluster", "open_cluster"]
