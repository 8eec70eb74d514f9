"""Training on images."""

from io import BytesIO
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from model_store.inputs import ImageSpec
from training.data import Dataset
from training.input_kinds.kind import NetworkOptions, Picture, TrainingKind

if TYPE_CHECKING:
    from training.networks import Network

_THUMBNAIL_SIDE = 160


class ImageTraining(TrainingKind[ImageSpec]):
    plural = "images"
    default_arch = "hf:facebook/dinov2-small"
    default_is_frozen = True
    offline_flags = "--arch resnet8"
    resizes = True
    augments = True

    def new_network(
        self, options: NetworkOptions, spec: ImageSpec, dataset: Dataset, trained_on: NDArray[np.intp]
    ) -> "Network":
        from training.networks import new_network

        return new_network(
            options.arch,
            spec,
            len(dataset.classes),
            defer_logit=options.defer_logit,
            freeze=options.freeze,
            image_size=options.image_size,
        )

    def thumbnail(self, raw: bytes, spec: ImageSpec) -> Picture:
        """Returns the image as the model saw it."""
        image, file = Image.fromarray(spec.encode(raw)), BytesIO()
        image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        image.save(file, "PNG")
        return Picture(file.getvalue())
