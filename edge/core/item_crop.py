"""The image of one item in one frame, for the classifier."""

from dataclasses import dataclass

from edge.core.arrays import FloatArray, ImageArray


@dataclass(slots=True, eq=False)
class ItemCrop:
    """A copy that outlives the frame's lease, so that inference can be deferred until the item's track is complete."""

    bgr: ImageArray | None  # at the classifier's input size; None once released
    probabilities: FloatArray | None = None  # by class index; None until it is classified
