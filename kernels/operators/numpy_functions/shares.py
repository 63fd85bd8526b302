"""Arithmetic on sizes for sharing work among work-items. None of it notes a guard."""

from clspool.kernels.authoring.job_table import LONG, Field
from clspool.kernels.authoring.sizes import SizeLike, computed
from clspool.kernels.authoring.target import Target


def group_size(target: Target) -> int:
    """A power of two. On a CPU each work-item has a long loop of its own."""
    return 1 if target.is_cpu else power_of_two(target.max_local_size, 256)


def groups_wanted(target: Target) -> int:
    """Enough work-groups to keep the device busy."""
    return target.compute_units * 8


def least(*limits: SizeLike) -> SizeLike:
    """The least of the limits, but no less than 1."""
    return computed(_least, *limits)


def power_of_two(*limits: SizeLike) -> SizeLike:
    """The largest that is within the `least` of the limits."""
    return computed(_power_of_two_within, *limits)


def long_fields(*sizes: SizeLike) -> tuple[Field, ...]:
    return tuple((LONG, size) for size in sizes)


def _least(*limits: int) -> int:
    return max(min(limits), 1)


def _power_of_two_within(*limits: int) -> int:
    return 1 << _least(*limits).bit_length() - 1
