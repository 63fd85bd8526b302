"""The snapshots of the arrays that a pipeline's function captures."""

import weakref
from collections.abc import Callable

from clspool.kernels.authoring.constant import Constant, next_serial, table
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.tensor import TensorInfo


class Captures:
    """One snapshot for all signatures, also of an array that the function computes anew each time."""

    def __init__(self) -> None:
        self._serial = next_serial()
        self._by_identity: dict[int, tuple[weakref.ref[Array], Constant]] = {}
        self._by_content: weakref.WeakValueDictionary[tuple[TensorInfo, str], Constant] = weakref.WeakValueDictionary()

    def for_one_run(self) -> Callable[[Array], Constant]:
        """An array that an earlier run captured stays as it was then. Within a run, the function may change one."""
        earlier = self._by_identity.copy()

        def capture(array: Array) -> Constant:
            known = earlier.get(id(array))
            if known and known[0]() is array:
                return known[1]
            snapshot = table(array)
            snapshot.serial = self._serial  # whoever holds the pipeline holds its snapshots
            snapshot = self._by_content.setdefault((snapshot.info, snapshot.key), snapshot)
            self._by_identity[id(array)] = weakref.ref(array), snapshot
            return snapshot

        return capture

    def forget_dropped(self) -> None:
        self._by_identity = {key: each for key, each in self._by_identity.copy().items() if each[0]() is not None}
