"""Times the loss surface: computing an image on the worker, and painting it in the window.

Set QT_QPA_PLATFORM=offscreen to run it without a display.
"""

import time

import numpy as np

from lsqstudio.analysis.surface import Framing
from lsqstudio.analysis.surface.extent import SurfaceSettings
from lsqstudio.analysis.surface.grid import COARSE_BUDGET, FINE_BUDGET
from lsqstudio.analysis.surface.tracking import DRAG_BUDGET
from lsqstudio.gui.surface.panel import SurfacePanel
from lsqstudio.gui.surface.scene import DragImageSource, compute_surface_image
from tests.benchmarks._timing import measure_milliseconds
from tests.benchmarks.frames import LOSSES, open_window, wait_until_idle


def measure_surface(point_count, loss):
    window = open_window(point_count, loss)
    fit, panel = window.fit, window.findChild(SurfacePanel)

    def compute_image(budget):
        return compute_surface_image(fit, [], True, Framing(), budget)

    def measure_paint(view):
        panel.scene.image = compute_image(COARSE_BUDGET)
        start = time.process_time()
        panel.scene.changed.emit()
        view.repaint()
        return 1000 * (time.process_time() - start)

    source = DragImageSource(compute_image(FINE_BUDGET), False, DRAG_BUDGET.max_nodes)
    durations = [
        measure_milliseconds(lambda: source.compute_image(fit, [], True), 9, reduce=np.median)[0],
        measure_milliseconds(lambda: compute_image(COARSE_BUDGET), 9, reduce=np.median)[0],
        measure_milliseconds(lambda: compute_image(FINE_BUDGET))[0],
        np.median([measure_paint(panel.plot.viewport()) for _ in range(9)]),
    ]
    panel.apply_settings(SurfaceSettings("3d"))
    wait_until_idle(window)
    durations.append(np.median([measure_paint(panel.mesh_view) for _ in range(9)]))
    window.close()
    return durations


def main():
    titles = "".join(f"{title:>8}" for title in ("drag", "coarse", "fine", "map", "3D"))
    print(f"{'points':>9}  {'loss':14}{titles}  (ms of CPU)")
    for point_count in (1_000, 1_000_000):
        for loss in LOSSES[:3]:
            print(
                f"{point_count:9,}  {loss:14}"
                + "".join(f"{v:8.1f}" for v in measure_surface(point_count, loss))
            )


if __name__ == "__main__":
    main()
