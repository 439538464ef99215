"""Person detection with a ``transformers`` object-detection model."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from ams_mm.errors import InputError, format_truncated_list, import_optional
from ams_mm.fileio.images import Pixels
from ams_mm.tracking.detections import Floats

ALTERNATIVE_DETECTOR = "facebook/detr-resnet-50"
PERSON_LABELS = ("person", "pedestrian", "people", "human")
#: Boxes down to this confidence are cached, so that another ``min_score`` needs no second detection pass.
MIN_CACHED_SCORE = 0.1


class PersonDetector:
    """Detects people. The model is loaded on first use, from safetensors weights and without remote code.

    Args:
        name: A Hugging Face model name, or a directory written by ``save_pretrained``.
        device: The device to run on.

    Attributes:
        files: The files of a local model.
        batch_size: The number of frames that one call should get.
    """

    def __init__(self, name: str | os.PathLike[str], device: torch.device) -> None:
        self.name, self.device = os.fspath(name), device
        self.files = sorted(path for path in Path(name).glob("*") if path.is_file())
        self.batch_size = 1 if device.type == "cpu" else 8

    @torch.inference_mode()
    def detect_people(self, frames: Sequence[Pixels]) -> list[tuple[Floats, Floats]]:
        """Detect people in RGB frames of one size.

        Returns:
            For each frame, ``[N, 4]`` boxes as left, top, right, bottom in pixels, and ``[N]`` confidences.

        Raises:
            InputError: If the model cannot be loaded, or has no class for people.
        """
        processor, model, person_classes = self._components
        images = [torch.tensor(frame, device=self.device).permute(2, 0, 1) for frame in frames]
        inputs = processor(images=images, input_data_format="channels_first", return_tensors="pt").to(self.device)
        results = processor.post_process_object_detection(
            model(**inputs), threshold=MIN_CACHED_SCORE, target_sizes=[frame.shape[:2] for frame in frames]
        )
        people = []
        for result in results:
            is_person = torch.isin(result["labels"], person_classes)
            boxes, scores = (result[key][is_person].cpu().double().numpy() for key in ("boxes", "scores"))
            people.append((boxes, scores))
        return people

    @cached_property
    def _components(self) -> tuple[Any, Any, torch.Tensor]:
        transformers = import_optional("transformers", "Detecting people", extra="track")
        try:
            processor = transformers.AutoImageProcessor.from_pretrained(self.name, trust_remote_code=False)
            model, loading_info = transformers.AutoModelForObjectDetection.from_pretrained(
                self.name, trust_remote_code=False, use_safetensors=True, dtype=torch.float32, output_loading_info=True
            )
        except (OSError, ValueError, RuntimeError) as error:
            cause = re.split(r"\.\s|\n", str(error).strip())[0][:200]
            raise InputError(
                f"detector={self.name!r} cannot be loaded as an object-detection model ({cause}).\n"
                f"Give another name or directory, such as --detector {ALTERNATIVE_DETECTOR}, or use --detections."
            ) from None
        if missing_keys := sorted(loading_info["missing_keys"]):
            raise InputError(
                f"detector={self.name!r} has no weights for {format_truncated_list(missing_keys)}. "
                "Give a model that was trained for object detection."
            )
        labels = model.config.id2label
        person_classes = [
            index for index, label in labels.items() if label.lower() in PERSON_LABELS or len(labels) == 1
        ]
        if not person_classes:
            raise InputError(
                f"detector={self.name!r} has no class named {' or '.join(PERSON_LABELS)}; its classes are "
                f"{format_truncated_list(labels.values())}. Give a model that detects people."
            )
        return processor, model.to(self.device).eval(), torch.tensor(person_classes, device=self.device)
