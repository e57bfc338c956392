"""The region of interest."""

from typing import NamedTuple

from edge.core.arrays import ImageArray


class Roi(NamedTuple):
    """The part of the frame that is passed to the network, in pixels. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width_px(self) -> int:
        return self.right - self.left

    @property
    def height_px(self) -> int:
        return self.bottom - self.top

    def crop_image(self, image: ImageArray) -> ImageArray:
        """Return a view of this region of `image`."""
        return image[self.top : self.bottom, self.left : self.right]
