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
    """A device, as plain data.

    `features` may hold "fp64", "fp16", "shared_memory" (the device works in the host's memory), "ptx"
    (NVIDIA's inline assembly) and, on CPUs whose compiler has the built-ins, "avx2" and "avx512vnni".
    `group_limits` holds the programs that turned out to take smaller work-groups than `max_local_size`.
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
        """One of `variants`: a preferred one, else the tuned one, else the first that works here."""
        usable = [variant for variant in variants if variant not in self.broken_variants] or [variants[-1]]
        tuned = self.tuning.get(config_id, Choice()).variant
        return max(usable, key=lambda variant: (variant in self.preferred_variants, variant == tuned))
