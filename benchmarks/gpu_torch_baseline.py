"""The seven input modes in eager torch operations: the baseline of gpu.py. Every function can be captured as a graph.

Each filter has two implementations, `cudnn` (convolutions) and `direct` (shifted slices, and an FFT for the Gabor
bank). gpu.py reports the faster one.
"""

import cv2
import numpy as np
import torch
import torch.nn.functional as functional

from edge.preprocessing import modes

METHODS = ("cudnn", "direct")
torch.backends.cudnn.benchmark = True
torch.backends.cudnn.allow_tf32 = False  # TF32 has too few bits for OpenCV's fixed-point Gaussian


def pad_plane(plane, margin_px, mode="reflect"):
    return functional.pad(plane[None, None], (margin_px,) * 4, mode=mode)[0, 0]


def normalise_into(output, plane):
    low, high = torch.aminmax(plane)
    scale = 255 / (high - low).clamp_(min=1e-6)
    torch.mul(torch.addcmul(-low * scale, plane, scale).round_(), 1 / 255, out=output)


class TorchReconstruction:
    """Converts `bgr` (height, width, 3) uint8 to `output` (3, height, width) float32 in [0, 1], both on the device."""

    def __init__(self, bgr, mode, method):
        self.bgr = bgr
        self.mode = mode
        self.method = method
        self.output = torch.empty((3, *bgr.shape[:2]), device=bgr.device)
        self._constants = {}
        self._hysteresis_iterations = None

    def __call__(self):
        output = self.output
        if self.mode == "rgb":
            for channel in range(3):
                torch.mul(self.bgr[..., 2 - channel], 1 / 255, out=output[channel])
            return
        gray = self._compute_gray()
        gray_planes = output[:: {"ggg": 1, "ggradg": 2}.get(self.mode, 3)]
        torch.mul(gray.expand_as(gray_planes), 1 / 255, out=gray_planes)
        if self.mode == "ggg":
            return
        normalise_into(output[1], torch.hypot(*self._compute_sobel(pad_plane(gray, 1))))
        if self.mode == "gggau":
            normalise_into(output[2], self._blur(gray, modes.GAUSSIAN_SIGMA_2_TAPS))
        elif self.mode == "gglog":
            normalise_into(output[2], self._compute_laplacian(gray))
        elif self.mode == "gggabor":
            normalise_into(output[2], self._compute_gabor(gray))
        elif self.mode == "ggcanny":
            output[2].copy_(self._compute_canny(gray))

    def _get_constant(self, values):
        values = np.asarray(values, np.float32)
        key = (values.shape, values.tobytes())
        if key not in self._constants:
            self._constants[key] = torch.from_numpy(values).to(self.bgr.device)
        return self._constants[key]

    def _convolve(self, plane, kernels):
        return functional.conv2d(plane[None, None], self._get_constant(kernels)[:, None])[0]

    def _compute_gray(self):
        blue, green, red = (weight / 32768 for weight in modes.GRAY_WEIGHTS_Q15)
        gray = torch.add(self._get_constant([0.5]), self.bgr[..., 0], alpha=blue)
        return gray.add_(self.bgr[..., 1], alpha=green).add_(self.bgr[..., 2], alpha=red).floor_()

    def _compute_sobel(self, padded):
        if self.method == "cudnn":
            kernel = np.outer([1, 2, 1], [-1, 0, 1])
            return self._convolve(padded, [kernel, kernel.T]).unbind()
        along_x, along_y = padded[:, 2:] - padded[:, :-2], padded[2:] - padded[:-2]
        return (
            (along_x[:-2] + along_x[2:]).add_(along_x[1:-1], alpha=2),
            (along_y[:, :-2] + along_y[:, 2:]).add_(along_y[:, 1:-1], alpha=2),
        )

    def _blur(self, gray, half_taps):
        taps = np.array([*half_taps[:0:-1], *half_taps]) / 256
        plane = pad_plane(gray, len(half_taps) - 1)
        if self.method == "cudnn":
            plane = self._convolve(self._convolve(plane, [taps[None]])[0], [taps[:, None]])[0]
        else:
            for axis, length in enumerate(gray.shape):
                total = plane.narrow(axis, 0, length) * taps[0]
                for offset in range(1, len(taps)):
                    total.add_(plane.narrow(axis, offset, length), alpha=taps[offset])
                plane = total
        return plane.add_(0.5).floor_()

    def _compute_laplacian(self, gray):
        padded = pad_plane(self._blur(gray, modes.GAUSSIAN_SIGMA_1_TAPS), 1)
        if self.method == "cudnn":
            return self._convolve(padded, [[[1, 0, 1], [0, -4, 0], [1, 0, 1]]])[0]
        rows = padded[:-2] + padded[2:]
        return (rows[:, :-2] + rows[:, 2:]).add_(padded[1:-1, 1:-1], alpha=-4)

    def _compute_gabor(self, gray):
        padded = pad_plane(gray, modes.GABOR_RADIUS_PX)
        bank = modes.get_gabor_kernels()
        if self.method == "cudnn":
            responses = self._convolve(padded, bank)
        else:
            size = [2 * cv2.getOptimalDFTSize((length + 1) // 2) for length in padded.shape]
            if "spectra" not in self._constants:
                self._constants["spectra"] = torch.fft.rfft2(self._get_constant(bank), size) / np.prod(size)
            product = torch.fft.rfft2(padded, size) * self._constants["spectra"]
            start = 2 * modes.GABOR_RADIUS_PX
            responses = torch.fft.irfft2(product, size, norm="forward")
            responses = responses[:, start : padded.shape[0], start : padded.shape[1]]
        return torch.linalg.vector_norm(responses, 1, dim=0)

    def _compute_canny(self, gray):
        dx, dy = self._compute_sobel(pad_plane(gray, 1, "replicate"))
        abs_dx, abs_dy = dx.abs(), dy.abs()
        magnitude = abs_dx + abs_dy
        padded = pad_plane(magnitude, 1, "constant")
        height, width = gray.shape

        def is_maximum(step_x, step_y, compare):
            before, after = (padded[1 + sign * step_y :, 1 + sign * step_x :][:height, :width] for sign in (-1, 1))
            return (magnitude > before) & compare(magnitude, after)

        tangent = modes.TAN_22_5_DEGREES_Q15 / 32768
        ridge = torch.where(dx * dy < 0, is_maximum(-1, 1, torch.gt), is_maximum(1, 1, torch.gt))
        ridge = torch.where(abs_dy > abs_dx * (2 + tangent), is_maximum(0, 1, torch.ge), ridge)
        ridge = torch.where(abs_dy < abs_dx * tangent, is_maximum(1, 0, torch.ge), ridge)
        return self._apply_hysteresis(
            ridge & (magnitude > modes.CANNY_LOW_THRESHOLD), ridge & (magnitude > modes.CANNY_HIGH_THRESHOLD)
        )

    def _apply_hysteresis(self, weak, strong):
        """A graph cannot loop until convergence, so the first call counts the dilations that this image needs."""
        padded = pad_plane(strong, 1, "constant")
        edges = padded[1:-1, 1:-1]

        def dilate_edges():
            rows = (padded[:-2] | padded[2:]).bitwise_or_(padded[1:-1])
            torch.bitwise_and((rows[:, :-2] | rows[:, 2:]).bitwise_or_(rows[:, 1:-1]), weak, out=edges)

        if self._hysteresis_iterations is None:
            edge_counts = [int(edges.sum())]
            while len(edge_counts) < 2 or edge_counts[-1] != edge_counts[-2]:
                dilate_edges()
                edge_counts.append(int(edges.sum()))
            self._hysteresis_iterations = len(edge_counts) - 2
        else:
            for _ in range(self._hysteresis_iterations):
                dilate_edges()
        return edges
