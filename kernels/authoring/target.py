"""What an operator may know about the device that it is configured for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from clspool.kernels.authoring.program import Program


class Choice(NamedTuple):
    """How to run one `config_id`. `None` leaves the operator's default."""

    variant: str | None = None
    local_size: tuple[int, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class Target:
    """A device as plain data, which an operator's `configure` is given. Make one yourself only for a test.

    Parameters
    ----------
    kind : {"cpu", "gpu", "accelerator"}
        The type of device.
    vendor, architecture : str
        Such as "nvidia" and "sm_90". For other vendors the architecture is the device's name.
    features : frozenset of str
        Any of "fp64", "fp16", "shared_memory" (the device works in the host's memory), "exact_divide_sqrt" (it
        takes `-cl-fp32-correctly-rounded-divide-sqrt`), "integer_dot" and "arm_integer_dot" (Khronos's and Arm's dot
        product of bytes), "ptx" (NVIDIA's inline assembly) and, on CPUs whose compiler has the built-ins,
        "avx2", "avx512" and "avx512vnni". With "misrounds_doubles", `load_program` replaces the driver's `trunc`,
        `round` and `rint`.
    compute_units, max_local_size : int
        The number of cores or multiprocessors, and the most work-items in a work-group.
    local_memory, alignment : int
        In bytes: a work-group's local memory, and the multiple on which a buffer starts.
    tuning : mapping
        The tuned variant and local size for each `config_id`.
    preferred_variants, broken_variants : frozenset of str
        The variants that `choose` takes first, and those that it avoids since they failed on this device.
    group_limits : mapping
        The programs that turned out to take smaller work-groups than `max_local_size`, each with its limit.

    Examples
    --------
    >>> k.Target(kind="gpu", broken_variants=frozenset({"fast"})).choose("Blend", ["fast", "general"])
    'general'
    """

    kind: str = "cpu"
    vendor: str = ""
    architecture: str = ""
    features: frozenset[str] = frozenset()
    compute_units: int = 1
    max_local_size: int = 256
    local_memory: int = 32 * 1024
    alignment: int = 128
    tuning: Mapping[str, Choice] = field(default_factory=dict, hash=False)
    preferred_variants: frozenset[str] = frozenset()
    broken_variants: frozenset[str] = frozenset()
    group_limits: Mapping[Program, int] = field(default_factory=dict, hash=False, repr=False)

    @property
    def is_cpu(self) -> bool:
        return self.kind == "cpu"

    def for_program(self, program: Program | None) -> "Target":
        """This target, or a copy with a lower `max_local_size` if `program` needs one."""
        limit = self.group_limits.get(program) if self.group_limits and program else None
        return replace(self, max_local_size=limit) if limit and limit < self.max_local_size else self

    def choose(self, config_id: str, variants: Sequence[str]) -> str:
        """The variant to run: a preferred one, else the tuned one, else the first that has not failed on this device.

        Parameters
        ----------
        config_id : str
            The key under which the tuner keeps its choice.
        variants : sequence of str
            Those that this device can run, with the general one last. That one is given if all have failed.
        """
        usable = [variant for variant in variants if variant not in self.broken_variants] or [variants[-1]]
        tuned = self.tuning.get(config_id, Choice()).variant
        return max(usable, key=lambda variant: (variant in self.preferred_variants, variant == tuned))
