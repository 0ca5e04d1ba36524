"""Puts the lessons, and the pages that they link to, inside the wheel. The rest is in pyproject.toml."""

from setuptools import find_packages, setup

# pyproject.toml can find the packages, or list some that live in other folders, but cannot do both.
setup(
    packages=[*find_packages(include=["minigrad*"]), "minigrad.notebooks", "minigrad.docs"],
    package_dir={"minigrad.notebooks": "notebooks", "minigrad.docs": "docs"},
)
