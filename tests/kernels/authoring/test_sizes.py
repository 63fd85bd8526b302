import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from clspool.kernels.authoring.sizes import Guards, computed, is_same, reported, simplified, variable

HEIGHT, WIDTH = variable("s0"), variable("s1")
STEPS = [
    operator.add,
    operator.sub,
    operator.mul,
    min,
    max,
    lambda a, b: a // b if b else a,
    lambda a, b: a % b if b > 0 else b,
    lambda a, b: a if a == b else 7,
    lambda a, b: computed(min, a, b),
    lambda a, b: int(a) + b,
]


def calculate(steps, height, width):
    values = [height, width, 1, 3]
    for function, first, second in steps:
        values.append(function(values[first % len(values)], values[second % len(values)]))
    return values


@settings(max_examples=200)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9), st.integers(0, 9)), max_size=6), st.integers(0, 35)
)
def test_a_result_is_right_for_all_the_values_that_pass_its_guards(steps, example):
    guards = Guards({"s0": example // 6, "s1": example % 6})
    with guards.active():
        evaluate = guards.function([simplified(each) for each in calculate(steps, HEIGHT, WIDTH)])
    assert evaluate(*divmod(example, 6)) is not None
    for sizes in (divmod(each, 6) for each in range(36)):
        assert evaluate(*sizes) in (None, tuple(calculate(steps, *sizes)))


def test_arithmetic_needs_no_guard():
    assert is_same((HEIGHT + 2) * (WIDTH - 1), HEIGHT * WIDTH - HEIGHT + 2 * WIDTH - 2)
    assert is_same(6 * HEIGHT * WIDTH // (2 * WIDTH), 3 * HEIGHT)
    assert (HEIGHT - HEIGHT, type(HEIGHT * 0)) == (0, int)


def test_a_long_chain_of_reports_needs_no_recursion():
    guards = Guards({"s0": 5})
    with guards.active():
        size = HEIGHT
        for _ in range(3000):
            (size,) = reported(lambda value: [value + 1] if value < 4000 else None, [size])
    assert Guards({"s0": 7}, guards).example(size) == 3007
    assert (guards.function([size])(9), guards.function([size])(2000)) == ((3009,), None)
