"""The state that the panel's request handlers share."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from math import inf
from typing import cast

from edge.core.detections import Detector
from edge.inference.network import NetworkDetector
from edge.integrations.panel.api import ForecastBody, Json, serialise_status
from edge.integrations.panel.grading_api import add_grading_fields, serialise_forecast
from edge.integrations.panel.preview import PreviewSource, ShelfPreviewSource
from edge.integrations.panel.preview_encoder import PreviewEncoder
from edge.integrations.panel.preview_sampler import PreviewSampler
from edge.runtime.service import LineService
from edge.runtime.vision_loop import VisionLoop
from edge.shelf.monitor import ShelfMonitor

logger = logging.getLogger(__name__)


class PanelContext:
    def __init__(self, title: str, service: LineService, detector: Detector) -> None:
        self.title = title
        self.service = service
        self.line = service.line
        self.last_poll_s = -inf  # when any client last requested the state
        self.last_page_poll_s = -inf
        self._forecast_executor = ThreadPoolExecutor(1, "panel-forecast")  # so that no command waits for a forecast
        self._logged_error_types: set[type] = set()
        self.previews: PreviewSource
        if isinstance(self.line.vision, ShelfMonitor):
            self.previews = ShelfPreviewSource(self.line.vision)
        else:
            self.previews = PreviewSampler(cast(VisionLoop, self.line.vision), detector, self.log_error)
        mode = detector.spec.channels if isinstance(detector, NetworkDetector) else "rgb"
        self.encoder = PreviewEncoder(self.previews, service.config, mode)

    def close(self) -> None:
        self.previews.close()
        self.encoder.close()
        self._forecast_executor.shutdown(wait=False, cancel_futures=True)

    def log_error(self, error: Exception) -> None:
        """Write a `panel_error` event and log the traceback, once per exception type so that neither can flood."""
        if type(error) not in self._logged_error_types:
            self._logged_error_types.add(type(error))
            self.line.journal.log_event(self.line.clock(), "panel_error", message=f"{type(error).__name__}: {error}")
            logger.error("Internal panel error. The line is not affected.", exc_info=error)

    def get_state_json(self) -> Json:
        """Return the body of `/api/state`."""
        panel_fields = {"title": self.title, "planes": list(self.encoder.titles_by_plane.items())}
        state = serialise_status(self.service.get_status()) | panel_fields
        return add_grading_fields(state, self.service.recipes.get_grading_status())

    def submit_forecast(self, body: ForecastBody) -> Future[Json]:
        """Return a future of the body of `/api/forecast`."""
        return self._forecast_executor.submit(
            lambda: serialise_forecast(
                self.service.recipes.forecast_grades(body.name, body.list_limits(), body.feature)
            )
        )
