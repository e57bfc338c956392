"""Grade the items on a recorded belt, printing each one as soon as it has left the view.

Usage: python examples/grade_video.py VIDEO PX_PER_MM
"""

import sys

from edge import Grader

grader = Grader(px_per_mm=float(sys.argv[2]))
for item in grader.grade_video(sys.argv[1]):
    print(f"{item.time_s:.2f} s: grade {item.grade}, {item.diameter_mm} mm")
