import pytest

from clspool import kernels as k


def test_windows():
    window = k.Window.over((3, 21), (1, 8))
    assert (window[1], window.global_size) == ((0, 24, 8), (3, 3))
    assert [part[1] for part in window.split(-1, 2)] == [(0, 8, 8), (8, 24, 8)]
    assert all(map(window.contains, window.split(0, 99)))
    for other in [(4, 12, 8), (0, 8, 4), (8, 32, 8)]:
        assert not window.contains(k.Window((0, 3, 1), other))
    with pytest.raises(ValueError, match="whole number of steps"):
        k.Window((0, 7, 2))


def test_configure_needs_no_device():
    configuration = k.Sobel3x3().configure(k.Target(), k.TensorInfo((9, 33), "uint8"))
    assert configuration.border == (1, 1, 1, 1)
    assert configuration.config_id.startswith("Sobel3x3/uint8/")
