"""The state of the teaching features, which is not part of the user's document."""

from PySide6.QtCore import QObject, Signal

from lsqstudio.analysis.teaching.simulation import Simulation
from lsqstudio.document.lessons import WINDOW_PARTS, Lesson
from lsqstudio.gui.session import Session

PRESENTATION_PARTS = frozenset(
    ["model", "loss", "penalty", "surface", "equation", "band", "residuals"]
)


class TeachingState(QObject):
    """The enabled aids, the visible parts of the window, and the current lesson and simulation.

    The teaching views observe it as the other views observe the session. `aids` and `parts` hold
    the names that the `show` key of a lesson file uses.
    """

    aboutToActivate = Signal()
    """Emitted once, before the first change, so that the aids can be created lazily."""
    changed = Signal()
    noticesChanged = Signal()
    manualFitRequested = Signal(object)
    """Resets the manual fit to this function of x or, for None, to its default."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.session = session
        self.aids: frozenset[str] = frozenset()
        self.parts: frozenset[str] = frozenset(WINDOW_PARTS)
        self.is_presenting = False
        self.lesson: Lesson | None = None
        self.step_index = 0
        self.simulation: Simulation | None = None
        self.earlier_seeds: tuple[int, ...] = ()
        """The seeds of the earlier samples of `simulation`, whose fits remain on the plot."""
        self.notices: dict[str, str] = {}
        self._is_activated = False

    @classmethod
    def from_session(cls, session: Session) -> "TeachingState":
        """Return the session's instance, which is created on first use."""
        return session.findChild(cls) or cls(session)

    @property
    def is_fit_hidden(self) -> bool:
        return "hidden fit" in self.aids

    @property
    def is_surface_beside_data(self) -> bool:
        return "surface" in self.parts and (self.is_presenting or "result" not in self.parts)

    def is_shown(self, name: str) -> bool:
        """Return whether the aid or window part `name` is switched on."""
        return name in self.aids or name in self.parts

    def update(self, **changes: object) -> None:
        """Assign the attributes in `changes`, and emit `changed` once."""
        if not self._is_activated:
            self._is_activated = True
            self.aboutToActivate.emit()
        vars(self).update(changes)
        self.changed.emit()

    def set_shown(self, name: str, is_shown: bool) -> None:
        if is_shown != self.is_shown(name):
            self.toggle_shown(name)

    def toggle_shown(self, name: str) -> None:
        if name in WINDOW_PARTS:
            self.update(parts=self.parts ^ {name})
        else:
            self.update(aids=self.aids ^ {name})

    def set_notice(self, aid: str, text: str) -> None:
        """Explain on the plot why `aid` is limited or unavailable. An empty `text` clears it."""
        if text != self.notices.get(aid, ""):
            self.notices[aid] = text
            self.noticesChanged.emit()

    def toggle_presentation(self) -> None:
        self.is_presenting = not self.is_presenting
        self.update(parts=self.parts if self.lesson else self.get_default_parts())

    def get_default_parts(self) -> frozenset[str]:
        return PRESENTATION_PARTS if self.is_presenting else frozenset(WINDOW_PARTS)
