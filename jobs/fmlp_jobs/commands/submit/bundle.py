"""The code bundle that is uploaded with a job, and the check of its requirements on the cluster.

This module runs before that check, so it imports only the standard library and Ray's own dependencies.
"""

import platform
import shutil
from importlib import metadata, resources
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

_PACKAGE_NAMES = ("fmlp_core", "fmlp_jobs")

# Other distributions, such as opencv-python and onnxruntime-gpu, provide the same module and are accepted too.
_MODULES_BY_DISTRIBUTION = {"opencv-python-headless": "cv2", "onnxruntime": "onnxruntime"}


def write_bundle(bundle_directory: Path) -> None:
    """Copy both packages, their weights and fmlp's package metadata into the empty `bundle_directory`.

    Uploading a checkout directly would apply its .gitignore. The metadata gives the job its own version and
    requirements, regardless of the fmlp version that is installed on the cluster.
    """
    for package_name in _PACKAGE_NAMES:
        shutil.copytree(
            str(resources.files(package_name)),
            bundle_directory / package_name,
            ignore=shutil.ignore_patterns(".*", "__pycache__"),
        )
    distribution = metadata.distribution("fmlp")
    metadata_directory = bundle_directory / f"fmlp-{distribution.version}.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text(distribution.read_text("METADATA") or "", encoding="utf-8")


def read_requirements() -> dict[str, SpecifierSet]:
    """Return the accepted versions of each of fmlp's dependencies, by distribution name, without extras."""
    return {
        requirement.name: requirement.specifier
        for requirement in map(Requirement, metadata.requires("fmlp") or ())
        if not requirement.marker or requirement.marker.evaluate({"extra": ""})
    }


def find_unmet_requirements() -> list[str]:
    """Return the requirements that this interpreter does not meet, such as "numpy>=2.0 (found 1.26.4)".

    An unsupported Python version is reported alone, because replacing it means reinstalling every library.
    """
    python_specifier = SpecifierSet(metadata.metadata("fmlp")["Requires-Python"])
    if not python_specifier.contains(platform.python_version(), prereleases=True):
        return [f"Python{python_specifier} (found {platform.python_version()})"]
    unmet_requirements = []
    for name, specifier in read_requirements().items():
        try:
            installed_version = metadata.version(name)
        except metadata.PackageNotFoundError:
            if name not in _MODULES_BY_DISTRIBUTION or not find_spec(_MODULES_BY_DISTRIBUTION[name]):
                unmet_requirements.append(f"{name}{specifier} (not installed)")
            continue
        if not specifier.contains(installed_version, prereleases=True):
            unmet_requirements.append(f"{name}{specifier} (found {installed_version})")
    return unmet_requirements
