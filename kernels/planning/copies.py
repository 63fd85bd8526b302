"""Leaves out the copies around users' kernels that protect nothing, so that a chain of them works in one place."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from clspool.kernels.authoring.tensor import Space, Storage, Tensor
from clspool.kernels.planning.plan import Launch, PointerArgument, TensorArgument


class Use(NamedTuple):
    """A launch and the storages that it touches. A *private copy* also has the `places` that it reads and writes."""

    launch: Launch
    reads: Sequence[Storage]
    writes: Sequence[Storage]
    places: tuple[object, object] | None = None


def place_in_storage(tensor: Tensor) -> object:
    """Equal for two tensors that would have the same bytes if their storages were one."""
    return tensor.storage.nbytes, tensor.jobs, tensor.job_stride, tensor.offset, tensor.size


def without_needless_copies(uses: list[Use], slots: Mapping[Storage, int], zeroed: Collection[Storage]) -> list[Use]:
    """If a private copy is the last that is done with its source, the two storages become one."""
    if not any(use.places for use in uses):
        return uses
    uses = _without_detours(uses)
    positions, dropped = _positions(uses), set[int]()
    merged: dict[Storage, Storage] = {}  # each storage that gives way, and the one that it gives way to
    for position, (_, reads, writes, places) in enumerate(uses):
        if not places or reads[0].space is not Space.SCRATCH or positions[writes[0]][0] != position:
            continue
        source, destination = _survivor(merged, reads[0]), writes[0]
        # Jobs of unlike sizes have a copy each.
        rest = positions[reads[0]][positions[reads[0]].index(position) :]
        if not all(_is_in_step(uses[each], destination) for each in rest) or destination in zeroed:
            continue
        if destination.space is Space.SCRATCH:
            merged[destination] = source
        elif source not in zeroed and source.space is Space.SCRATCH:
            merged[source] = destination
        else:
            continue
        dropped.update(rest)
    merged = {storage: _survivor(merged, storage) for storage in merged}
    numbers = {slots[storage]: slots[survivor] for storage, survivor in merged.items()}
    return [_moved(use, merged, numbers) for position, use in enumerate(uses) if position not in dropped]


def _without_detours(uses: list[Use]) -> list[Use]:
    """Bare pointers need a batch's arrays spaced out. A copy that packs them for one that spaces them again goes."""
    positions, result = _positions(uses), dict(enumerate(uses))
    for storage, own in positions.items():
        first, second = uses[own[0]], uses[own[-1]]
        if len(own) != 2 or storage.space is not Space.SCRATCH or not (first.places and second.places):
            continue
        is_round_trip = first.writes[0] is second.reads[0] is storage and first.places == second.places[::-1]
        if is_round_trip and positions[first.reads[0]][-1] == own[0] and result.get(own[0]) is first:
            # A copy's arguments are its window, its source, its destination and its size.
            launch = second.launch._replace(arguments=(*first.launch.arguments[:2], *second.launch.arguments[2:]))
            result[own[1]] = Use(launch, first.reads, second.writes, (first.places[0], second.places[1]))
            del result[own[0]]
    return list(result.values())


def _positions(uses: Sequence[Use]) -> dict[Storage, list[int]]:
    positions = defaultdict(list)
    for position, use in enumerate(uses):
        for storage in dict.fromkeys([*use.reads, *use.writes]):
            positions[storage].append(position)
    return positions


def _is_in_step(use: Use, destination: Storage) -> bool:
    return use.places is not None and use.places[0] == use.places[1] and use.writes[0] is destination


def _survivor(merged: Mapping[Storage, Storage], storage: Storage) -> Storage:
    while storage in merged:
        storage = merged[storage]
    return storage


def _moved(use: Use, merged: Mapping[Storage, Storage], numbers: Mapping[int, int]) -> Use:
    """A kernel may write to an input that was a copy, so what it reads of a merged storage counts as written."""
    if not any(storage in merged for storage in (*use.reads, *use.writes)):
        return use
    arguments = tuple(
        each._replace(slot=numbers[each.slot])
        if isinstance(each, PointerArgument | TensorArgument) and each.slot in numbers
        else each
        for each in use.launch.arguments
    )
    reads = [storage for storage in use.reads if storage not in merged]
    writes = [merged.get(storage, storage) for storage in use.writes]
    writes += [merged[storage] for storage in use.reads if storage in merged]
    return Use(use.launch._replace(arguments=arguments), reads, writes)
