"""The Qt application. Data flows one way: edit -> Document -> worker -> Fit -> views."""

from lsqstudio.gui.binding import bind_pyqtgraph
from lsqstudio.gui.override_guard import install_override_guard

# Both must precede every other module of this package.
bind_pyqtgraph()
install_override_guard()
