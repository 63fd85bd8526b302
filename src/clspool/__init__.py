"""Push streams of arrays through OpenCL devices as fast as the hardware allows."""

from clspool import kernels
from clspool.engine.blocking.engine import BlockingEngine, open_blocking
from clspool.engine.cluster import Cluster, open_cluster
from clspool.engine.engine import Engine, devices, open_engine
from clspool.engine.explain import explain
from clspool.engine.jobs import Job
from clspool.engine.msgpack_format import pack, unpack
from clspool.engine.results import Result
from clspool.engine.server.client import Client, connect
from clspool.engine.server.connection import Connection, open_connection
from clspool.engine.statistics import Statistics, WorkerStatistics
from clspool.engine.streams.channel import JobChannel
from clspool.engine.streams.result_queue import ResultChannel
from clspool.errors import BuildError, DeviceError, Error, FormatError, InvalidJobError, JobTimeoutError, ServerError
from clspool.files.reading import read
from clspool.kernels.authoring.constant import Constant, constant
from clspool.workers.devices.device import Device

__version__ = "0.2.0"

__all__ = [
    "BlockingEngine",
    "BuildError",
    "Client",
    "Cluster",
    "Connection",
    "Constant",
    "Device",
    "DeviceError",
    "Engine",
    "Error",
    "FormatError",
    "InvalidJobError",
    "Job",
    "JobChannel",
    "JobTimeoutError",
    "Result",
    "ResultChannel",
    "ServerError",
    "Statistics",
    "WorkerStatistics",
    "connect",
    "constant",
    "devices",
    "explain",
    "kernels",
    "open_blocking",
    "open_cluster",
    "open_connection",
    "open_engine",
    "pack",
    "read",
    "unpack",
]
