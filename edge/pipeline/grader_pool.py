"""Grades many images in parallel."""

from collections.abc import Callable, Iterable, Iterator
from queue import SimpleQueue

from edge.config.schema import Config
from edge.core.arrays import ImageArray
from edge.core.item import Item
from edge.core.parallel import WORKER_COUNT, JobT, ResultT, map_ordered
from edge.inference.loading import get_model_path, is_engine_file
from edge.pipeline.grader import Grader

MAX_GRADERS = 4  # each holds a network's working memory


class GraderPool:
    """One grader per core. Measurement is single-threaded and takes as long as inference, so images run in parallel."""

    def __init__(self, config: Config, image_count: int) -> None:
        thread_count = config.model.threads or WORKER_COUNT
        uses_gpu = is_engine_file(get_model_path(config))
        self._grader_count = 1 if uses_gpu else min(thread_count, image_count, MAX_GRADERS)
        model = config.model.model_copy(update={"threads": thread_count // self._grader_count})
        self._idle_graders = SimpleQueue[Grader]()
        for _ in range(self._grader_count):
            self._idle_graders.put(Grader(config.model_copy(update={"model": model})))

    def map_jobs(self, function: Callable[[JobT], ResultT], jobs: Iterable[JobT]) -> Iterator[ResultT]:
        """Like `map`, for a `function` that calls `grade_image`. A GPU's grader stays on the thread that created it."""
        return map_ordered(function, jobs, self._grader_count) if self._grader_count > 1 else map(function, jobs)

    def grade_image(self, bgr: ImageArray) -> list[Item]:
        grader = self._idle_graders.get()
        try:
            return grader.grade_image(bgr)
        finally:
            self._idle_graders.put(grader)
