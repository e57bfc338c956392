"""Machine control: the control loop, interlock, conveyor and sorters."""
