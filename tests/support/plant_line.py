"""A simulated line with its real Modbus server and MQTT publisher on loopback. The test advances its virtual clock."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from functools import cache

from edge.config.grades import RecipeConfig
from edge.config.load import changed, load_machine
from edge.control.sort_job import Outcome
from edge.core.errors import MachineFault
from edge.core.timing import StageTimers
from edge.inference import loading
from edge.integrations.plant import open_plant_connections
from edge.journal.database import open_journal
from edge.runtime import factory
from edge.runtime.service import LineService
from edge.sim import run as sim
from edge.sim.troubles import Troubles
from support.stubs import create_sort_job


@cache
def open_bundled_detector():
    return loading.open_detector(load_machine("sim-belt"))


def create_config(name="sim-belt", has_plc_outlets=False, **sections):
    config = load_machine(name)
    if config.machine == "belt":
        grades = [{"name": "S", "under_mm": 40}, {"name": "L", "from_mm": 40}]
        config = config.model_copy(update={"recipes": (RecipeConfig(name="Coarse", grades=grades),)})
    if has_plc_outlets:
        key, pins = ("gates", {"pins": ()}) if config.machine == "belt" else ("channels", {"pin": None})
        outlets = tuple(outlet.model_copy(update=pins) for outlet in getattr(config, key))
        config = config.model_copy(update={key: outlets})
    return changed(config, safety={"estop_pin": 38}, **sections)


def query_rows(journal_path, query):
    with closing(open_journal(journal_path)) as journal:
        return [tuple(row) for row in journal.execute(query)]


class PlantLine:
    def __init__(self, service, connections, plant):
        self.service = service
        self.line = service.line
        self.connections = connections
        self.plant = plant

    def advance_clock(self, duration_s):
        assert self.line.wait(duration_s), self.line.fault

    def run_blocking_call(self, function, *arguments, **keywords):
        """Call `function`, which may wait for a command. The clock advances only while a command is pending."""
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(function, *arguments, **keywords)
            while not wait([future], 0.002).done:
                if self.line.interlock.has_pending_commands:
                    self.advance_clock(0.01)
                self.service.step(self.line.clock())
        return future.result()

    def record_items(self, count):
        """Record `count` sorted items without simulating them."""
        for index in range(count):
            job = create_sort_job(index, "SML"[index % 3])
            job.outcome = Outcome.SORTED
            self.line.journal.record_sort_job(job)
        self.line.journal.step(self.line.clock())


@contextmanager
def open_plant_line(config, journal_path, feed_s=1, estop_intervals=()):
    """Yield a stopped line, whose faults can be reset."""
    plant = sim.make_plant(config, feed_s, troubles=Troubles(estop_intervals))
    stages = StageTimers()
    with (
        suppress(MachineFault),
        open_plant_connections(config, journal_path, is_simulated=True) as connections,
        sim.connect_plant(plant, realtime=False) as hardware,
        factory.open_line(config, hardware, open_bundled_detector(), journal_path, stages) as line,
        closing(LineService(line, config, stages)) as service,
    ):
        connections.serve_line(service)
        line.set_fault_reset_allowed(True)
        failure = None
        with line.run_tasks():
            try:
                yield PlantLine(service, connections, plant)
            except BaseException as error:  # a latched fault would hide it
                failure = error
        if failure:
            line.interlock.fault = None
            raise failure
