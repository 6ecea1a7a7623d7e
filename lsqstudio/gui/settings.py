"""Locations of persistent state. The LSQSTUDIO_HOME variable selects one directory for all."""

import os
from pathlib import Path

from PySide6.QtCore import QSettings, QStandardPaths

APPLICATION_NAME = "lsqstudio"


def open_settings() -> QSettings:
    if home := os.environ.get("LSQSTUDIO_HOME"):
        return QSettings(str(Path(home) / f"{APPLICATION_NAME}.ini"), QSettings.Format.IniFormat)
    return QSettings(
        QSettings.Format.IniFormat, QSettings.Scope.UserScope, APPLICATION_NAME, APPLICATION_NAME
    )


def get_autosave_directory() -> Path:
    state_directory = QStandardPaths.writableLocation(
        QStandardPaths.StandardLocation.GenericStateLocation
    )
    return (
        Path(os.environ.get("LSQSTUDIO_HOME") or Path(state_directory) / APPLICATION_NAME)
        / "autosave"
    )
