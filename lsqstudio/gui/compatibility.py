"""Checks whether a change of fit options is valid, so that controls can be disabled in advance."""

from typing import Any

from lsqstudio.document.option_reconciliation import reconcile_with_model
from lsqstudio.errors import FitError
from lsqstudio.gui.session import Session
from lsqstudio.solver import Data, build_problem


def find_option_conflict(session: Session, data: Data | None = None, **changes: Any) -> str | None:
    """Return why the fit options cannot take `changes`, or None if they can.

    `data` replaces the data of the current fit. Without a fit nothing conflicts, so that every
    control that could repair the options stays enabled.
    """
    if not session.fit:
        return None
    data, options = data or session.fit.data, session.document.options
    try:
        new_options = options.replace_fields(**changes)
        if "model" in changes or "penalty" in changes:
            new_options = reconcile_with_model(options, new_options, data.column_names)
        return build_problem(data, new_options).find_incompatibility()
    except FitError as error:
        return str(error)
