import threading
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from clspool.commands.folder_run import on_threads, processing
from clspool.commands.folder_run.memory_budget import MemoryBudget
from tests.commands.support import counts, run


@pytest.mark.slow
def test_small_files_that_decode_to_much_are_not_held_together(source, out, monkeypatch):
    monkeypatch.setattr(on_threads, "usable_cores", lambda: 15)
    monkeypatch.setattr(on_threads, "_CHUNK_FILES", 1)
    monkeypatch.setattr(processing, "_BUDGET_FOR_A_CORE", 1)
    side = 2100
    Image.fromarray(np.zeros((side, side), np.uint8)).save(source / "0.png")
    for index in range(1, 12):
        (source / f"{index}.png").hardlink_to(source / "0.png")
    tracemalloc.start()
    try:
        assert counts(run("Gaussian3x3", source, "-o", out, "--format", "npy")) == {"done": 12}
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8 * side**2


def test_the_budget_admits_a_giant_alone_and_never_blocks_a_holder():
    budget, used_when_admitted = MemoryBudget(100), []

    def giant():
        with budget.reservation(free=0) as reservation:
            reservation.grow_to(500)
            used_when_admitted.append(budget.used)

    thread = threading.Thread(target=giant)
    with (
        budget.reservation(free=0) as first,
        budget.reservation(free=0) as second,
        budget.reservation(free=10) as small,
    ):
        first.grow_to(60)
        second.grow_to(40)
        thread.start()
        first.grow_to(90)
        small.grow_to(10)
        assert budget.used == 130
    thread.join()
    assert used_when_admitted == [500]
    assert budget.used == 0
