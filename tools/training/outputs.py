"""The files that a training job writes, for the overwrite check."""

from typing import TYPE_CHECKING

from ..common.model_provenance import is_trained_onnx
from ..common.overwrite import Output
from ..common.recognizers import match_json_keys

if TYPE_CHECKING:
    from .job import TrainingJob


def list_job_outputs(job: "TrainingJob") -> list[Output]:
    """Return the model and the run record. `TrainingJob.validate_run` checks the checkpoints against the record."""
    is_run_record = match_json_keys("format", "network", "classes", "photos")
    return [Output(job.output, is_trained_onnx), Output(job.run_directory / "run.json", is_run_record)]
