"""What Pillow and OpenCV give for a `Resize`."""

import cv2
import numpy as np
from PIL import Image, ImageOps

METHODS = {
    "linear": (Image.Resampling.BILINEAR, cv2.INTER_LINEAR),
    "nearest": (Image.Resampling.NEAREST, cv2.INTER_NEAREST),
    "area": (Image.Resampling.BOX, cv2.INTER_AREA),
    "lanczos": (Image.Resampling.LANCZOS, cv2.INTER_LANCZOS4),
    "cubic": (Image.Resampling.BICUBIC, cv2.INTER_CUBIC),
}


def by_library(op, image):
    """Each plane and channel by itself."""
    planes = np.moveaxis(image, -1, 0) if op.channels_last else image
    resize = _by_pillow if op.like == "pillow" else _by_opencv
    resized = np.array([resize(op, np.ascontiguousarray(each)) for each in planes.reshape(-1, *planes.shape[-2:])])
    resized = resized.reshape(*planes.shape[:-2], *op.size)
    return np.moveaxis(resized, 0, -1) if op.channels_last else resized


def _by_pillow(op, plane):
    function = {"stretch": Image.Image.resize, "crop": ImageOps.fit, "pad": ImageOps.pad}[op.fit]
    return np.asarray(function(Image.fromarray(plane), op.size[::-1], METHODS[op.method][0]))


def _by_opencv(op, plane):
    method, (height, width), (new_height, new_width) = METHODS[op.method][1], plane.shape, op.size
    if op.fit == "crop":
        rows = np.clip(round(new_height / new_width * width), 1, height)
        columns = np.clip(round(new_width / new_height * height), 1, width)
        plane = plane[(height - rows) // 2 :, (width - columns) // 2 :][:rows, :columns]
    if op.fit != "pad":
        return cv2.resize(plane, op.size[::-1], interpolation=method)
    padded = np.zeros(op.size, plane.dtype)
    if box := ImageOps.pad(Image.new("L", (width, height), 1), op.size[::-1], 0).getbbox():
        left, top, right, bottom = box
        padded[top:bottom, left:right] = cv2.resize(plane, (right - left, bottom - top), interpolation=method)
    return padded


def largest_difference(op, image, resized):
    expected = by_library(op, image)
    assert (resized.shape, resized.dtype) == (expected.shape, image.dtype)
    return abs(resized.astype(np.float64) - expected).max()
