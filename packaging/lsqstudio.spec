# The PyInstaller specification for Linux, macOS and Windows. `./run bundle` builds it.
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata

root = Path(SPECPATH).parent
# Commands, formats and libraries are imported on first use, some of them by name.
package_modules = [
    ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    for path in (root / "lsqstudio").rglob("*.py")
]
figure_backends = ["Agg", "PDF", "PS", "SVG"]

analysis = Analysis(
    [str(root / "packaging" / "launcher.py")],
    pathex=[str(root)],
    datas=[
        (str(root / "resources"), "lsqstudio/resources"),
        (str(root / "docs"), "lsqstudio/manual"),
        *copy_metadata("lsqstudio"),
        *collect_data_files("ziamath"),
        *collect_data_files("ziafont"),
        *collect_data_files("latex2mathml"),
    ],
    hiddenimports=[
        *package_modules,
        *collect_submodules("joblib.externals.loky"),
        *collect_submodules("ziamath"),
        *collect_submodules("ziafont"),
    ],
    hooksconfig={"matplotlib": {"backends": figure_backends}},
    # Optional imports of our libraries, which a development environment would satisfy.
    excludes=["tkinter", "pandas", "pyarrow", "sklearn", "statsmodels", "cvxpy", "pytest", "mypy"],
)
archive = PYZ(analysis.pure)


def make_executable(name, has_console):
    return EXE(archive, analysis.scripts, exclude_binaries=True, name=name, console=has_console)


executables = [make_executable("lsqstudio", has_console=True)]
if sys.platform != "linux":  # There, a program with a console opens a terminal beside its window.
    executables.insert(0, make_executable("lsqstudio-gui", has_console=False))
directory = COLLECT(*executables, analysis.binaries, analysis.datas, name="lsqstudio")

if sys.platform == "linux":
    for path in (*(root / "packaging" / "linux").iterdir(), root / "resources/icons/lsqstudio.svg"):
        shutil.copy(path, Path(DISTPATH) / "lsqstudio")
elif sys.platform == "darwin":
    document_type = {
        "CFBundleTypeName": "lsqstudio document",
        "CFBundleTypeExtensions": ["lsq"],
        "CFBundleTypeRole": "Editor",
    }
    BUNDLE(
        directory,
        name="lsqstudio.app",
        version=version("lsqstudio"),
        info_plist={"CFBundleDocumentTypes": [document_type], "LSBackgroundOnly": False},
    )
