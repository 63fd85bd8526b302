"""The images of nuclei for `imaging`. As a program, it prints pyclesperanto's seconds for its two chains."""

import statistics
import time
from typing import Any

import numpy as np

SIDE, NUCLEI = 2048, 3000
SIGMA, TOP_HAT, THRESHOLD = 2, 31, 700
MEASURED = ("label", "area", "centroid", "intensity_mean")


def plates() -> list[np.ndarray]:
    """Round nuclei of unlike sizes, on a sloping background with noise."""
    rng = np.random.default_rng(0)
    image = np.add.outer(np.linspace(500, 1500, SIDE), np.linspace(0, 900, SIDE)) + rng.normal(0, 60, (SIDE, SIDE))
    distances = np.hypot(*np.mgrid[-12:13, -12:13])
    for y, x in rng.integers(0, SIDE - 25, (NUCLEI, 2)):
        image[y : y + 25, x : x + 25] += (distances < rng.uniform(5, 11)) * rng.uniform(1500, 3000)
    return [np.ascontiguousarray(np.rot90(image, turns), np.uint16) for turns in range(4)]


def main() -> None:
    import pyclesperanto as cle

    cle.select_device("", "gpu")

    def flattened(image: Any) -> Any:
        smooth = cle.gaussian_blur(image, sigma_x=SIGMA, sigma_y=SIGMA)
        return cle.top_hat(smooth, radius_x=TOP_HAT // 2, radius_y=TOP_HAT // 2, connectivity="box")

    def masked(image: Any) -> Any:
        return cle.pull(cle.greater_constant(flattened(image), scalar=THRESHOLD))

    def measured(image: Any) -> Any:
        labels = cle.connected_component_labeling(cle.threshold_otsu(flattened(image)), connectivity="sphere")
        return cle.labels_statistics(intensity=image, label=labels)

    images = plates()
    assert 0.05 < masked(cle.push(images[0])).mean() < 0.3 and len(measured(cle.push(images[0]))["area"]) > NUCLEI / 2
    for function in masked, measured:
        times = []
        for image in images * 3:
            start = time.perf_counter()
            function(cle.push(image))
            times.append(time.perf_counter() - start)
        print(statistics.median(times))


if __name__ == "__main__":
    main()
