"""Run a line from Python, and print each item when its outcome is final.

This runs against the simulated plant. On a real machine, call `run_line("line.yaml", print_item)` without `hardware`.
"""

from edge import Item, run_line
from edge.config.load import load_moving_machine
from edge.sim.run import connect_plant, make_plant


def print_item(item: Item) -> None:
    print(f"{item.class_name} of {item.diameter_mm:.1f} mm: grade {item.grade}, {item.outcome}")


def main() -> None:
    config = load_moving_machine("sim-belt")
    with connect_plant(make_plant(config, seconds=1), realtime=False) as hardware:
        result = run_line(config, print_item, start=True, duration_s=6, hardware=hardware)
    print(result.counts)


if __name__ == "__main__":
    main()
