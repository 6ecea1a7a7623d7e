"""Times a frame with the teaching aids on, while a point is dragged among 200.

Set QT_QPA_PLATFORM=offscreen to run it without a display.
"""

import numpy as np

from lsqstudio.analysis.teaching.simulation import Simulation
from lsqstudio.gui.teaching.state import TeachingState
from tests.benchmarks.frames import measure_frame_times, move_point, open_window, wait_until_idle

POINT_COUNT = 200
TRUTH = Simulation("sin(x/2)", points=POINT_COUNT, noise=0.2)
CASES = {
    "none": {},
    "squares": {"aids": {"squares"}},
    "pull": {"aids": {"pull"}},
    "own line, squares": {"aids": {"own line", "squares"}},
    "posterior": {"aids": {"posterior"}},
    "30 earlier fits": {"aids": {"truth"}, "simulation": TRUTH, "earlier_seeds": range(30)},
}


def main():
    print(f"{'aids':20}{'median':>7}{'95%':>7}{'CPU':>7}  (ms)")
    for name, settings in CASES.items():
        window = open_window(POINT_COUNT, "squared")
        TeachingState.from_session(window.session).update(**settings)
        wait_until_idle(window)
        wall_times, cpu_times = measure_frame_times(window, move_point, 40)
        durations = np.median(wall_times), np.quantile(wall_times, 0.95), np.median(cpu_times)
        print(f"{name:20}" + "".join(f"{value:7.1f}" for value in durations))
        window.close()


if __name__ == "__main__":
    main()
