"""Sizes that stand for many values, so that one trace and one set of launches serve arrays of every shape.

A `Size` is a polynomial in variables, such as an input's height. Code may treat it as an `int`. Whatever that code
learns of it, by a comparison or by `int()`, is answered for one example and noted as a *guard*. The code's result then
holds for all the values that pass those guards. So never cache a function of a `Size`: a hit would note no guard.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

SizeLike: TypeAlias = Any  # an `int` or a `Size`. Arithmetic gives an `int` wherever the variables cancel
_Terms: TypeAlias = dict[tuple["Atom", ...], int]

_INFIX = {operator.floordiv: "//", operator.mod: "%"}
_LONGEST_ATOM = 2000  # characters. Past that, a size is pinned rather than nested any deeper


class Atom(str):
    """A factor of a term, as Python source: a variable, which is never negative, or a `function` of `operands`."""

    function: Callable[..., int] | None = None
    operands: tuple[SizeLike, ...] = ()
    variables: frozenset[str]
    is_never_negative = True


class Size:
    """A sum of `terms`, each a product of atoms with a coefficient. Equal polynomials have the same `text`."""

    __slots__ = ("terms", "text", "variables")
    __array_ufunc__ = None  # NumPy's integers then leave arithmetic to this class

    def __init__(self, terms: _Terms) -> None:
        self.terms = dict(sorted(terms.items()))
        self.variables: frozenset[str] = frozenset().union(*[atom.variables for atoms in terms for atom in atoms])
        self.text = _text(self.terms)

    def __add__(self, other: SizeLike) -> SizeLike:
        return _sum([*self.terms.items(), *terms_of(other).items()]) if _is_whole(other) else NotImplemented

    def __mul__(self, other: SizeLike) -> SizeLike:
        if not _is_whole(other):
            return NotImplemented
        return _sum((tuple(sorted(a + b)), m * n) for a, m in self.terms.items() for b, n in terms_of(other).items())

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> SizeLike:
        return self * -1

    def __sub__(self, other: SizeLike) -> SizeLike:
        return self + -other

    def __rsub__(self, other: SizeLike) -> SizeLike:
        return -self + other

    def __floordiv__(self, other: SizeLike) -> SizeLike:
        return _quotient(self, other)

    def __rfloordiv__(self, other: SizeLike) -> SizeLike:
        return _quotient(other, self)

    def __mod__(self, other: SizeLike) -> SizeLike:
        return _remainder(self, other)

    def __rmod__(self, other: SizeLike) -> SizeLike:
        return _remainder(other, self)

    def __eq__(self, other: object) -> bool:
        if not _is_whole(other):
            return NotImplemented
        return is_same(self, other) or _current.get().is_zero(self - other)

    def __ge__(self, other: SizeLike) -> bool:
        return _current.get().is_at_least_zero(self - other)

    def __le__(self, other: SizeLike) -> bool:
        return _current.get().is_at_least_zero(other - self)

    def __lt__(self, other: SizeLike) -> bool:
        return not self >= other

    def __gt__(self, other: SizeLike) -> bool:
        return not self <= other

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return _current.get().pin(self)

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        """The example's value, as error messages need."""
        guards = _current.get(None)
        return str(guards.example(self)) if guards and guards.values.keys() >= self.variables else self.text


def variable(name: str) -> Size:
    atom = Atom(name)
    atom.variables = frozenset([name])
    return Size({(atom,): 1})


def computed(function: Callable[..., int], *operands: SizeLike) -> SizeLike:
    """`function` of these sizes, with no guard. It is a plain function of integers, negative only if one of them is."""
    if not any(isinstance(each, Size) for each in operands):
        return function(*operands)
    texts = [f"({text_of(each)})" for each in operands]
    infix = _INFIX.get(function)
    atom = _atom(f"({infix.join(texts)})" if infix else f"{function.__name__}({', '.join(texts)})", function, operands)
    atom.is_never_negative = all(map(_is_never_negative, operands))
    if len(atom) > _LONGEST_ATOM and _current.get().values.keys() >= atom.variables:
        return function(*map(int, operands))
    return Size({(atom,): 1})


def reported(function: Callable[..., Sequence[int] | None], operands: Sequence[SizeLike]) -> Sequence[SizeLike]:
    """The sizes that any function gives for these, with the guard that it gives some. It does for the example."""
    return _current.get().report(function, operands)


def is_same(a: SizeLike, b: SizeLike) -> bool:
    """Whether they are equal for all values. Unlike `==`, this notes no guard."""
    return text_of(a) == text_of(b)


def text_of(size: SizeLike) -> str:
    return size.text if type(size) is Size else str(size)


def terms_of(size: SizeLike) -> _Terms:
    return size.terms if type(size) is Size else {(): operator.index(size)}


def variables_of(sizes: Iterable[SizeLike]) -> frozenset[str]:
    return frozenset().union(*[size.variables for size in sizes if type(size) is Size])


def substitute(size: SizeLike, replacements: Mapping[str, SizeLike]) -> SizeLike:
    """With each atom that has a replacement replaced, all at once."""
    if type(size) is not Size or not any(atom in size.text for atom in replacements):
        return size

    def replaced(atom: Atom) -> SizeLike:
        if atom in replacements:
            return replacements[atom]
        if atom.function is None or atom.isidentifier():
            return Size({(atom,): 1})
        operands = [substitute(each, replacements) for each in atom.operands]
        return atom.function(*operands) if atom.function in _INFIX else computed(atom.function, *operands)

    return sum(math.prod(map(replaced, atoms), start=factor) for atoms, factor in size.terms.items())


def example_of(size: SizeLike) -> int:
    """The example's value, with no guard: only for a choice that is right whatever the value."""
    return _current.get().example(size) if type(size) is Size else int(size)


def simplified(size: SizeLike) -> SizeLike:
    """With the equalities that are guarded so far put in, so that `is_same` sees them."""
    return substitute(size, _current.get().equalities) if type(size) is Size else size


class Guards:
    """What has been learnt of the sizes, whose variables have these example `values`. It may go on from `earlier`."""

    def __init__(self, values: Mapping[str, int], earlier: Guards | None = None) -> None:
        self.values = dict(values)
        self._examples = dict(values)
        self.equalities: dict[str, SizeLike] = dict(earlier.equalities) if earlier else {}
        self.pinned: set[str] = set()  # the variables in sizes that were made an `int`
        self._conditions: dict[str, tuple[Size, str]] = dict(earlier._conditions) if earlier else {}
        self._reports: list[Atom] = list(earlier._reports) if earlier else []
        # In order, since each may build on those before it, to a depth that recursion could not reach.
        self.reports = {str(atom): self.example(Size({(atom,): 1})) for atom in self._reports}

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @property
    def fixed(self) -> set[str]:
        """What may have only its example's value."""
        return self.pinned | {atom for atom, value in self.equalities.items() if type(value) is not Size}

    def example(self, size: SizeLike) -> int:
        def value(atom: Atom) -> int:
            if atom not in self._examples and atom.function:
                self._examples[atom] = atom.function(*map(self.example, atom.operands))
            return self._examples[atom]

        return sum(math.prod(map(value, atoms), start=factor) for atoms, factor in terms_of(size).items())

    def is_at_least_zero(self, size: SizeLike) -> bool:
        size = substitute(size, self.equalities)
        holds = self.example(size) >= 0
        if not _is_never_negative(size):
            self._note(size, ">= 0" if holds else "< 0")
        return holds

    def is_zero(self, size: SizeLike) -> bool:
        size = substitute(size, self.equalities)
        holds = self.example(size) == 0
        self._note(size, "== 0" if holds else "!= 0")
        if holds and type(size) is Size:
            self._solve(size)
        return holds

    def pin(self, size: Size) -> int:
        value = self.example(size)
        self._note(size, f"== {value}")
        self.pinned |= size.variables
        return value

    def report(self, function: Callable[..., Sequence[int] | None], operands: Sequence[SizeLike]) -> list[SizeLike]:
        remembered = functools.lru_cache(maxsize=1)(function)
        count = len(remembered(*map(self.example, operands)) or ())
        parts: list[Callable[..., int]] = [lambda *values: remembered(*values) is not None]
        parts += [lambda *values, at=at: remembered(*values)[at] for at in range(count)]  # type: ignore[index]
        atoms = [_atom(f"v{len(self._reports)}_{at}", part, operands) for at, part in enumerate(parts)]
        self._reports += atoms
        gives_some, *sizes = [Size({(atom,): 1}) for atom in atoms]
        self._note(gives_some, "!= 0")
        return sizes

    def function(self, results: Sequence[SizeLike]) -> Callable[..., tuple[int, ...] | None]:
        """Takes the variables' values in order, and gives those of `results`, or `None` if a guard fails."""
        namespace: dict[str, Any] = {}
        names: dict[Atom, str] = {}
        lines = [f"def evaluate({', '.join(self.values)}):"]

        def name_of(atom: Atom) -> str:
            """Each atom is computed once, and not before the guards that precede its first use."""
            if atom.function and atom not in names:
                operands, function = [f"({source_of(each)})" for each in atom.operands], f"f{len(names)}"
                names[atom], namespace[function], infix = f"t{len(names)}", atom.function, _INFIX.get(atom.function)
                lines.append(
                    f"{names[atom]} = " + (infix.join(operands) if infix else f"{function}({','.join(operands)})")
                )
            return names.get(atom, atom)

        def source_of(size: SizeLike) -> str:
            return _text({tuple(map(name_of, atoms)): factor for atoms, factor in terms_of(size).items()})

        for size, comparison in self._conditions.values():
            lines.append(f"if not {source_of(size)} {comparison}: return None")
        lines.append(f"return ({''.join(f'{source_of(each)}, ' for each in results)})")
        exec("\n    ".join(lines), namespace)  # it holds only integers and the names above
        evaluate: Callable[..., tuple[int, ...] | None] = namespace.pop("evaluate")
        return evaluate

    def _note(self, size: SizeLike, comparison: str) -> None:
        if type(size) is Size:
            self._conditions.setdefault(f"{size.text} {comparison}", (size, comparison))

    def _solve(self, zero: Size) -> None:
        """Express the last atom that stands by itself in terms of the others."""
        for atoms, factor in reversed(zero.terms.items()):
            if len(atoms) == 1 and abs(factor) == 1 and zero.text.count(atoms[0]) == 1:
                solution = {str(atoms[0]): Size({atoms: 1}) - zero * factor}
                self.equalities = {atom: substitute(each, solution) for atom, each in self.equalities.items()}
                self.equalities |= solution
                return


_current: ContextVar[Guards] = ContextVar("guards")


def _atom(text: str, function: Callable[..., int], operands: Sequence[SizeLike]) -> Atom:
    atom = Atom(text)
    atom.function, atom.operands, atom.variables = function, tuple(operands), variables_of(operands)
    return atom


def _text(terms: Mapping[Any, int]) -> str:
    return " + ".join("*".join(atoms if n == 1 and atoms else (str(n), *atoms)) for atoms, n in terms.items())


def _is_whole(value: object) -> bool:
    return isinstance(value, Size | int | np.integer)


def _is_never_negative(size: SizeLike) -> bool:
    terms = terms_of(size).items()
    return all(factor >= 0 and all(atom.is_never_negative for atom in atoms) for atoms, factor in terms)


def _sum(terms: Iterable[tuple[tuple[Atom, ...], int]]) -> SizeLike:
    total: _Terms = {}
    for atoms, factor in terms:
        total[atoms] = total.get(atoms, 0) + factor
    total = {atoms: factor for atoms, factor in total.items() if factor}
    return Size(total) if any(total) else total.get((), 0)


def _exact_quotient(dividend: SizeLike, divisor: SizeLike) -> SizeLike | None:
    """If the divisor goes into the dividend whatever the values, as far as a simple look shows."""
    if is_same(dividend, divisor):
        return 1
    (divisor_atoms, by), *others = terms_of(divisor).items()
    quotient = []
    for atoms, factor in terms_of(dividend).items():
        rest = list(atoms)
        if factor and (others or factor % by or any(atoms.count(a) < divisor_atoms.count(a) for a in divisor_atoms)):
            return None
        for atom in divisor_atoms if factor else ():
            rest.remove(atom)
        quotient.append((tuple(rest), factor // by))
    return _sum(quotient)


def _quotient(dividend: SizeLike, divisor: SizeLike) -> SizeLike:
    exact = _exact_quotient(dividend, divisor)
    return computed(operator.floordiv, dividend, divisor) if exact is None else exact


def _remainder(dividend: SizeLike, divisor: SizeLike) -> SizeLike:
    return computed(operator.mod, dividend, divisor) if _exact_quotient(dividend, divisor) is None else 0
