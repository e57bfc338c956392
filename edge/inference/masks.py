"""Decoding of instance masks into sub-pixel contours, at the cost of each box's area rather than the image's."""

from dataclasses import dataclass

import cv2
import numpy as np

from edge.core.arrays import FloatArray, IntArray
from edge.core.detections import NO_CONTOUR


@dataclass(frozen=True)
class MaskDecoder:
    """The mask output of one pass. Boxes and contours are in pixels of the network's input."""

    masks: FloatArray  # (prototypes, height, width), or one mask per row of the output if there are no coefficients
    input_size_px: tuple[int, int]
    coefficients: FloatArray  # (candidates, prototypes or 0)
    row_indices: IntArray  # of each candidate, in the network's output

    @property
    def cell_size_px(self) -> FloatArray:
        return np.divide(self.input_size_px, self.masks.shape[:0:-1])

    def compute_logits(self, index: int, box_px: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the mask logits of candidate `index` on the cells around `box_px`, and the first cell's x and y."""
        cells = box_px.reshape(2, 2) / self.cell_size_px
        last_cell = np.subtract(self.masks.shape[:0:-1], 1)
        (left, top), (right, bottom) = np.clip(np.floor(cells + np.array([[-1], [1]])), 0, last_cell).astype(int)
        window = self.masks[:, top : bottom + 1, left : right + 1]
        if not self.coefficients.shape[1]:
            return window[self.row_indices[index]].astype(np.float32), np.array([left, top])
        logits = self.coefficients[index].astype(np.float32) @ window.reshape(len(window), -1).astype(np.float32)
        return logits.reshape(window.shape[1:]), np.array([left, top])

    def trace_contour(self, index: int, box_px: FloatArray) -> FloatArray:
        """Return the outline of the largest region of candidate `index`'s mask within `box_px`, or NO_CONTOUR.

        As in Ultralytics, the logits are interpolated bilinearly to the input's resolution and thresholded at 0.
        """
        box_px = np.clip(box_px, 0, self.input_size_px * 2)
        first_px, end_px = np.ceil(box_px.reshape(2, 2) - 0.5).astype(int)  # the pixels whose centres are in the box
        if (end_px <= first_px).any():
            return NO_CONTOUR
        logits, first_cell = self.compute_logits(index, box_px)
        scale = 1 / self.cell_size_px
        # The field has a margin of one pixel, for its gradient.
        transform = np.column_stack([np.diag(scale), (first_px - 0.5) * scale - 0.5 - first_cell])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        size_px = (end_px - first_px + 2).tolist()
        field: FloatArray = cv2.warpAffine(logits, transform, size_px, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        contours, _ = cv2.findContours((field[1:-1, 1:-1] > 0).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        pixels: IntArray = max(contours, key=cv2.contourArea, default=NO_CONTOUR).reshape(-1, 2)
        if len(pixels) < 3:
            return NO_CONTOUR
        # One Newton step moves each border pixel's centre to the zero crossing.
        x, y = pixels.T + 1
        gradients = np.column_stack([field[y, x + 1] - field[y, x - 1], field[y + 1, x] - field[y - 1, x]]) / 2
        slopes = np.maximum(np.hypot(*gradients.T), 1e-6)[:, None]
        distances_px = field[y, x, None] / slopes
        points_px = first_px + pixels + 0.5 - np.minimum(distances_px, 1) * gradients / slopes
        # Where the box truncates the mask there is no zero crossing nearby, and the outline is the box's edge.
        points_px = np.where((distances_px > 1) & (pixels == 0), box_px[:2], points_px)
        points_px = np.where((distances_px > 1) & (pixels == end_px - first_px - 1), box_px[2:], points_px)
        return np.asarray(np.clip(points_px, box_px[:2], box_px[2:]))
