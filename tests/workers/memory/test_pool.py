import numpy as np

from clspool.workers.memory.pool import HostPool


def test_a_block_returns_only_when_its_last_view_has_gone():
    pool = HostPool(1 << 20, shared=False, on_drop=print)
    block = pool.take(1000)
    part = np.ndarray((10, 10), np.int32, pool.lease(block))[3].view(np.uint8)[::2]
    assert pool.take(1000) is not block
    del part
    assert pool.take(1000) is block


def test_idle_and_leased_memory_are_bounded():
    dropped = []
    pool = HostPool(1 << 20, shared=False, on_drop=dropped.append)
    blocks = [pool.take(1 << 18) for _ in range(6)]
    leases = [pool.lease(block) for block in blocks]
    assert not pool.can_lease
    del leases
    assert pool.can_lease
    assert len(dropped) == 2
