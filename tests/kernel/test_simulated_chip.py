from pathlib import Path

import gpiod
from gpiod.line import Direction, Edge, Value


def test_simulated_chip_reads_outputs_sets_inputs_and_is_removed(gpio_chip):
    chip = gpio_chip("pinctrl-rp1", 54)
    with gpiod.Chip(chip.path) as opened:
        assert (opened.get_info().label, opened.get_info().num_lines) == ("pinctrl-rp1", 54)
    settings = {4: gpiod.LineSettings(Direction.OUTPUT), 53: gpiod.LineSettings(Direction.INPUT, Edge.RISING)}
    with gpiod.request_lines(chip.path, settings) as lines:
        assert chip.read_level(4) == 0
        lines.set_value(4, Value.ACTIVE)
        assert chip.read_level(4) == 1
        chip.set_input_level(53, 1)
        assert lines.wait_edge_events(5)
        assert [event.line_offset for event in lines.read_edge_events()] == [53]
    chip.remove()
    assert not Path(chip.path).exists()
