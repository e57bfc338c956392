"""Grade the items in one photo.

Usage: python examples/grade_image.py PHOTO PX_PER_MM
"""

import sys

from edge import Grader

grader = Grader(px_per_mm=float(sys.argv[2]))
for item in grader.grade_image(sys.argv[1]):
    print(f"{item.class_name}, grade {item.grade}, {item.diameter_mm} mm, score {item.score:.2f}")
