# A two-lane belt on a Raspberry Pi 5 with a DC motor or VFD, fast jets and solenoid flaps on an I2C expander, and servo flaps.
# docs/drives.md explains these parts, and docs/config.md every key. Measure your own sizes and distances with `edge calibrate`.
machine: belt
board: pi5

grades:
  - {name: S, under_mm: 25}
  - {name: M, from_mm: 25, to_mm: 45}
  - {name: L, above_mm: 45}

items:
  smallest_mm: 18
  largest_mm: 60

camera:
  source: {driver: picamera2}
  width_px: 640
  height_px: 480
  fps: 60
  exposure_ms: 1
  readout_ms: 0
  travel: right
  height_mm: 500
  lens: {focal_px: 765, distortion: [-0.3, 0.1]}  # 6 mm
  zone: {left_px: 112, right_px: 528}

belt:
  speed_mm_s: 300
  ramp_mm_s2: 500
  decision_ms: 120
  lanes: 2
  lane_width_mm: 65
  motor:
    pwm_pin: 32          # to the driver's PWM input, or through a converter to the VFD's 0-10 V input
    enable_pin: 31       # the driver's enable, or the VFD's run input
    max_speed_mm_s: 450  # at 100% duty; `edge selftest --move` measures it
    response_ms: 120
  encoder: {pin: 7, counts_per_mm: 3}

# config.txt: dtoverlay=mcp23017,addr=0x20,noints. Its 16 lines are pins 100 to 115.
expanders:
  - {chip: mcp23017, bus: 1, address: 0x20, first_pin: 100, latency_ms: 1}

# A gate takes from here whatever it does not set itself.
ejector:
  opening_ms: 15
  closing_ms: 15
  pulse_ms: 20
  footprint_mm: 20

# A flap needs a gap between items: its length, plus the belt's travel during one stroke.
gates:
  - grade: S
    distance_mm: 260
    pins: [100, 101]
    opening_ms: 8
    closing_ms: 8
  - grade: L
    distance_mm: 460
    pins: [102, 103]
    flap: {travel_ms: 60, return_ms: 80, length_mm: 70}
    longest_on_ms: 5000  # a continuous-duty solenoid, which can hold through a run of items
    most_duty: 1
  - grade: M
    distance_mm: 620
    pins: [33, 12]
    servo: {travel_ms: 140, length_mm: 60, rest_us: 1000, divert_us: 1500}

# These signals are handled in software. They do not replace a hardwired emergency stop.
safety:
  estop_pin: 37
  start_pin: 38
  heartbeat_pin: 40  # its relay cuts the valves' power if the I2C bus fails
