"""The bundled example documents. Their data are simulated."""

from dataclasses import dataclass, replace
from importlib.resources import files

from lsqstudio.document.document import Document, ErrorSource, Series, ViewSettings
from lsqstudio.solver import FitOptions
from lsqstudio.tables import read_text


@dataclass(frozen=True)
class Example:
    """`name` is the stem of a CSV file in resources/examples, whose second column is y."""

    name: str
    title: str
    description: str
    options: FitOptions
    x: tuple[int, ...] = (0,)
    sigma: ErrorSource = None
    log_x: bool = False

    def build_document(self) -> Document:
        path = files("lsqstudio.resources") / "examples" / f"{self.name}.csv"
        table = read_text(path.read_text(encoding="utf-8"))
        table = replace(table, source=f"{self.title} (simulated)")
        series = Series(table, self.x, 1, self.sigma)
        return Document((series,), options=self.options, view=ViewSettings(log_x=self.log_x))


EXAMPLES = (
    Example(
        "spring",
        "Stretched spring",
        "A straight line through simulated measurements with error bars",
        FitOptions(),
        sigma=2,
    ),
    Example(
        "ball",
        "Thrown ball",
        "A simulated flight with three bad readings. Compare the Huber and squared losses",
        FitOptions(model="poly(2)", loss="huber"),
    ),
    Example(
        "tide",
        "Overfitted tide",
        "Too high a degree for a few simulated readings. Calm it with ridge",
        FitOptions(model="poly(11)"),
    ),
    Example(
        "deliveries",
        "Delivery times",
        "The time that nine in ten simulated deliveries beat, by the quantile loss",
        FitOptions(loss="quantile(0.9)"),
    ),
    Example(
        "sensor",
        "Sensor calibration",
        "5,000 simulated readings. Raise the degree until the residuals lose their shape",
        FitOptions(),
    ),
    Example(
        "inhibitor",
        "Dose and response",
        "A simulated enzyme assay in triplicate, and the dose that halves the activity",
        FitOptions(model="dose_response"),
        log_x=True,
    ),
    Example(
        "spectrum",
        "Overlapping peaks",
        "A simulated spectrum with a weak band left over. Right-click there to add a peak",
        FitOptions(model="gaussian + gaussian + gaussian + line"),
    ),
    Example(
        "houses",
        "House prices",
        "Five predictors of simulated prices. Open Path to see which the lasso drops",
        FitOptions(model="linear", penalty="lasso", rule="1se"),
        x=(0, 2, 3, 4, 5),
    ),
)
