"""`Batch`: the fits of many series, and the comparisons between them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from lsqstudio.analysis.arguments import as_integer
from lsqstudio.analysis.global_fit import GlobalAnalysis, GlobalFitResult
from lsqstudio.analysis.sharing import PARALLELISM, SharingTest, find_potency_parameter
from lsqstudio.analysis.uncertainty import Estimate
from lsqstudio.api import Fit
from lsqstudio.batch.items import BatchItem
from lsqstudio.caching import cached_property
from lsqstudio.document import Document
from lsqstudio.document.batch_design import BatchDesign
from lsqstudio.document.storage import load_document
from lsqstudio.document.templates import apply_template
from lsqstudio.errors import FitError
from lsqstudio.export import ExportOptions
from lsqstudio.export.experiment import Experiment
from lsqstudio.formatting import format_list
from lsqstudio.progress import checkpoint
from lsqstudio.solver import Data, FitOptions, build_problem
from lsqstudio.solver.batch.global_solution import resolve_shared_names
from lsqstudio.solver.constraints import require_parameters
from lsqstudio.tables.writer import add_byte_order_mark, write_file
from lsqstudio.typing import Floats

if TYPE_CHECKING:
    from lsqstudio.solver.batch.global_fit import GlobalFitter


class GlobalSeriesFit(GlobalFitResult, Fit):
    """One series' fit within a global fit."""

    def __init__(self, analysis: GlobalAnalysis, position: int, batch: "Batch") -> None:
        super().__init__(analysis, position)
        self.batch = batch


class Batch:
    """The fits of many series, as returned by `fit_many`.

    Index it by position or by name for a `Fit`. Iteration yields each `Fit` in order, or None
    for a series that failed.
    """

    def __init__(
        self,
        items: Sequence[BatchItem],
        options: FitOptions,
        design: BatchDesign | None = None,
        document: Document | None = None,
    ) -> None:
        self.items, self.options, self.design = items, options, design or BatchDesign()
        self._document = document or Document(options=options)
        self._analysis: GlobalAnalysis | None = None
        self._previous_fitter: GlobalFitter | None = None

    @classmethod
    def from_document(cls, document: Document, previous: "Batch | None" = None) -> "Batch":
        """Create an unsolved batch of a document's series.

        Parameters
        ----------
        document : Document
            The series, options and shared parameters.
        previous : Batch, optional
            An earlier batch, whose fits are reused where their inputs are unchanged.

        Returns
        -------
        Batch
            Call `solve` to fit the remaining series.
        """
        options, design = document.options, BatchDesign.from_document(document)
        if previous is None:
            return cls(list(map(BatchItem.from_series, document.series)), options, design, document)
        cached = {item.series.id: item for item in previous.items if item.series is not None}
        has_same_fits = (previous.options, previous.design[:2]) == (options, design[:2])
        items, is_unchanged = [], has_same_fits and len(cached) == len(document.series)
        for index, series in enumerate(document.series):
            old = cached.get(series.id)
            item = (old and old.reuse_for(series)) or BatchItem.from_series(series)
            if not (has_same_fits and old and (old.value == item.value or not design.constant)):
                item = _clear_fit(item)
            is_same = old is not None and old.data is item.data and old.fit is item.fit
            is_unchanged = is_unchanged and is_same and old is previous.items[index]
            items.append(item)
        if design.shared and not is_unchanged:
            items = list(map(_clear_fit, items))
        batch, analysis = cls(items, options, design, document), previous._analysis
        batch._analysis = analysis if is_unchanged else None
        batch._previous_fitter = analysis.fitter if analysis else previous._previous_fitter
        if is_unchanged and (previous.design, previous.names) == (design, batch.names):
            computed = vars(previous).keys() & {"tests", "ratios_by_index"}
            vars(batch).update({name: vars(previous)[name] for name in computed})
        return batch

    @classmethod
    def from_template(
        cls, template: str | Path, *files: str | Path, mapping: Mapping[str, str] | None = None
    ) -> "Batch":
        """Repeat the analysis of a saved document on new data.

        Parameters
        ----------
        template : str or Path
            The .lsq document. Its exclusions and hand edits do not carry over.
        *files : str or Path
            The data files of one experiment.
        mapping : mapping of str to str, optional
            The new name of each column or series that the template knows by another.

        Returns
        -------
        Batch
            The solved fits.

        Raises
        ------
        FitError
            If a file lacks a column or series that the template uses.
        """
        if not files:
            raise FitError("Give at least one data file to apply the template to.")
        batch = cls.from_document(
            apply_template(load_document(template), [*map(Path, files)], mapping)
        )
        batch.solve()
        return batch

    def solve(self, jobs: int | None = None) -> None:
        """Fit every series that has no fit yet.

        After an interruption, finished independent fits remain. A global fit is atomic.

        Parameters
        ----------
        jobs : int, optional
            joblib's ``n_jobs``. By default, only a slow batch runs in parallel.
        """
        from lsqstudio.solver.batch.global_fit import GlobalFitter

        jobs = None if jobs is None else as_integer(jobs, "jobs")
        if jobs == 0:
            raise FitError("The number of jobs can't be 0. Give 1 or more, or -1 for every core.")
        if self._analysis:
            return
        shared = self._resolve_shared_names()
        items, series, options = self._collect_fit_inputs()
        if shared and len(items) > 1:
            self._solve_global(
                items, GlobalFitter(series, options, jobs, self._previous_fitter), shared
            )
            return
        _solve_pending(items, series, options, jobs)

    def _resolve_shared_names(self) -> tuple[str, ...]:
        """Validate the design, and return the shared names that are not fixed."""
        design = self.design
        first_data = next((item.data for item in self.items if item.data is not None), None)
        if first_data is None:
            return ()
        problem = build_problem(first_data, design.apply_constant(self.options, 0.0, ""))
        names = problem.model.get_parameter_names(first_data.predictor_count)
        tested = [name for name in design.tests if name != PARALLELISM]
        require_parameters([*filter(None, [design.constant]), *tested], names)
        if design.constant in (*design.shared, *tested):
            raise FitError(
                f"{design.constant} is a series constant, so it can't be shared or tested."
            )
        return resolve_shared_names(problem, design.shared) if design.shared else ()

    def _collect_fit_inputs(self) -> tuple[list[BatchItem], list[Data], list[FitOptions]]:
        """Return the items that have data and any value that they need, with their options."""
        items, series, options = [], [], []
        options_by_value: dict[float | None, FitOptions] = {}
        for item in self.items:
            if item.data is None:
                continue
            try:
                if item.value not in options_by_value:
                    each = self.design.apply_constant(self.options, item.value, item.name)
                    options_by_value[item.value] = each
            except FitError as error:
                item.error = str(error)
                continue
            items.append(item)
            series.append(item.data)
            options.append(options_by_value[item.value])
        return items, series, options

    def _solve_global(
        self, items: list[BatchItem], fitter: "GlobalFitter", shared: tuple[str, ...]
    ) -> None:
        from lsqstudio.solver.batch.global_fit import TooFewSeriesError

        fits: dict[int, Fit] = {}
        try:
            analysis = GlobalAnalysis(fitter, shared)
        except TooFewSeriesError:
            analysis = None
        if analysis:
            indices = enumerate(analysis.solution.series_indices)
            for position, index in indices:
                fits[index] = GlobalSeriesFit(analysis, position, self)
        for index, item in enumerate(items):
            if index in fits:
                item.fit = fits[index]
            elif isinstance(outcome := fitter.get_outcome(index), FitError):
                item.error = str(outcome)
            else:
                item.fit = Fit(outcome)
        self._analysis, self._previous_fitter = analysis, None

    @property
    def sharing(self) -> SharingTest | None:
        """In a global fit, the test of all the shared parameters against separate fits."""
        return self._analysis.sharing if self._analysis else None

    @cached_property
    def tests(self) -> dict[str, SharingTest]:
        """For each name in `test`: whether it differs between the series."""
        tests = {}
        for name in self.design.tests:
            try:
                names = self._list_shape_parameters() if name == PARALLELISM else (name,)
                tests[name] = self._comparison_analysis.test_sharing(names)
            except FitError as error:
                tests[name] = SharingTest.from_reason((name,), str(error), self.options.level)
        return tests

    @property
    def ratios(self) -> dict[str, dict[str, Estimate]]:
        """For each tested parameter, and each series by name: its ratio to the reference's."""
        return {
            name: {self.items[index].name: ratio for index, ratio in ratios.items()}
            for name, ratios in self.ratios_by_index.items()
        }

    @cached_property
    def ratios_by_index(self) -> dict[str, dict[int, Estimate]]:
        """Like `ratios`, by the position of each series."""
        names = [name for name in self.design.tests if name != PARALLELISM]
        return {name: self._estimate_ratios(name) for name in names if self.design.reference}

    @cached_property
    def potency_parameter(self) -> str | None:
        """The parameter that only moves the curve along x, such as `ec50`, if there is one."""
        fits = [fit for fit in self if fit and fit.r2]
        if not fits:
            return None
        fit = max(fits, key=lambda fit: fit.r2 or 0)
        names = [name for name in fit.params if name not in fit.solution.problem.options.fix]
        return find_potency_parameter(fit.solution.curve, fit.data, names)

    def _list_shape_parameters(self) -> tuple[str, ...]:
        """Return the parameters that parallel curves have in common."""
        if (potency := self.potency_parameter) is None:
            raise FitError("The model has no parameter that only moves the curve along x.")
        solution = self._comparison_analysis.solution.solutions[0]
        fixed = solution.problem.options.fix
        return tuple(name for name in solution.curve.names if name not in (potency, *fixed))

    @cached_property
    def _comparison_analysis(self) -> GlobalAnalysis:
        """The global fit, or else the independent fits as one with nothing shared."""
        from lsqstudio.solver.batch.global_fit import GlobalFitter

        if self._analysis:
            return self._analysis
        items, series, options = self._collect_fit_inputs()
        if series:
            resolve_shared_names(build_problem(series[0], options[0]), ())
        fitter = GlobalFitter(series, options, jobs=1)
        fitter.set_separate([item.fit.solution if item.fit else FitError() for item in items])
        return GlobalAnalysis(fitter, ())

    def _estimate_ratios(self, name: str) -> dict[int, Estimate]:
        reference, fitted = self.design.reference, set(self._collect_fit_inputs()[0])
        indices = [index for index, item in enumerate(self.items) if item in fitted]
        titles = [self.items[index].name for index in indices]
        try:
            if reference not in titles:
                raise FitError(f"The reference series {reference!r} is missing or has no fit.")
            position = titles.index(reference)
            ratios = self._comparison_analysis.estimate_ratios(name, position)
        except FitError as error:
            return dict.fromkeys(indices, Estimate(None, reason=str(error)))
        ratios.setdefault(position, Estimate(1.0, reason="It is the reference."))
        return {indices[position]: ratios[position] for position in sorted(ratios)}

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Fit | None]:
        return (item.fit for item in self.items)

    def __getitem__(self, key: int | str) -> Fit:
        """Return the fit at a position or of a name. Raise `FitError` if that series failed."""
        if isinstance(key, str) and key not in self.names:
            raise KeyError(key)
        item = self.items[self.names.index(key) if isinstance(key, str) else key]
        if item.fit is None:
            raise FitError(f"Series {item.name} has no fit. {item.entry.error}")
        return item.fit

    @property
    def names(self) -> list[str]:
        """The name of each series, in order."""
        return [item.name for item in self.items]

    @property
    def errors(self) -> dict[str, str]:
        """The error message of each series that has no fit and is no control, by name."""
        items = (item for item in self.items if not item.is_control)
        return {item.name: error for item in items if (error := item.entry.error)}

    @property
    def params(self) -> dict[str, Floats]:
        """Each parameter's values, of shape (n_series,), with NaN for a series without a fit."""
        return self._collect_columns("params")

    @property
    def stderr(self) -> dict[str, Floats]:
        """Each parameter's standard errors, of shape (n_series,), with NaN where undefined."""
        return self._collect_columns("stderr")

    def build_experiment(self, name: str = "") -> Experiment:
        """Run the tests, and collect everything that an export shows.

        Parameters
        ----------
        name : str, optional
            What distinguishes this batch from others in the same export.

        Returns
        -------
        Experiment
        """
        ratios = self.ratios_by_index.items()
        entries = [
            item.entry._replace(ratios={key: each[index] for key, each in ratios if index in each})
            for index, item in enumerate(self.items)
            if not item.is_control
        ]
        return Experiment(entries, self.design, self.tests, self._document, name)

    def _collect_columns(self, attribute: Literal["params", "stderr"]) -> dict[str, Floats]:
        from lsqstudio.batch.stacked_fit import collect_columns

        return collect_columns([item.fit for item in self.items], attribute)

    def export(self, format: str = "text", jobs: int | None = None, **options: Any) -> str | bytes:
        """Render the results, with a row or a record for each series.

        Parameters
        ----------
        format : {"text", "csv", "tsv", "xlsx", "json", "html", "png", "svg", "pdf"}
            The output format, by default "text". The last three are a figure of all the series.
        jobs : int, optional
            joblib's ``n_jobs``, for the intervals of series that were fitted one at a time.
        **options
            The export options of `Fit.export`.

        Returns
        -------
        str or bytes
            Bytes for ``"xlsx"``, ``"png"`` and ``"pdf"``, and otherwise text.
        """
        from lsqstudio.export.batch import render_batch

        export_options = ExportOptions.from_keywords(**options)
        return render_batch([self.build_experiment()], format, export_options, jobs)

    def save(self, path: str | Path, format: str | None = None, **options: Any) -> None:
        """Write the result of `export` to a file.

        Parameters
        ----------
        path : str or Path
            The file to write. It is replaced atomically.
        format : str, optional
            A format of `export`. By default, the one that the extension of `path` names.
        **options
            The options of `export`.
        """
        from lsqstudio.export.batch import BATCH_FORMATS, find_batch_format

        format = find_batch_format(format, path)
        write_file(path, add_byte_order_mark(self.export(format, **options), BATCH_FORMATS[format]))

    def __repr__(self) -> str:
        shared = f", sharing {format_list(self._analysis.shared)}" if self._analysis else ""
        fitted_count = sum(fit is not None for fit in self)
        return f"<Batch {self.options.model}, {fitted_count} of {len(self)} series fitted{shared}>"


def fit_selected_series(
    document: Document,
    previous: Fit | None = None,
    fit_independently: Callable[[Data, FitOptions], Fit] = Fit.from_data,
) -> Fit:
    """Return the selected series' part of the global fit, or its own fit if nothing is shared.

    The global fit that `previous` belongs to is reused if its inputs are unchanged.
    """
    series, design = document.current, BatchDesign.from_document(document)
    data, options = series.data, design.apply_constant(document.options, series.value, series.title)
    if not design.shared:
        return fit_independently(data, options)
    previous_batch = previous.batch if isinstance(previous, GlobalSeriesFit) else None
    batch = Batch.from_document(document, previous_batch)
    batch.solve(jobs=1)
    if (item := batch.items[document.index]).fit is None:
        raise FitError(item.error)
    return item.fit


def _solve_pending(
    items: list[BatchItem], series: list[Data], options: list[FitOptions], jobs: int | None
) -> None:
    """Give an independent fit or an error to each of `items` that has neither."""
    from lsqstudio.batch.stacked_fit import create_fits
    from lsqstudio.solver.batch.series_constants import solve_groups_with_options

    pending = [index for index, item in enumerate(items) if not (item.fit or item.error)]
    items, series = [items[index] for index in pending], [series[index] for index in pending]
    groups = solve_groups_with_options(series, [options[index] for index in pending], jobs)
    finished_count = 0
    for indices, result in groups:
        if isinstance(result, FitError):
            items[indices[0]].error = str(result)
        else:
            fits = create_fits(result, [series[index] for index in indices])
            for index, fit in zip(indices, fits, strict=True):
                items[index].fit = fit
        finished_count += len(indices)
        checkpoint(finished_count / len(items))


def _clear_fit(item: BatchItem) -> BatchItem:
    return item if item.data is None else replace(item, fit=None, error=None)
