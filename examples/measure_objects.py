"""From a folder of pictures to a table: finds the bright objects in each, and measures them.

    clspool run examples/measure_objects.py:objects FOLDER -o out --grey --format tiff --table objects.csv
    python examples/measure_objects.py FOLDER picture.png

The first writes the table and each picture's labels. The second does the same work from Python, and draws it.
"""

import functools
import sys
from pathlib import Path

import clspool
from clspool import kernels as k
from clspool.kernels import ndimage

measure = k.RegionProps(("label", "area", "centroid", "intensity_mean"))


@k.pipeline
def objects(image):
    flat = ndimage.white_tophat(ndimage.gaussian_filter(image, 2), size=81)  # without the uneven background
    mask = ndimage.binary_fill_holes(flat > k.Otsu()(flat))
    labels, _ = ndimage.label(ndimage.binary_opening(mask, iterations=2))  # without specks
    return {**measure(labels, image), "labels": labels}


def draw(folder, destination):
    from matplotlib.figure import Figure

    paths, read = sorted(Path(folder).iterdir()), functools.partial(clspool.read, grey=True)
    figure = Figure((5 * len(paths), 4.2), layout="constrained")
    with clspool.open_blocking() as engine:
        for path, result in zip(paths, engine.map(objects, paths, load=read), strict=True):
            found, axes = result.unwrap(), figure.add_subplot(1, len(paths), result.id + 1)
            axes.imshow(read(path), cmap="gray")
            axes.contour(found["labels"] > 0, [0.5], colors="orange", linewidths=0.8)
            axes.plot(found["centroid-1"], found["centroid-0"], ".", color="crimson", markersize=3)
            axes.set_title(f"{path.name}: {len(found['label'])} objects", parse_math=False)
            axes.set_axis_off()
    figure.savefig(destination)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    draw(*sys.argv[1:])
