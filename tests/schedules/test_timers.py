from clspool.schedules.timers import Timers


def test_items_come_due_in_order_and_once():
    timers = Timers()
    for item, due in [("c", 3), ("a", 1), ("b", 2), ("a", 0), ("d", 9)]:
        timers.add(item, due)
    timers.discard("b")
    assert list(timers.pop_due(5)) == ["a", "c"]
    assert timers.next_due == 9


def test_discarded_items_do_not_pile_up_behind_an_earlier_one():
    timers = Timers()
    timers.add("first", 1)
    for item in range(10_000):
        timers.add(item, 3600)
        timers.discard(item)
    assert len(timers._heap) < 100
