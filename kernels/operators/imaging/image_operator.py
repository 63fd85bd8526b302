"""The base of the operators that must know which of an array's axes are an image's rows and columns."""

from dataclasses import replace

from clspool.kernels.authoring.checks import check_choice
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.tensor import TensorInfo

LONGEST_SIDE = 2**31 - 1


class ImageOperator(Operator):
    """A dataclass over images of shape (..., H, W), or (..., H, W, C) with its field `channels_last`."""

    channels_last: bool | None

    @property
    def has_neighbours(self) -> bool:
        """Whether a result depends on other elements than the one at its place, and so on `channels_last`."""
        return True

    def for_pieces(self) -> Operator:
        """Settles `channels_last`, or a piece that is three or four pixels wide would be refused as a colour image."""
        return self if self.channels_last is not None else replace(self, channels_last=False)  # type: ignore[type-var]

    def _row_axis(self, info: TensorInfo) -> int:
        return info.ndim - (3 if self.channels_last else 2)

    def _checked_row_axis(self, image: TensorInfo) -> int:
        check_choice(self, "channels_last", self.channels_last, (None, True, False))
        rows = self._row_axis(image)
        if rows < 0:
            axes = "(..., H, W, C)" if self.channels_last else "(..., H, W)"
            raise self.refusal(f"the image has shape {image.shape}; it must be {axes}")
        if self.channels_last is None and image.ndim >= 3 and image.shape[-1] in (3, 4):
            raise self.refusal(
                f"the image has shape {image.shape}, which looks like colour; pass channels_last=True "
                f"if it is, or channels_last=False if it is {image.shape[-1]} elements wide"
            )
        return rows

    def _checked_size(self, size: object) -> tuple[int, int]:
        """The height and width that the argument `size` stands for."""
        sides = size if isinstance(size, tuple) else (size, size)
        if len(sides) != 2 or not all(type(side) is int and 1 <= side <= LONGEST_SIDE for side in sides):
            raise self.refusal(f"size is {size!r}; it must be (height, width), each from 1 to {LONGEST_SIDE}")
        return sides[0], sides[1]
