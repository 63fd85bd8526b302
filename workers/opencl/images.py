"""Plans the copies between a batch's buffers and the images that its kernels take.

A plan keeps every array in a buffer. One that passes from a kernel's image to the next kernel's stays in that image.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from clspool.kernels.planning.plan import Launch, PointerArgument, TensorArgument
from clspool.workers.compiling.image_formats import ImageFormat
from clspool.workers.compiling.programs import Kernel

# A small image is used again only once this many of its format are idle, so that a CPU runs jobs side by side.
_SPARE, _SMALL_BYTES = 6, 1 << 20


class ImageUse(NamedTuple):
    """An argument is the image with that `number`. It is loaded from its buffer before the launch, or stored after.

    The launch must come `after` the one before it that had the image, if there is one.
    """

    number: int
    loads: bool
    stores: bool
    after: tuple[int, ...]


@dataclass(eq=False)
class _Stay:
    """An array's time in an image: the launch and position of each use, and of the last that writes."""

    format: ImageFormat
    uses: list[tuple[int, int]]
    last_write: tuple[int, int] | None = None
    is_needed_after: bool = False


def plan_images(
    launches: Sequence[Launch], kernels: Sequence[Kernel], outputs: Sequence[int]
) -> tuple[list[ImageFormat], dict[tuple[int, int], ImageUse]]:
    """The images, and their uses by launch and position. `outputs` are slots."""
    stays = _stays(launches, kernels, outputs)
    formats, uses = list[ImageFormat](), {}
    idle: defaultdict[ImageFormat, list[int]] = defaultdict(list)
    ending: defaultdict[int, list[int]] = defaultdict(list)  # the images whose last use is that launch
    latest: dict[int, int] = {}  # the launch that last had each image
    launch = 0
    for stay in stays:
        while launch < stay.uses[0][0]:
            for number in ending.pop(launch, ()):
                idle[formats[number]].append(number)
            launch += 1
        if len(idle[stay.format]) < (_SPARE if stay.format.nbytes <= _SMALL_BYTES else 1):
            idle[stay.format].insert(0, len(formats))
            formats.append(stay.format)
        number = idle[stay.format].pop(0)
        ending[stay.uses[-1][0]].append(number)
        for use in stay.uses:
            after = () if latest.get(number, use[0]) == use[0] else (latest[number],)
            uses[use] = ImageUse(number, use == stay.uses[0], stay.is_needed_after and use == stay.last_write, after)
            latest[number] = use[0]
    return formats, uses


def _stays(launches: Sequence[Launch], kernels: Sequence[Kernel], outputs: Sequence[int]) -> list[_Stay]:
    """In the order in which they begin. Any other use of a slot ends those in it."""
    arguments = list(_arguments(launches, kernels))
    tangled = _tangled_slots(arguments)
    stays: list[_Stay] = []
    current: defaultdict[int, dict[int, _Stay]] = defaultdict(dict)  # by slot and offset
    for use, argument, image in arguments:
        own = current[argument.slot]
        # A kernel may overwrite an input, which no later one must see.
        is_spoiled = image and not argument.written and kernels[use[0]].images[use[1]].may_be_written
        if image is None or is_spoiled or argument.slot in tangled:
            for stay in own.values():
                stay.is_needed_after = True
            own.clear()
        if image:
            stay = own.get(argument.offset) or _Stay(image, [], is_needed_after=argument.slot in outputs)
            if not stay.uses:
                stays.append(stay)
            if not is_spoiled:
                own[argument.offset] = stay
            stay.uses.append(use)
            stay.last_write = use if argument.written else stay.last_write
    return stays


def _arguments(
    launches: Sequence[Launch], kernels: Sequence[Kernel]
) -> Iterator[tuple[tuple[int, int], Any, ImageFormat | None]]:
    for index, (launch, kernel) in enumerate(zip(launches, kernels, strict=True)):
        for position, argument in enumerate(launch.arguments):
            if type(argument) is PointerArgument and position in kernel.images:
                yield (index, position), argument, kernel.images[position](argument)
            elif isinstance(argument, PointerArgument | TensorArgument):
                yield (index, position), argument, None


def _tangled_slots(arguments: Sequence[tuple[object, Any, ImageFormat | None]]) -> set[int]:
    """Those in which two unlike images share bytes."""
    places = sorted({(argument.slot, argument.offset, image) for _, argument, image in arguments if image})
    return {a[0] for a, b in pairwise(places) if a[0] == b[0] and a[1] + a[2].nbytes > b[1]}
