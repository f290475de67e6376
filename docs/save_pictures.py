"""Run the README and the task pages, and save the figures that they draw to images/."""

import doctest
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent
PAGES = ("../README", "cluster", "sensors", "omics", "study", "interactions", "outcome", "transfer")

if __name__ == "__main__":
    for page in (DOCS / f"{name}.rst" for name in PAGES):
        if doctest.testfile(str(page), module_relative=False).failed:
            raise SystemExit(f"{page.name} did not run as it says.")
        for place, number in enumerate(plt.get_fignums()):
            plt.figure(number).savefig(
                DOCS / "images" / f"{page.stem.lower()}_{place}.png", dpi=100
            )
        plt.close("all")
